"""Reading chat transcripts, in which the user's messages are the text and the answer is the label."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice

from sloth.data.tables.names import names_text
from sloth.data.tables.table import Row, Table, column_names
from sloth.runtime.cells import Cell, cell_text, is_sequence

USER_ROLES = ("user", "human")
ASSISTANT_ROLES = ("assistant", "gpt", "model")
SAMPLE_ROWS = 20


def with_chat_columns(table: Table) -> Table:
    """Add the columns `NAME.text` and `NAME.label` if a table's only texts are in a column of chat messages.

    Args:
        table: Any table.

    Returns:
        The table with those columns after its own, or unchanged if it is no table of chats.
    """
    sample = list(islice(table.rows(), SAMPLE_ROWS))
    chat_columns = []
    for position, name in enumerate(table.columns):
        cells = [row[position] for row in sample]
        if any(map(_is_chat, cells)):
            chat_columns.append(position)
        elif any(isinstance(cell, str) and (names_text(name) or len(cell.split()) > 3) for cell in cells):
            return table
    if len(chat_columns) != 1:
        return table
    (position,) = chat_columns

    def rows() -> Iterator[Row]:
        for row in table.rows():
            yield [*row, *_text_and_answer(row[position])]

    name = table.columns[position]
    added = [f"{name}.text", f"{name}.label"]

    def records() -> Iterator[Mapping[str, Cell]]:
        """Yield each row's object with the new keys, so that a model which reads them finds them."""
        for record in table.records() if table.records else ():
            if name in record:
                yield {**record, **dict(zip(added, _text_and_answer(record[name]), strict=True))}
            else:
                yield record

    table.note(f"read the user's messages as {name}.text, and the answer to them as {name}.label")
    columns = column_names([*table.columns, *added])
    return replace(
        table, columns=columns, rows=rows, records=table.records and records, nested=table.nested + len(added)
    )


def _is_chat(cell: Cell) -> bool:
    return is_sequence(cell) and any(_role(message) in USER_ROLES for message in cell)


def _role(message: Cell) -> str | None:
    if not isinstance(message, Mapping):
        return None
    return cell_text(message.get("role", message.get("from"))).casefold()


def _content(message: Mapping[str, Cell]) -> str:
    """Return a message's text, which may come in parts beside images and other attachments."""
    content = message.get("content", message.get("value", message.get("parts")))
    if not is_sequence(content):
        return cell_text(content)
    texts = [part.get("text") if isinstance(part, Mapping) else part for part in content]
    return "\n".join(filter(None, map(cell_text, texts)))


def _text_and_answer(chat: Cell) -> tuple[str, str]:
    """Join the user's messages, and find the answer to the last of them. It is empty if there is none."""
    if not is_sequence(chat):
        return "", ""
    user_texts = []
    answer = ""
    for message in chat:
        if _role(message) in USER_ROLES:
            user_texts.append(_content(message))
            answer = ""
        elif _role(message) in ASSISTANT_ROLES:
            answer = _content(message)
    return "\n".join(user_texts), answer
