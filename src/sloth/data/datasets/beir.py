"""Reading a BEIR folder: corpus.jsonl, queries.jsonl, and a file of judgements for each split in qrels/."""

import os
from functools import cached_property
from pathlib import Path

from sloth.console import log
from sloth.data.collection import Collection, Corpus
from sloth.data.datasets.corpus import read_corpus
from sloth.data.examples import Dataset
from sloth.data.tables import count_of
from sloth.data.tables.input_file import InputFile
from sloth.errors import SlothError, suggest
from sloth.files import checksum
from sloth.runtime.task_spec import TaskSpec

MAX_MISSING_SHARE = 0.05  # of the judgements. Some of BEIR's own sets name a few ids that they lack
TASK = TaskSpec("beir", "ranking", ("query", "document"), "score", activation="identity")


def is_beir(source: object) -> bool:
    """Return whether a data source is the path of a folder in BEIR's layout."""
    if not isinstance(source, str | os.PathLike):
        return False
    return any(Path(source, name).expanduser().exists() for name in ("qrels", "corpus.jsonl"))


class BeirFolder:
    """A retrieval data set in BEIR's layout (Thakur et al., 2021).

    Args:
        path: The folder.

    Raises:
        SlothError: If one of its parts is missing.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        for name in ("corpus.jsonl", "queries.jsonl", "qrels"):
            if not (self.path / name).exists():
                raise SlothError(
                    f"{path} has no {name}. A BEIR folder holds corpus.jsonl, queries.jsonl and qrels/."
                )
        self.splits = {file.stem: file for file in sorted(self.path.glob("qrels/*.tsv"))}

    @cached_property
    def documents(self) -> Corpus:
        """All documents of the corpus."""
        return read_corpus(self.path / "corpus.jsonl", "document")

    @cached_property
    def queries(self) -> Corpus:
        """The queries of all splits."""
        return read_corpus(self.path / "queries.jsonl", "query")

    def collection(self, split: str) -> Collection:
        """Read one split's judgements, keeping the queries that have a relevant document."""
        if split not in self.splits:
            hint = suggest(split, self.splits) if self.splits else ""
            raise SlothError(f"{self.path} has no qrels/{split}.tsv. {hint}")
        file = self.splits[split]
        judgements = _read_judgements(file)
        query_texts = dict(zip(self.queries.ids, self.queries.texts, strict=True))
        document_indices = {name: index for index, name in enumerate(self.documents.ids)}

        grades: dict[str, dict[int, int]] = {}
        absent_grades: dict[str, dict[str, int]] = {}  # of documents that the corpus lacks
        missing = []
        for query, document, grade in judgements:
            if query not in query_texts:
                missing.append(f"the query {query!r:.60}")
                continue
            grades.setdefault(query, {})
            absent_grades.setdefault(query, {})
            if document in document_indices:
                grades[query][document_indices[document]] = grade
            else:
                missing.append(f"the document {document!r:.60}")
                absent_grades[query][document] = grade
        _report_missing_ids(file, missing, len(judgements))

        kept = [
            query for query in grades if max([*grades[query].values(), *absent_grades[query].values()]) > 0
        ]
        if not kept:
            raise SlothError(f"{file} has no judgement above 0, so no query has a relevant document.")
        if len(kept) < len(grades):
            left_out = count_of(len(grades) - len(kept), "query id")
            log.info(f"{file}: left out {left_out} with no relevant document.")
        return Collection(
            Corpus(kept, [query_texts[query] for query in kept]),
            self.documents,
            [grades[query] for query in kept],
            lost=[list(absent_grades[query].values()) for query in kept],
        )

    def dataset(self, train: str, dev: str | None) -> Dataset:
        """Read the named splits as a data set to train on. With no `dev` named, it uses qrels/dev.tsv."""
        if not dev and "dev" in self.splits and train != "dev":
            dev = "dev"
        train_rows = self.collection(train).as_examples()
        files = [self.path / "corpus.jsonl", self.path / "queries.jsonl", self.splits[train]]
        dev_rows = None
        if dev:
            dev_rows = self.collection(dev).as_examples()
            files.append(self.splits[dev])
        checksums = {file.name: checksum(file) for file in files}
        return Dataset(TASK.name, TASK, train_rows, dev_rows, files=checksums, documents=self.documents.texts)


def _report_missing_ids(file: Path, missing: list[str], judgement_count: int) -> None:
    if not missing:
        return
    problem = (
        f"{file}: {len(missing):,} of {judgement_count:,} judgements name an id that is missing or empty, "
        f"such as {missing[0]}."
    )
    if len(missing) > MAX_MISSING_SHARE * judgement_count:
        raise SlothError(f"{problem} Check that the files belong together.")
    log.warning(f"{problem} An absent document counts as not found.")


def _read_judgements(file: Path) -> list[tuple[str, str, int]]:
    """Read (query id, document id, grade) from each line. TREC's form has another column after the first."""
    judgements = []
    for number, line in enumerate(InputFile(file).lines(), 1):
        separator = "\t" if "\t" in line else None
        cells = [cell.strip() for cell in line.strip().split(separator)]
        if len(cells) in (3, 4) and _is_whole_number(cells[-1]):
            judgements.append((cells[0], cells[-2], int(float(cells[-1]))))
            continue
        is_header = number == 1 and not any(map(str.isdigit, line))
        if line.strip() and not is_header:
            raise SlothError(
                f"Line {number:,} of {file} is not a query's id, a document's id and a whole number: "
                f"{line.rstrip()!r:.100}."
            )
    return judgements


def _is_whole_number(text: str) -> bool:
    try:
        return float(text).is_integer()
    except ValueError:
        return False
