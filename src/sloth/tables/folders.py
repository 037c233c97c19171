"""A folder for each class, and in it a file for each text."""

from collections.abc import Iterator
from pathlib import Path

from sloth.errors import SlothError
from sloth.tables.stream import Stream
from sloth.tables.table import MAX_CELL_CHARS, ReadOptions, Row, Table, count_of

TEXT_SUFFIXES = {".txt", ".text", ".md", ".rst", ".eml", ".html", ".htm"}
SPLITS = {"train", "training", "dev", "val", "valid", "validation", "test"}


def read_folder(name: str, folder: Path, options: ReadOptions) -> Table:
    """Texts that lie in the folder itself, with no class folders beside them, have no labels."""
    found = [path.relative_to(folder) for path in _files(folder)]
    texts = [path for path in found if _is_text(path)]
    if split := next((p.parts[0] for p in texts if len(p.parts) > 2 and p.parts[0].lower() in SPLITS), None):
        raise SlothError(f"{name} holds splits, not classes. Name one of them, such as {Path(name, split)}.")
    classified = [path for path in texts if len(path.parts) > 1]
    if not (files := classified or [path for path in texts if path.suffix.lower() == ".txt"]):
        raise SlothError(
            f"{name} is a folder with no text files. Name a table in it, "
            "or give it a folder of .txt files for each class."
        )

    def rows() -> Iterator[Row]:
        for path in files:
            row = [path.as_posix(), _read_text(folder / path, options.encoding)]
            yield [*row, path.parts[0]] if classified else row

    notes = []
    if skipped := sorted(set(found) - set(files)):
        notes.append(
            f"skipped {count_of(len(skipped), 'file')} that cannot be rows, starting with {skipped[0]}"
        )
    columns = ["id", "text", "label"] if classified else ["id", "text"]
    return Table(name, columns, rows, read_as={"format": "folders"}, notes=notes)


def _files(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """At any depth, through links that do not lead back up, and without what is hidden."""
    if (real := folder.resolve()) in above:
        return
    try:
        entries = sorted(path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX")))
    except OSError as error:
        raise SlothError(f"Could not read {folder}: {error.strerror}.") from error
    for path in entries:
        yield from [path] if path.is_file() else _files(path, (*above, real)) if path.is_dir() else ()


def _is_text(path: Path) -> bool:
    """Collections of mail and news number their files, with no extension that names a format."""
    extension = path.suffix.lower()
    return extension in TEXT_SUFFIXES or not 1 < len(extension) <= 8 or extension[1:].isdigit()


def _read_text(path: Path, encoding: str | None) -> str:
    stream = Stream(path)
    with stream.text(stream.encoding(encoding)) as file:
        text = file.read(MAX_CELL_CHARS + 1)
    if len(text) > MAX_CELL_CHARS:
        raise SlothError(f"{path} is over the limit of {MAX_CELL_CHARS:,} characters. Shorten or remove it.")
    return text.removeprefix("\ufeff")
