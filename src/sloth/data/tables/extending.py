"""Writing a table with new columns, such as predictions, while keeping all that its file held."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from sloth.data.tables.input_file import InputFile
from sloth.data.tables.parquet import extend_parquet
from sloth.data.tables.table import Additions, Table
from sloth.data.tables.writing import TEXT_WRITERS, format_suffix, replacing_text, write_table
from sloth.errors import SlothError
from sloth.files import check_no_overwrite, is_same_file, replacing
from sloth.runtime.cells import for_json, spell

# A string, which is a key if a colon follows; a bracket; or the end of an object, with the space before it.
JSON_TOKEN = re.compile(
    r'(?P<string>"(?:[^"\\]++|\\.)*+")(?P<colon>\s*:)?|[\[\]{]|(?<!\s)\s*+\}',
    re.DOTALL,
)


def check_can_extend(table: Table, source: str, path: Path | None) -> None:
    """Raise SlothError if writing the output would lose some of the input's content, or add to its rows."""
    if path is None:
        check_no_overwrite([source], ["-"])
        return
    is_parquet = table.read_as.get("format") == "parquet"
    if is_parquet and Path(source).expanduser().resolve() in path.resolve().parents:
        raise SlothError(
            f"The output {path} is inside the input {source}, where it would be read as more rows. "
            "Choose another place for it."
        )
    is_lossless = table.original is not None and table.original.is_replaceable
    if not (is_lossless and _can_copy_original(table, path, is_in_place=True)):
        loss = "all but the rows, such as its layout, a title or other sheets"
        check_no_overwrite([source], [path], loss=loss)


def write_extended(table: Table, source: str, path: Path | None, additions: Additions) -> None:
    """Write a table with new columns after its own.

    When the output is the table's own file, or has the same typed format, the existing content is copied
    rather than written anew, so that it keeps its layout and its types.

    Args:
        table: The table.
        source: The path that it was read from.
        path: The file to write. None writes CSV to standard output.
        additions: The new columns.
    """
    is_in_place = path is not None and is_same_file(source, path)
    if path is None or table.original is None or not _can_copy_original(table, path, is_in_place):
        names = [additions.renamed.get(name, name) for name in table.own_columns]
        pairs = zip(table.rows(), additions.rows, strict=True)
        rows = ([*row[: len(names)], *new_cells] for row, new_cells in pairs)
        write_table(path, [*names, *additions.columns], rows)
        return

    file = table.original.file
    file_format = table.read_as["format"]
    if file_format == "parquet":
        with replacing(path) as partial_path:
            extend_parquet(file, additions, partial_path)
        return

    if table.original.extend_lines is not None:
        lines = table.original.extend_lines(additions)
    else:
        lines = _extend_json(file, file_format == "jsonl", additions)
    byte_order_mark, encoding = file.written_as() if is_in_place else (b"", "utf-8")
    with replacing_text(path, byte_order_mark, encoding) as output:
        output.writelines(lines)


def _can_copy_original(table: Table, path: Path, is_in_place: bool) -> bool:
    file_format = table.read_as["format"]
    suffix = format_suffix(path)
    if file_format == "parquet":
        return path.suffix.lower() == ".parquet"
    if is_in_place:
        is_plain_lines = table.read_as.get("separator") == "none"  # which has no columns to add to
        return suffix in TEXT_WRITERS or not is_plain_lines
    # A new CSV file is always the standard kind, whatever the input's separator and encoding.
    return file_format != "csv" and suffix == f".{file_format}"


def _extend_json(file: InputFile, is_json_lines: bool, additions: Additions) -> Iterator[str]:
    """Yield the text of a JSON or JSON Lines file with new members at the end of each row's object."""
    row_depth = 1 if is_json_lines else 2
    depth = 0
    new_rows = iter(additions.rows)
    ensure_ascii = not file.encoding.lower().startswith("utf")

    def rewrite(token: re.Match[str]) -> str:
        nonlocal depth
        text = token[0]
        if token["string"]:
            if token["colon"] and depth == row_depth:
                key = json.loads(token["string"], strict=False).strip()
                if key in additions.renamed:
                    return json.dumps(additions.renamed[key]) + token["colon"]
            return text
        if text in ("[", "{"):
            depth += 1
            return text

        depth -= 1
        ends_a_row = depth == row_depth - 1 and text.endswith("}")
        if not ends_a_row:
            return text
        new_cells = dict(zip(additions.columns, map(for_json, next(new_rows)), strict=True))
        members = json.dumps(new_cells, ensure_ascii=ensure_ascii, default=spell)[1:-1]
        is_empty_object = token.string[token.start() - 1] == "{"
        if is_empty_object:
            return members + text
        return f", {members}{text}"

    parts = file.lines() if is_json_lines else [file.read()]
    for part in parts:
        yield JSON_TOKEN.sub(rewrite, part)
