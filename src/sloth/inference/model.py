"""What `sloth.load` returns: one saved model, or several that answer together."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, Self, get_args

import numpy as np
import torch

from sloth.config.settings import LongTexts, trusting_code
from sloth.console import log
from sloth.data.collection import Corpus
from sloth.data.datasets.corpus import read_corpus
from sloth.data.datasets.in_memory import as_rows, texts_per_row
from sloth.data.scores import Scores
from sloth.data.tables import ReadOptions, cell_text
from sloth.errors import SlothError, as_argument, flag, options_spelled, suggest
from sloth.inference.ensemble import Ensemble, task_names
from sloth.inference.explaining import explain, internals_of
from sloth.inference.labelling import Suggester
from sloth.inference.predictor import Predictor, choose_device, choose_precision
from sloth.inference.search.scorers import Embedder, Reranker, Scorer
from sloth.inference.search.searcher import PLAIN_SEARCH, Searcher, SearchOptions
from sloth.models.store.spec import ranked_columns
from sloth.runtime.cells import is_sequence
from sloth.runtime.labels import Label, for_python
from sloth.runtime.rows import Texts
from sloth.runtime.spec import Pipeline
from sloth.runtime.task_spec import TaskSpec

READ_OPTIONS = [field.name for field in fields(ReadOptions)]


class Model:
    """A trained model or an ensemble. Where it has several tasks, name one with `task`.

    It can be pickled. The weights travel, since a worker may not see the folder.
    """

    def __init__(self, predictors: Sequence[Predictor]) -> None:
        self.predictors = predictors

    @classmethod
    def open(
        cls,
        paths: Sequence[str | Path],
        device: str | None = None,
        *,
        int8: bool = False,
        bf16: bool = False,
        specs: Sequence[TaskSpec] = (),
        long_texts: LongTexts = "auto",
    ) -> Self:
        """`load`, for sloth's own use: the caller's trust holds, and messages name the caller's options."""
        if long_texts not in get_args(LongTexts):
            raise SlothError(f"Long texts are read in `windows` or `cut`, not {long_texts!r}.")
        target = choose_device(device, int8)
        precision = choose_precision(target, int8, bf16)
        opened = {
            path: Predictor.open(path, target, precision, specs, long_texts) for path in dict.fromkeys(paths)
        }
        return cls([opened[path] for path in paths])

    @property
    def tasks(self) -> list[str]:
        return task_names(self.predictors)

    @property
    def folder(self) -> Path:
        """The model folder; the first one, for an ensemble."""
        return self.predictors[0].saved.folder

    @options_spelled(as_argument)
    def classes(self, task: str | None = None) -> list[Label]:
        """The labels, in the order of `predict_proba`'s columns. Empty for a task with scores."""
        return list(self.ensemble(task).task.spec.classes)

    @options_spelled(as_argument)
    def predict(
        self,
        texts: Any,
        task: str | None = None,
        *,
        text: Sequence[str] | None = None,
        min_confidence: float | None = None,
        labels: Sequence[str] | None = None,
        decimal: str | None = None,
    ) -> list[Any]:
        """Predict a label, a list of labels or a score for each row.

        Args:
            texts: A list of texts or of pairs, a table in memory, or one row as a dict or a Series.
            task: The task, if the model has several.
            text: The table's text columns, if they are not named as in training.
            min_confidence: The confidence below which the answer is None.
            labels: Class names for an embedding model to choose among.
            decimal: `point` or `comma`, the decimal mark of numbers that are given as texts.

        Returns:
            One answer for each row, in a list even if there is one row.

        Raises:
            SlothError: If a row lacks a column that the model reads, or a filled cell cannot be read.
        """
        ensemble, rows = self._read(texts, task, text, labels, decimal)
        ensemble.check_min_confidence(min_confidence)
        found = ensemble.columns(answers := ensemble.estimate(rows), min_confidence=min_confidence)
        ensemble.warn_on_drift(rows)
        if count := answers.unreadable.sum():
            log.warning(
                f"The model cannot read {count:,} of these {len(rows):,} rows, so it only guesses them."
            )
        return list(map(for_python, found["prediction"]))

    @options_spelled(as_argument)
    def predict_proba(
        self,
        texts: Any,
        task: str | None = None,
        *,
        text: Sequence[str] | None = None,
        labels: Sequence[str] | None = None,
        decimal: str | None = None,
    ) -> np.ndarray:
        """Predict each row's calibrated probabilities.

        Args:
            texts: The rows, in any form that `predict` takes.
            task: The task, if the model has several.
            text: The table's text columns, if they are not named as in training.
            labels: Class names for an embedding model to choose among.
            decimal: `point` or `comma`, the decimal mark of numbers that are given as texts.

        Returns:
            An array of shape [rows, classes], in the order of `classes`.

        Raises:
            SlothError: If the task has scores and no classes, or a row cannot be read.
        """
        ensemble, rows = self._read(texts, task, text, labels, decimal)
        if not ensemble.task.spec.classes:
            raise SlothError(f"{ensemble.name} gives scores, not classes. Use predict.")
        answers = ensemble.estimate(rows)
        return ensemble.probabilities(answers.estimates, answers.unreadable)

    @options_spelled(as_argument)
    def explain(
        self,
        texts: Any,
        task: str | None = None,
        *,
        text: Sequence[str] | None = None,
        labels: Sequence[str] | None = None,
        decimal: str | None = None,
    ) -> list[list[dict[str, Any]]]:
        """Find the words and cells that moved each row's answer.

        Args:
            texts: The rows, in any form that `predict` takes.
            task: The task, if the model has several.
            text: The table's text columns, if they are not named as in training.
            labels: Class names for an embedding model to choose among.
            decimal: `point` or `comma`, the decimal mark of numbers that are given as texts.

        Returns:
            For each row, dicts of `word`, `column` and `weight`, the strongest first. The weight is the
            log-odds that the answer loses without it, or for a score how far that falls.

        Raises:
            SlothError: If a row cannot be read.
        """
        return [
            [{"word": part.word, "column": part.column, "weight": weight} for part, weight in reasons]
            for reasons in explain(*self._read(texts, task, text, labels, decimal))
        ]

    @options_spelled(as_argument)
    def suggest(
        self,
        texts: Any,
        n: int = 50,
        *,
        labelled: Any = (),
        task: str | None = None,
        text: Sequence[str] | None = None,
        decimal: str | None = None,
    ) -> list[int]:
        """Choose the rows that are most worth labelling next.

        Args:
            texts: The rows to choose from, in any form that `predict` takes.
            n: How many to choose.
            labelled: Rows that have their labels already. Only their texts are read.
            task: The task, if the model has several.
            text: The table's text columns, if they are not named as in training.
            decimal: `point` or `comma`, the decimal mark of numbers that are given as texts.

        Returns:
            The indices of the chosen rows.

        Raises:
            SlothError: If a row cannot be read.
        """
        suggester = Suggester(self, task, text)
        labelled_text = text if hasattr(labelled, "columns") else None
        done = as_rows(labelled, suggester.spec.without_fields(), labelled_text)
        return suggester.choose(as_rows(texts, suggester.spec, text, decimal), n, done)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write a folder for `load`, or for the hub."""
        (predictor, *others), saved = self.predictors, self.predictors[0].saved
        if others or saved.is_checkpoint or predictor.precision != "fp32":
            raise SlothError("save takes one model that sloth has trained, loaded without int8 or bf16.")
        copy = replace(saved, folder=Path(folder).expanduser())
        copy.check_folder_is_ours()
        copy.trained_on = saved.trained_on
        copy.write()

    @options_spelled(as_argument)
    def evaluate(
        self,
        data: Any,
        task: str | None = None,
        *,
        text: Sequence[str] | None = None,
        label: str | None = None,
        min_confidence: float | None = None,
        labels: Sequence[str] | None = None,
        robustness: bool = False,
        kind: str | None = None,
        split: str = "test",
        hybrid: bool = False,
        rerank: "Model | str | Path | None" = None,
        index: str | Path | None = None,
        rename: Mapping[Any, Any] | None = None,
        against: "Model | str | Path | None" = None,
        **options: Any,
    ) -> Scores:
        """Scores, and their 95% `intervals`, on a labelled file, list or DataFrame, or a BEIR folder.

        `options` say how to read it: separator, encoding, header, quoting, decimal, sheet, missing and id.
        `rename` has the data's name for some classes of the model, or of the older one that it is `against`.
        """
        if unknown := [name for name in options if name not in READ_OPTIONS]:
            raise SlothError(f"evaluate has no argument {unknown[0]}. {suggest(unknown[0], READ_OPTIONS)}")
        if not isinstance(task, str | None):
            raise SlothError(
                "evaluate takes one table with the labels in it, such as {'text': X, 'label': y}."
            )
        from sloth.inference.evaluation.against import evaluate_against

        return evaluate_against(
            self,
            self._other(against),
            data,
            task=task,
            text=text,
            label=label,
            options=ReadOptions(**options),
            kind=kind,
            split=split,
            method=self._method(hybrid, rerank, index),
            labels=labels,
            min_confidence=min_confidence,
            rename={cell_text(old): cell_text(new) for old, new in (rename or {}).items()},
            robustness=robustness,
        ).scores

    @options_spelled(as_argument)
    def encode(
        self,
        texts: Iterable[str],
        task: str | None = None,
        *,
        normalize: bool | None = None,
        prompt_name: str | None = None,
        width: int | None = None,
        text: Sequence[str] | None = None,
        prompt: str | None = None,
        batch_size: int | None = None,
        show_progress_bar: bool | None = None,
        normalize_embeddings: bool = False,
        truncate_dim: int | None = None,
        convert_to_numpy: bool = True,
        convert_to_tensor: bool = False,
    ) -> Any:
        """A siamese model's vectors, [texts, size]. With a `task`, after that head's projection, if any.

        `normalize` and the prompt are the checkpoint's own, unless given. `width` keeps the first dimensions.
        The arguments from `prompt` on are sentence-transformers', and one string gives one vector, as there.
        """
        embedder, is_one = self.embedder(task), isinstance(texts, str)
        if batch_size is not None and not (isinstance(batch_size, int) and batch_size > 0):
            raise SlothError(f"batch_size is a whole number above 0, not {batch_size!r}.")
        embedder.shows_progress = show_progress_bar
        pipeline = embedder.encoder.pipeline or Pipeline()
        for name, size in (("width", width), ("truncate_dim", truncate_dim)):
            if size is not None and not (isinstance(size, int) and 0 < size <= embedder.width):
                raise SlothError(f"{name} is a whole number from 1 to {embedder.width}, not {size!r}.")
        # sentence-transformers cuts after the model's own scaling, and before one that is asked for.
        width = width or (truncate_dim if normalize_embeddings or normalize else None)
        normalize = normalize_embeddings or (pipeline.normalize if normalize is None else normalize)
        spec = TaskSpec(embedder.task, "regression", ("text",), "label")
        rows = [each for (each,) in as_rows([texts] if is_one else texts, spec, text)]
        prompt = embedder.prompt_named(prompt_name) if prompt is None else prompt
        chunks = embedder.chunks(rows, prompt, normalize=normalize, width=width, size=batch_size)
        vectors = np.concatenate([each[:, :truncate_dim] for each in chunks] or [np.empty((0, 0), "f4")])
        vectors = vectors[0] if is_one else vectors
        return vectors if convert_to_numpy and not convert_to_tensor else torch.from_numpy(vectors)

    @options_spelled(as_argument)
    def internals(self, texts: Any, task: str | None = None) -> list[dict[str, Any]]:
        """For each sequence that the backbone reads, its `tokens`, `hidden_states` and `attentions`.

        Those are [layers + 1, tokens, hidden] and [layers, heads, tokens, tokens]. A long text is cut.
        """
        if len(self.predictors) > 1 or self.predictors[0].precision != "fp32":
            raise SlothError("internals needs one model, loaded without int8 or bf16.")
        encoder = self.predictors[0].encoder
        if self.has_vectors and isinstance(texts, list) and all(isinstance(each, str) for each in texts):
            ensemble, sequences = self.ensemble(task), encoder.tokenizer.tokenize([(each,) for each in texts])
        else:
            ensemble, rows = self._read(texts, task, None, None)
            sequences = encoder.layouts[ensemble.name].sequences(encoder.tokenize(ensemble.name, rows))
        return [internals_of(encoder, ensemble.name, each) for each in sequences]

    @options_spelled(as_argument)
    def search(
        self,
        queries: Any,
        corpus: Any,
        k: int = 10,
        *,
        hybrid: bool = False,
        rerank: "Model | str | Path | None" = None,
        index: str | Path | None = None,
        copies: bool = True,
        task: str | None = None,
        text: Sequence[str] | None = None,
        exact: bool = False,
    ) -> list[Any]:
        """For each query its `k` best documents, as dicts of `doc_id`, `rank`, `score` and `text`.

        Where some are too long to read at once, each also has its best `passage`.
        The corpus is a list, whose places are the ids, a dict from id to text, a table or a file. One query
        as a string gives one list. `index` is a folder to keep the corpus's vectors in. With
        `copies=False`, a text that the corpus repeats is listed once. A large index is searched
        approximately, unless `exact`.
        """
        is_one = isinstance(queries, str)
        rows = as_rows(
            [queries] if is_one else queries, TaskSpec("search", "regression", ("query",), "label")
        )
        documents = self._read_documents(corpus, text)
        documents = documents if copies else documents.without_copies()
        method = replace(self._method(hybrid, rerank, index), exact=exact)
        found = list(self.best_documents([query for (query,) in rows], documents, k, task, method))
        return found[0] if is_one else found

    @options_spelled(as_argument)
    def rank(self, query: str, candidates: Any, task: str | None = None) -> list[dict[str, Any]]:
        """All the candidates, best first, in the form of `search`. A score is `predict`'s for the pair.

        A siamese model that has no such task, or several and none named, gives cosines.
        """
        if not isinstance(query, str) or isinstance(candidates, str):
            raise SlothError("rank takes one query and a list of its candidates.")
        candidates = list(candidates) if isinstance(candidates, Iterator) else candidates
        if isinstance(candidates, Sized) and not len(candidates):
            return []
        documents = self._read_documents(candidates)
        ranker = self.ranker(task)
        hits = ranker.rank(cell_text(query), documents.texts)
        ranker.log_truncation()
        return hits.listed(documents)

    # What the methods above are made of. The commands, the server and training use it too.

    def ensemble(
        self, task: str | None = None, texts: int | None = None, labels: Sequence[str] | None = None
    ) -> Ensemble:
        """The members that answer a task, or that choose among `labels`. A row has this many `texts`."""
        return Ensemble(self.predictors, task, texts, labels)

    @property
    def has_vectors(self) -> bool:
        return len(self.predictors) == 1 and self.predictors[0].encoder.spec.is_siamese

    def embedder(self, task: str | None = None) -> Embedder:
        if not self.has_vectors:
            raise SlothError("Only a single siamese model has sentence vectors. Train one with model=sbert.")
        name = self.ensemble(task or self.tasks[0]).name
        return Embedder(self.predictors[0], name, projects=bool(task) or len(self.tasks) == 1)

    def reranker(self, task: str | None = None, option: str | None = None) -> Reranker:
        """`option` is how the user can name the task, if at all."""
        able = self._pair_scorers(task)
        if not able:
            raise SlothError(
                "This needs a task that gives a pair of texts a score, or a yes or no. "
                f"The task {task or ' or '.join(task_names(self.predictors, 2))} does not. "
                "Give a model trained on pairs."
            )
        if len(able) > 1:
            listed = ", ".join(each.name for each in able)
            cure = f"Name one with {flag(option, 'NAME')}" if option else "Rerank with a model that has one"
            raise SlothError(f"The model has several tasks: {listed}. {cure}.")
        return Reranker(able[0])

    def scorer(self, task: str | None = None) -> Embedder | Reranker:
        """To search a corpus with."""
        return self.embedder(task) if self.has_vectors else self.reranker(task, "task")

    def ranker(self, task: str | None = None) -> Scorer:
        """To order a query's candidates: by the model's prediction for the pair, or else by cosine."""
        able = self._pair_scorers(task)
        return Reranker(able[0]) if len(able) == 1 else self.scorer(task)

    def searcher(
        self, documents: Sequence[str], task: str | None = None, method: SearchOptions = PLAIN_SEARCH
    ) -> Searcher:
        return Searcher(documents, self.scorer(task), method)

    def best_documents(
        self, queries: Sequence[str], documents: Corpus, k: int, task: str | None, method: SearchOptions
    ) -> Iterator[list[dict[str, Any]]]:
        """`search`, a query at a time, in a corpus that has been read."""
        if not (isinstance(k, int | np.integer) and k > 0):
            raise SlothError(f"k is a whole number above 0, not {k!r}.")
        searcher = self.searcher(
            documents.texts, task, replace(method, rerank_depth=max(method.rerank_depth, k))
        )
        if k > len(documents.texts):
            log.info(f"k is {k:,}, more than the corpus has. Each query gets all {len(documents.texts):,}.")
        found = zip(searcher.search(queries, k), queries, strict=True)
        return (searcher.to_records(query, hits, documents) for hits, query in found)

    def _pair_scorers(self, task: str | None) -> list[Ensemble]:
        tasks = map(self.ensemble, [task] if task else task_names(self.predictors, 2))
        return [each for each in tasks if each.task.spec.is_pair and each.task.size == 1]

    def _read(
        self,
        texts: Any,
        task: str | None,
        text: Sequence[str] | None,
        labels: Sequence[str] | None,
        decimal: str | None = None,
    ) -> tuple[Ensemble, list[Texts]]:
        """Return the members that answer the rows, and the rows as their schema reads them."""
        if isinstance(texts, Iterator):
            texts = list(texts)
        ensemble = self.ensemble(task, texts_per_row(texts, text), labels)
        return ensemble, as_rows(texts, ensemble.spec, text, decimal)

    def _read_documents(self, corpus: Any, text: Sequence[str] | None = None) -> Corpus:
        _, column = ranked_columns(self.predictors[0].saved.spec.tasks)
        return read_corpus(corpus, "document", text, known_column=column)

    def _method(
        self, hybrid: bool, rerank: "Model | str | Path | None", index: str | Path | None
    ) -> SearchOptions:
        reranker = other.reranker() if (other := self._other(rerank)) else None
        return SearchOptions(hybrid, reranker, index=Path(index).expanduser() if index else None)

    def _other(self, model: "Model | str | Path | None") -> "Model | None":
        if model is None or isinstance(model, Model):
            return model
        return load(model, device=str(self.predictors[0].encoder.device))

    def __repr__(self) -> str:
        return f"Model({[str(each.saved.folder) for each in self.predictors]}, tasks={self.tasks})"


@options_spelled(as_argument)
def load(
    path: str | Path | Sequence[str | Path],
    *others: str | Path,
    device: str | None = None,
    int8: bool = False,
    bf16: bool = False,
    trust_code: bool = False,
    long_texts: LongTexts = "auto",
) -> Model:
    """Open a run folder or its model/, a Transformers or sentence-transformers folder, or a hub id.

    Several make an ensemble. `int8` is faster, on a CPU only; and so is `bf16`, on a device that has it.
    `trust_code` imports a head's class that the folder names. `long_texts` is windows or cut, in place of
    the model's own way.
    """
    paths: list[Any] = [*(path if is_sequence(path) else [path]), *others]
    for each in paths:
        if not isinstance(each, str | os.PathLike):
            raise SlothError(f"sloth.load takes the path of a run or model folder, not {each!r:.60}.")
    if not paths:
        raise SlothError("sloth.load needs at least one run or model folder.")
    with trusting_code(trust_code):
        return Model.open(paths, device, int8=int8, bf16=bf16, long_texts=long_texts)
