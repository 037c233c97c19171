"""`sloth.load`, and the `Model` that it returns."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from sloth.config.settings import trusting_code
from sloth.console import log
from sloth.data.collection import Corpus
from sloth.data.datasets.corpus import read_corpus
from sloth.data.datasets.in_memory import as_rows, texts_per_row
from sloth.data.scores import Scores
from sloth.data.tables import ReadOptions, cell_text
from sloth.errors import SlothError, as_argument, options_spelled, suggest
from sloth.files import require_free
from sloth.inference.ensemble import Ensemble
from sloth.inference.explaining import explain
from sloth.inference.labelling import Suggester
from sloth.inference.loading import LoadedModels
from sloth.models.store.spec import ranked_columns
from sloth.reports.runs.reading import Run, run_folder_of
from sloth.runtime.cells import is_sequence
from sloth.runtime.labels import Label, for_python
from sloth.runtime.rows import Texts
from sloth.runtime.spec import LongTexts, Pipeline
from sloth.runtime.task_spec import TaskSpec

if TYPE_CHECKING:
    import pandas as pd

    from sloth.inference.search.searcher import SearchOptions

EXPORT_CHECK_ROWS = 1000
READ_OPTIONS = [field.name for field in fields(ReadOptions)]


class Model:
    """A trained model, or an ensemble of several. `sloth.fit` and `sloth.load` return one.

    A model with several tasks takes the name of one as `task` in each method. It can be pickled, and the
    pickle holds the weights, because a worker may not see the model's folder.

    Args:
        models: The opened models. Call `sloth.load` rather than this constructor.

    Example:
        ```python
        model = sloth.load("runs/tickets")
        model.predict(["Where is my parcel?", "I was charged twice."])
        ```
    """

    def __init__(self, models: LoadedModels) -> None:
        self._models = models
        self._stamp_when_opened = self._stamp()

    def __repr__(self) -> str:
        return f"Model({[str(model.folder) for model in self._models]}, tasks={self.tasks})"

    def _repr_html_(self) -> str | None:
        """Show the scores, the baselines and the curves in a notebook, if the model has a run."""
        from sloth.reports.html import notebook_view

        try:
            return notebook_view(self._run())
        except SlothError:
            return None  # the notebook then shows the plain repr

    @property
    def tasks(self) -> list[str]:
        """The names of the model's tasks."""
        return self._models.tasks

    @property
    def folder(self) -> Path:
        """The model's folder. For an ensemble, it is that of the first member."""
        return self._models.folder

    @property
    def metrics(self) -> dict[str, Any]:
        """The results of the run that trained the model, as its metrics.json holds them.

        The saved model's scores are under `["dev"][TASK]`, and those of its baselines under `["baselines"]`.

        Raises:
            SlothError: If this is an ensemble, or the model is no longer in its run's folder.
        """
        return self._run().metrics

    @property
    def history(self) -> "pd.DataFrame":
        """The curves of the run that trained the model, with a row for each step that it logged.

        Raises:
            SlothError: If this is an ensemble, or the model is no longer in its run's folder.
        """
        from sloth.reports.frame import history_of

        return history_of(self._run())

    @property
    def mteb_model_meta(self) -> Any:
        """The model's description for `mteb.evaluate`, which asks for it before it runs the model."""
        if "mteb" not in sys.modules:
            raise AttributeError("mteb_model_meta is for mteb, which has not been imported.")
        from sloth.inference import mteb_adapter

        mteb_adapter.register(Model, loaded_models)
        return mteb_adapter.describe_model(self._models)

    @options_spelled(as_argument)
    def classes(self, task: str | None = None) -> list[Label]:
        """List a task's classes, in the order of the columns of `predict_proba`.

        Args:
            task: The task, if the model has several.

        Returns:
            The classes. The list is empty for a task that predicts scores.

        Raises:
            SlothError: If the task is unknown, or is not named where there are several.
        """
        return list(self._models.ensemble(task).spec.classes)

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
            texts: A list of texts or of pairs, a table in memory, the path of a table, or one row as a dict
                or a Series.
            task: The task, if the model has several.
            text: The table's text columns, if they are not named as in training.
            min_confidence: The confidence below which the answer is None.
            labels: Class names for an embedding model to choose among.
            decimal: `point` or `comma`, the decimal mark of numbers that are given as texts.

        Returns:
            One answer for each row, in a list even if there is one row.

        Raises:
            SlothError: If a row lacks a column that the model reads, or a filled cell cannot be read.

        Example:
            ```python
            model.predict(["A lovely film."])
            model.predict(tickets, text=["body"], min_confidence=0.8)
            sloth.load("minilm").predict(["My card was declined."], labels=["billing", "delivery"])
            ```
        """
        ensemble, rows = self._read(texts, task, text, labels, decimal)
        ensemble.check_min_confidence(min_confidence)
        answers = ensemble.estimate(rows)
        if min_confidence is None:
            predictions = ensemble.decode(answers.estimates)
        else:
            predictions = ensemble.columns(answers, min_confidence=min_confidence)["prediction"]

        ensemble.warn_on_drift(rows)
        unreadable_count = np.count_nonzero(answers.unreadable)
        if unreadable_count:
            log.warning(
                f"The model cannot read {unreadable_count:,} of these {len(rows):,} rows, "
                "so it only guesses them."
            )
        return list(map(for_python, predictions))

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

        Example:
            ```python
            pandas.DataFrame(model.predict_proba(texts), columns=model.classes())
            ```
        """
        ensemble, rows = self._read(texts, task, text, labels, decimal)
        if not ensemble.spec.classes:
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
            log-odds that the answer loses without it, or for a score how far that falls. For a text of over
            1,000 words that is read in windows, it is measured on the text's most telling passages.

        Raises:
            SlothError: If a row cannot be read.
        """
        ensemble, rows = self._read(texts, task, text, labels, decimal)
        return [
            [{"word": part.word, "column": part.column, "weight": weight} for part, weight in reasons]
            for reasons in explain(ensemble, rows)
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
        suggester = Suggester(self._models, task, text)
        labelled_text = text if hasattr(labelled, "columns") else None
        labelled_rows = as_rows(labelled, suggester.spec.without_fields(), labelled_text)
        return suggester.choose(as_rows(texts, suggester.spec, text, decimal), n, labelled_rows)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the model to a folder, which `sloth.load` opens and which can be published on the hub.

        Args:
            folder: A new folder, or one that holds an earlier model of sloth's.

        Raises:
            SlothError: If this is an ensemble, another library's checkpoint or a model in int8 or bf16, or
                if saving would replace files that are not sloth's.
        """
        models = self._models
        if len(models) > 1 or models.only.is_checkpoint or models.precision != "fp32":
            raise SlothError("save takes one model that sloth has trained, loaded without int8 or bf16.")
        models.only.write_copy(Path(folder).expanduser())

    @options_spelled(as_argument)
    def export(
        self,
        folder: str | os.PathLike[str],
        format: str = "onnx",
        *,
        task: str | None = None,
        encoder_only: bool = False,
        data: str | os.PathLike[str] | None = None,
    ) -> Path:
        """Write the model for another runtime and check it against the original, as `sloth export` does.

        Args:
            folder: A new or empty folder.
            format: `onnx`, `transformers` or `sentence-transformers`. Only `onnx` holds every model whole.
            task: The task, if the model has several.
            encoder_only: Whether to leave out the model's baselines and windows, which changes its answers.
            data: A file of rows to check the export on. By default, the run's dev rows.

        Returns:
            The folder. Its README.md shows how to run the export.

        Raises:
            SlothError: If this is an ensemble or a model in int8 or bf16, if the format cannot hold the
                model, or if the export's answers differ from the original's.
        """
        from sloth.inference.export.check_rows import CheckData
        from sloth.inference.export.exporting import export_model

        if len(self._models) > 1 or self._models.precision != "fp32":
            raise SlothError("export takes one model, loaded without int8 or bf16.")
        self._check_folder_is_unchanged()
        output = Path(folder).expanduser()
        require_free(output)

        file = None if data is None else os.fspath(data)
        check_data = CheckData(file, max_rows=EXPORT_CHECK_ROWS)
        long_texts = self._models.only.spec.long_texts
        for line in export_model(self.folder, format, output, task, check_data, encoder_only, long_texts):
            log.info(line)
        return output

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
        """Score the model on labelled data, as `sloth evaluate --json` does.

        Args:
            data: A labelled file, list or DataFrame, or a BEIR folder.
            task: The task, if the model has several.
            text: The text columns, if they are not named as in training.
            label: The label column, if it is not named as in training.
            min_confidence: Also report the coverage and the accuracy of the answers above this confidence.
            labels: Class names for an embedding model to choose among.
            robustness: Whether to score the model on perturbed copies of the texts too.
            kind: `ranking` scores a model of pairs query by query, whatever it was trained as.
            split: The split of a BEIR folder.
            hybrid: In a search, whether to blend the model's scores with BM25.
            rerank: In a search, a model that ranks the best documents again.
            index: In a search, a folder that keeps the corpus's vectors.
            rename: The data's name for some classes of this model or, with `against`, of that one.
            against: An older model to compare with, on the same rows.
            **options: How to read a file: `separator`, `encoding`, `header`, `quoting`, `decimal`, `sheet`,
                `missing` and `id`.

        Returns:
            Each metric by its name, their 95% `intervals`, and further details of the task's kind.

        Raises:
            SlothError: If the data cannot be read, or its labels do not suit the task.

        Example:
            ```python
            scores = model.evaluate("test.csv", against="runs/last-month")
            print(scores["accuracy"], scores["intervals"]["accuracy"])
            ```
        """
        for name in options:
            if name not in READ_OPTIONS:
                raise SlothError(f"evaluate has no argument {name}. {suggest(name, READ_OPTIONS)}")
        if not isinstance(task, str | None):
            raise SlothError(
                "evaluate takes one table with the labels in it, such as {'text': X, 'label': y}."
            )
        from sloth.inference.evaluation.against import evaluate_against

        return evaluate_against(
            self._models,
            self._open_beside(against),
            data,
            task=task,
            text=text,
            label=label,
            options=ReadOptions(**options),
            kind=kind,
            split=split,
            method=self._search_options(hybrid, rerank, index),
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
        """Compute a siamese model's sentence vectors.

        The arguments from `prompt` on are those of sentence-transformers, and behave as they do there.

        Args:
            texts: A list of texts, a table in memory, or one text.
            task: The task whose head projects the vectors, if the model has several and it has a projection.
            normalize: Whether to scale each vector to length 1. The default is the checkpoint's own choice.
            prompt_name: The name of the checkpoint's prompt to put before each text, such as `query`.
            width: How many leading dimensions to keep, before any scaling.
            text: The table's text column.
            prompt: A text to put before each text, in place of a named prompt or the default one.
            batch_size: The largest number of texts to encode at once.
            show_progress_bar: Whether to draw one. The default draws one in a terminal, for many texts.
            normalize_embeddings: The same as `normalize=True`.
            truncate_dim: Like `width`, but it cuts after a checkpoint's own scaling.
            convert_to_numpy: False returns a torch tensor.
            convert_to_tensor: True returns a torch tensor.

        Returns:
            An array of shape [texts, width], or one vector if `texts` is a string.

        Raises:
            SlothError: If this is a cross-encoder or an ensemble, or an argument is out of range.

        Example:
            ```python
            vectors = sloth.load("minilm").encode(["A cat sleeps.", "A kitten naps."])
            cosine = vectors[0] @ vectors[1]
            ```
        """
        embedder = self._models.embedder(task)
        if batch_size is not None and not (isinstance(batch_size, int) and batch_size > 0):
            raise SlothError(f"batch_size is a whole number above 0, not {batch_size!r}.")
        for name, size in (("width", width), ("truncate_dim", truncate_dim)):
            if size is not None and not (isinstance(size, int) and 0 < size <= embedder.width):
                raise SlothError(f"{name} is a whole number from 1 to {embedder.width}, not {size!r}.")
        embedder.shows_progress = show_progress_bar

        # sentence-transformers cuts after the model's own scaling, but before a scaling that is asked for.
        if normalize_embeddings or normalize:
            normalize = True
            width = width or truncate_dim
        elif normalize is None:
            normalize = (embedder.model.spec.pipeline or Pipeline()).normalize
        if prompt is None:
            prompt = embedder.prompt_named(prompt_name)

        is_one_text = isinstance(texts, str)
        sentences = _read_texts([texts] if is_one_text else texts, embedder.task, "text", text)
        chunks = embedder.chunks(sentences, prompt, normalize=normalize, width=width, size=batch_size)
        vectors = np.concatenate([chunk[:, :truncate_dim] for chunk in chunks] or [np.empty((0, 0), "f4")])
        if is_one_text:
            vectors = vectors[0]
        if convert_to_numpy and not convert_to_tensor:
            return vectors

        import torch

        return torch.from_numpy(vectors)

    @options_spelled(as_argument)
    def internals(self, texts: Any, task: str | None = None) -> list[dict[str, Any]]:
        """Look at the backbone's hidden states and attention maps. A long text is cut.

        Args:
            texts: The rows, in any form that `predict` takes. A siamese model also takes single texts.
            task: The task, if the model has several.

        Returns:
            A dict for each sequence that the backbone reads, with its `tokens`, its `hidden_states` of shape
            [layers + 1, tokens, hidden] and its `attentions` of shape [layers, heads, tokens, tokens].

        Raises:
            SlothError: If this is an ensemble, or was loaded with `int8` or `bf16`.
        """
        from sloth.inference.internals import internals_of

        if len(self._models) > 1 or self._models.precision != "fp32":
            raise SlothError("internals needs one model, loaded without int8 or bf16.")
        model = self._models.only
        are_single_texts = isinstance(texts, list) and all(isinstance(text, str) for text in texts)
        if model.spec.is_siamese and are_single_texts:
            ensemble = self._models.ensemble(task)
            sequences = model.tokenizer.tokenize([(text,) for text in texts])
        else:
            ensemble, rows = self._read(texts, task)
            layout = model.layout(ensemble.name)
            sequences = layout.sequences(layout.tokenize(rows))
        return [internals_of(model.encoder, ensemble.name, sequence) for sequence in sequences]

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
        """Find the best documents of a corpus for each query.

        Args:
            queries: A list of queries, or one query.
            corpus: A list whose indices are the ids, a dict from id to text, a table in memory or a file.
            k: How many documents to give for each query.
            hybrid: Whether to blend the model's scores with BM25.
            rerank: A model that ranks the best documents again.
            index: A folder that keeps the corpus's vectors, so that later searches reuse them.
            copies: False lists a text only once if the corpus repeats it.
            task: The task, if the model has several.
            text: The corpus's text columns, if it is a table or a file.
            exact: Whether to compare with every vector, even in an index that is large enough to be
                searched approximately.

        Returns:
            For each query, a list of dicts of `doc_id`, `rank`, `score` and `text`, best first. If `queries`
            is a string, that one list. Where some documents are too long to read at once, each dict also
            has the document's best `passage`.

        Raises:
            SlothError: If the model cannot score a pair of texts, or the corpus cannot be read.

        Example:
            ```python
            hits = sloth.load("minilm").search("How do I get a refund?", "articles.csv", k=3)
            ```
        """
        is_one_query = isinstance(queries, str)
        query_texts = _read_texts([queries] if is_one_query else queries, "search", "query")
        documents = self._read_documents(corpus, text)
        if not copies:
            documents = documents.without_copies()
        options = replace(self._search_options(hybrid, rerank, index), exact=exact)
        results = list(self._models.best_documents(query_texts, documents, k, task, options))
        if is_one_query:
            return results[0]
        return results

    @options_spelled(as_argument)
    def rank(self, query: str, candidates: Any, task: str | None = None) -> list[dict[str, Any]]:
        """Order all the candidates for one query.

        Args:
            query: The query.
            candidates: The documents, in any form that `search` takes as its corpus.
            task: The task, if the model has several.

        Returns:
            A dict for each candidate as in `search`, best first. A score is the prediction for the pair. A
            siamese model gives cosines if no task scores a pair, or several do and none is named.

        Raises:
            SlothError: If the model cannot score a pair of texts.
        """
        if not isinstance(query, str) or isinstance(candidates, str):
            raise SlothError("rank takes one query and a list of its candidates.")
        if isinstance(candidates, Iterator):
            candidates = list(candidates)
        if isinstance(candidates, Sized) and len(candidates) == 0:
            return []
        documents = self._read_documents(candidates)
        ranker = self._models.ranker(task)
        hits = ranker.rank(cell_text(query), documents.texts)
        ranker.log_truncation()
        return hits.listed(documents)

    def _stamp(self) -> tuple[int, int] | None:
        """Identify the file that describes the model, so as to notice when another takes its place."""
        try:
            status = (self.folder / "model.json").stat()
        except OSError:
            return None
        return status.st_ino, status.st_mtime_ns

    def _check_folder_is_unchanged(self) -> None:
        if self._stamp() != self._stamp_when_opened:
            raise SlothError(
                f"{self.folder} no longer holds this model. To keep it, write it to a new folder with save."
            )

    def _run(self) -> Run:
        """Read the run that trained the model."""
        if len(self._models) > 1:
            raise SlothError("An ensemble has no run of its own. Read its members' with sloth.read_runs.")
        self._check_folder_is_unchanged()
        run_folder = run_folder_of(self.folder)
        if run_folder is None:
            raise SlothError(f"{self.folder} is not in a run's folder, so it has no scores or curves.")
        return Run.read(run_folder)

    def _read(
        self,
        texts: Any,
        task: str | None,
        text: Sequence[str] | None = None,
        labels: Sequence[str] | None = None,
        decimal: str | None = None,
    ) -> tuple[Ensemble, list[Texts]]:
        """Return the models that answer the rows, and the rows as their schema reads them."""
        if isinstance(texts, Iterator):
            texts = list(texts)
        ensemble = self._models.ensemble(task, texts_per_row(texts, text), labels)
        return ensemble, as_rows(texts, ensemble.spec, text, decimal)

    def _read_documents(self, corpus: Any, text: Sequence[str] | None = None) -> Corpus:
        _, column = ranked_columns(list(self._models.task_specs.values()))
        return read_corpus(corpus, "document", text, known_column=column)

    def _search_options(
        self, hybrid: bool, rerank: "Model | str | Path | None", index: str | Path | None
    ) -> "SearchOptions":
        from sloth.inference.search.searcher import SearchOptions

        reranking_models = self._open_beside(rerank)
        reranker = reranking_models.reranker() if reranking_models else None
        index_folder = Path(index).expanduser() if index else None
        return SearchOptions(hybrid, reranker, index=index_folder)

    def _open_beside(self, other: "Model | str | Path | None") -> LoadedModels | None:
        """Open a second model that an argument names, on this one's device."""
        if other is None:
            return None
        if not isinstance(other, Model):
            other = load(other, device=self._models.device)
        return other._models


def _read_texts(texts: Any, task: str, column: str, named_column: Sequence[str] | None = None) -> list[str]:
    """Read single texts from a list or a table. `task` and `column` are what an error calls them."""
    spec = TaskSpec(task, "regression", (column,), "label")
    return [text for (text,) in as_rows(texts, spec, named_column)]


def loaded_models(model: Model) -> LoadedModels:
    """Return what a `Model` wraps, for the parts of sloth that are handed one by the public API."""
    return model._models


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
    """Open a model for prediction, or several as an ensemble that averages their probabilities.

    Args:
        path: A run folder or its `model/`, a Transformers or sentence-transformers folder, a backbone's
            preset such as `minilm`, or a hub id. A list of them makes an ensemble.
        *others: Further members of an ensemble.
        device: Such as `cpu` or `cuda:1`. The default is a GPU, if there is one.
        int8: Whether to compute in 8-bit integers, which is faster at a small cost in score. It needs a CPU.
        bf16: Whether to compute in bfloat16, which is faster on a device that has it.
        trust_code: Whether to import a head's or a pooling's class that the folder names.
        long_texts: `windows` or `cut`, in place of the model's own way of reading a text that is too long.

    Returns:
        The model.

    Raises:
        SlothError: If a path holds no whole model that sloth can run, or the device cannot be used.

    Example:
        ```python
        model = sloth.load("runs/tickets", int8=True)
        ensemble = sloth.load("runs/seed-0", "runs/seed-1", "runs/seed-2")
        ```
    """
    paths: list[Any] = [*path, *others] if is_sequence(path) else [path, *others]
    if not paths:
        raise SlothError("sloth.load needs at least one run or model folder.")
    for given in paths:
        if not isinstance(given, str | os.PathLike):
            raise SlothError(f"sloth.load takes the path of a run or model folder, not {given!r:.60}.")
    with trusting_code(trust_code):
        return Model(LoadedModels.open(paths, device, int8=int8, bf16=bf16, long_texts=long_texts))
