"""BEIR's layout: corpus.jsonl, queries.jsonl, and a file of judgements for each split in qrels/."""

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

MOST_MISSING = 0.05  # of the judgements. Some of BEIR's own sets name a few ids that they lack
TASK = TaskSpec("beir", "ranking", ("query", "document"), "score", activation="identity")


def is_beir(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and any(
        Path(source, name).expanduser().exists() for name in ("qrels", "corpus.jsonl")
    )


class BeirFolder:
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
        return read_corpus(self.path / "corpus.jsonl", "document")

    @cached_property
    def queries(self) -> Corpus:
        return read_corpus(self.path / "queries.jsonl", "query")

    def collection(self, split: str) -> Collection:
        if split not in self.splits:
            hint = suggest(split, self.splits) if self.splits else ""
            raise SlothError(f"{self.path} has no qrels/{split}.tsv. {hint}")
        file = self.splits[split]
        judgements = _read_judgements(file)
        queries = dict(zip(*self.queries, strict=True))
        places = {name: place for place, name in enumerate(self.documents.ids)}
        grades: dict[str, dict[int, int]] = {}
        absent: dict[str, dict[str, int]] = {}
        missing = []
        for query, document, grade in judgements:
            if query not in queries:
                missing.append(f"the query {query!r:.60}")
                continue
            if document not in places:
                missing.append(f"the document {document!r:.60}")
                absent.setdefault(query, {})[document] = grade
            own = grades.setdefault(query, {})
            own |= {places[document]: grade} if document in places else {}
        if missing:
            fault = f"{len(missing):,} of {len(judgements):,} judgements name an id that is missing or empty"
            if len(missing) > MOST_MISSING * len(judgements):
                raise SlothError(
                    f"{file}: {fault}, such as {missing[0]}. Check that the files belong together."
                )
            log.warning(f"{file}: {fault}, such as {missing[0]}. An absent document counts as not found.")
        lost = {query: list(absent.get(query, {}).values()) for query in grades}
        kept = [query for query, own in grades.items() if max([*own.values(), *lost[query]]) > 0]
        if not kept:
            raise SlothError(f"{file} has no judgement above 0, so no query has a relevant document.")
        if lacking := len(grades) - len(kept):
            log.info(f"{file}: left out {count_of(lacking, 'query id')} with no relevant document.")
        own_queries = Corpus(kept, [queries[query] for query in kept])
        return Collection(
            own_queries,
            self.documents,
            [grades[query] for query in kept],
            lost=[lost[query] for query in kept],
        )

    def dataset(self, train: str, dev: str | None) -> Dataset:
        dev = dev or ("dev" if "dev" in self.splits and train != "dev" else None)
        splits = {name: self.collection(name).as_examples() for name in filter(None, (train, dev))}
        files = [
            self.path / "corpus.jsonl",
            self.path / "queries.jsonl",
            *map(self.splits.__getitem__, splits),
        ]
        return Dataset(
            TASK.name,
            TASK,
            splits[train],
            splits.get(dev or ""),
            files={file.name: checksum(file) for file in files},
            documents=self.documents.texts,
        )


def _read_judgements(file: Path) -> list[tuple[str, str, int]]:
    """A query's id, a document's and a grade. TREC's form has one more column, after the first."""
    found = []
    for number, line in enumerate(InputFile(file).lines(), 1):
        cells = [cell.strip() for cell in line.strip().split("\t" if "\t" in line else None)]
        try:
            if len(cells) not in (3, 4) or not float(cells[-1]).is_integer():
                raise ValueError
            found.append((cells[0], cells[-2], int(float(cells[-1]))))
        except ValueError:
            is_header = number == 1 and not any(map(str.isdigit, line))
            if line.strip() and not is_header:
                raise SlothError(
                    f"Line {number:,} of {file} is not a query's id, a document's id and a whole number: "
                    f"{line.rstrip()!r:.100}."
                ) from None
    return found
