"""Reading a folder of text files as a table, with a subfolder for each class."""

from collections.abc import Iterator
from pathlib import Path

from sloth.data.tables.input_file import InputFile
from sloth.data.tables.table import Row, Table, count_of
from sloth.errors import SlothError
from sloth.runtime.cells import MAX_CELL_CHARS

TEXT_SUFFIXES = {".txt", ".text", ".md", ".rst", ".eml", ".html", ".htm"}
SPLIT_NAMES = {"train", "training", "dev", "val", "valid", "validation", "test"}


def read_folder(name: str, folder: Path, encoding: str | None) -> Table:
    """Read each text file as a row, labelled with its subfolder. With no subfolders, there are no labels."""
    all_files = [path.relative_to(folder) for path in walk(folder)]
    text_files = [path for path in all_files if _is_text_file(path)]
    for path in text_files:
        if len(path.parts) > 2 and path.parts[0].lower() in SPLIT_NAMES:
            example = Path(name, path.parts[0])
            raise SlothError(f"{name} holds splits, not classes. Name one of them, such as {example}.")

    files = [path for path in text_files if len(path.parts) > 1]
    has_labels = bool(files)
    if not has_labels:
        files = [path for path in text_files if path.suffix.lower() == ".txt"]
    if not files:
        raise SlothError(
            f"{name} is a folder with no text files. Name a table in it, "
            "or give it a folder of .txt files for each class."
        )

    def rows() -> Iterator[Row]:
        for path in files:
            row = [path.as_posix(), _read_text(folder / path, encoding)]
            if has_labels:
                row.append(path.parts[0])
            yield row

    notes = []
    skipped = sorted(set(all_files) - set(files))
    if skipped:
        count = count_of(len(skipped), "file")
        notes.append(f"skipped {count} that cannot be rows, starting with {skipped[0]}")
    columns = ["id", "text", "label"] if has_labels else ["id", "text"]
    return Table(name, columns, rows, read_as={"format": "folders"}, notes=notes)


def _read_text(path: Path, encoding: str | None) -> str:
    # One more character shows that the text is too long, and another may be a byte-order mark.
    text = InputFile(path, encoding).read(MAX_CELL_CHARS + 2)
    if len(text) > MAX_CELL_CHARS:
        raise SlothError(f"{path} is over the limit of {MAX_CELL_CHARS:,} characters. Shorten or remove it.")
    return text


def walk(folder: Path, ancestors: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Yield the files at any depth that are not hidden, following links unless they lead back up."""
    resolved = folder.resolve()
    if resolved in ancestors:
        return
    try:
        entries = sorted(path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX")))
    except OSError as error:
        raise SlothError(f"Could not read {folder}: {error.strerror}.") from error
    for path in entries:
        if path.is_file():
            yield path
        elif path.is_dir():
            yield from walk(path, (*ancestors, resolved))


def _is_text_file(path: Path) -> bool:
    extension = path.suffix.lower()
    # Collections of mail and news number their files, so whatever follows a dot may be no extension at all.
    names_a_format = 1 < len(extension) <= 8 and not extension[1:].isdigit()
    return extension in TEXT_SUFFIXES or not names_a_format
