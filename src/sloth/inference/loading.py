"""Opening models for prediction, and choosing which of them answer a task, embed a text or score a pair."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, get_args

import numpy as np

from sloth.console import log
from sloth.data.collection import Corpus
from sloth.errors import SlothError, flag, suggest
from sloth.inference.class_names import LABELS_TASK, with_labels
from sloth.inference.ensemble import Ensemble
from sloth.inference.hardware import choose_device, choose_precision
from sloth.inference.search.scorers import Embedder, Reranker, Scorer
from sloth.models.store.opening import open_model
from sloth.models.store.saved import SavedModel
from sloth.runtime.spec import LongTexts
from sloth.runtime.task_spec import TaskSpec

if TYPE_CHECKING:
    from sloth.inference.search.searcher import Searcher, SearchOptions


class LoadedModels(tuple[SavedModel, ...]):
    """The models that were opened together: usually one, or the members of an ensemble.

    The commands, the server, evaluation and training work with this. `sloth.Model` wraps it for users.
    """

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
        """Open models for prediction. Code that a folder names is trusted only if the caller trusts it.

        Args:
            paths: Run folders, model folders, checkpoints or hub ids. A repeated one is opened once.
            device: Where to run them. None takes a GPU if there is one.
            int8: Whether to compute in 8-bit integers, on a CPU.
            bf16: Whether to compute in bfloat16, if the device has it.
            specs: Tasks for a checkpoint of another library to answer, since it has no named tasks itself.
            long_texts: `windows` or `cut`, in place of each model's own way of reading long texts.

        Returns:
            The models, in the order of their paths.

        Raises:
            SlothError: If a model cannot be opened or has no answers, or the options do not go together.
        """
        if long_texts not in get_args(LongTexts):
            raise SlothError(f"Long texts are read in `windows` or `cut`, not {long_texts!r}.")
        device = choose_device(device, int8)
        precision = choose_precision(device, int8, bf16)

        models = {}
        for path in dict.fromkeys(paths):
            model = open_model(path, specs, device, precision)
            _check_has_answers(model)
            if long_texts != "auto":
                model.spec.long_texts = long_texts
            models[path] = model
        return cls(models[path] for path in paths)

    @property
    def only(self) -> SavedModel:
        """The model, where there is just one."""
        (model,) = self
        return model

    @property
    def folder(self) -> Path:
        """The folder of the first model."""
        return self[0].folder

    @property
    def device(self) -> str:
        """The device that the models run on."""
        return self[0].device

    @property
    def precision(self) -> str:
        """The precision that the models run in."""
        return self[0].precision

    @property
    def task_specs(self) -> dict[str, TaskSpec]:
        """Every task of any model, by name, as the first model that has it describes it."""
        specs: dict[str, TaskSpec] = {}
        for model in self:
            for spec in model.spec.tasks:
                specs.setdefault(spec.name, spec)
        return specs

    @property
    def tasks(self) -> list[str]:
        """The names of the tasks that a user chooses among."""
        return self._task_names()

    @property
    def has_vectors(self) -> bool:
        """Whether this is a single siamese model, which alone has sentence vectors."""
        return len(self) == 1 and self.only.spec.is_siamese

    def ensemble(
        self, task: str | None = None, texts: int | None = None, labels: Sequence[str] | None = None
    ) -> Ensemble:
        """Choose a task, and gather the models that answer it.

        Args:
            task: The task's name. It may be left out if there is only one.
            texts: How many texts a row has, if that is known. It decides for a checkpoint whose one head
                reads either a text or a pair.
            labels: Class names for the models to choose among, in place of any task of their own.

        Returns:
            The models that have the task.

        Raises:
            SlothError: If the task is unknown or not named, or its models do not go together.
        """
        for model in self:
            _check_has_answers(model)
        if labels is not None:
            classifiers = {model: with_labels(model, labels) for model in dict.fromkeys(self)}
            return Ensemble([classifiers[model] for model in self], LABELS_TASK)

        names = self._task_names(texts)
        if task is None and len(names) > 1:
            raise SlothError(
                f"There are several tasks: {', '.join(names)}. Name one with {flag('task', 'NAME')}."
            )
        name = task or names[0]
        members = [model for model in self if name in model.task_names]
        if not members:
            raise SlothError(f"There is no task named {name}. {suggest(str(name), names)}")
        return Ensemble(members, name)

    def embedder(self, task: str | None = None) -> Embedder:
        """Return an `Embedder`, which encodes texts through the projection of `task` or the only task."""
        if not self.has_vectors:
            raise SlothError("Only a single siamese model has sentence vectors. Train one with model=sbert.")
        tasks = self.tasks
        name = self.ensemble(task or tasks[0]).name
        return Embedder(self.only, name, projects=bool(task) or len(tasks) == 1)

    def reranker(self, task: str | None = None, option: str | None = None) -> Reranker:
        """Return a `Reranker`, which scores a pair of texts with a task's head.

        Args:
            task: The task's name. It may be left out if only one task gives a pair a single score.
            option: The option with which the user can name the task, for an error message.

        Raises:
            SlothError: If no such task gives a pair a score, or several do.
        """
        candidates = self._pair_scorers(task)
        if not candidates:
            raise SlothError(
                "This needs a task that gives a pair of texts a score, or a yes or no. "
                f"The task {task or ' or '.join(self._task_names(2))} does not. "
                "Give a model trained on pairs."
            )
        if len(candidates) > 1:
            names = ", ".join(ensemble.name for ensemble in candidates)
            hint = "Rerank with a model that has one"
            if option:
                hint = f"Name one with {flag(option, 'NAME')}"
            raise SlothError(f"The model has several tasks: {names}. {hint}.")
        return Reranker(candidates[0])

    def scorer(self, task: str | None = None) -> Embedder | Reranker:
        """Return the scorer for a corpus search: an `Embedder` if siamese, and otherwise a `Reranker`."""
        if self.has_vectors:
            return self.embedder(task)
        return self.reranker(task, "task")

    def ranker(self, task: str | None = None) -> Scorer:
        """Return the scorer that orders a query's candidates: a task's head, or else their cosine."""
        candidates = self._pair_scorers(task)
        if len(candidates) == 1:
            return Reranker(candidates[0])
        return self.scorer(task)

    def searcher(
        self, documents: Sequence[str], task: str | None = None, method: "SearchOptions | None" = None
    ) -> "Searcher":
        """Prepare to search some documents, by default with the model alone. Searching imports torch."""
        from sloth.inference.search.searcher import PLAIN_SEARCH, Searcher

        return Searcher(documents, self.scorer(task), method or PLAIN_SEARCH)

    def best_documents(
        self, queries: Sequence[str], corpus: Corpus, k: int, task: str | None, method: "SearchOptions"
    ) -> Iterator[list[dict[str, Any]]]:
        """Search a corpus, and yield each query's `k` best documents in the form of `Model.search`."""
        if not (isinstance(k, int | np.integer) and k > 0):
            raise SlothError(f"k is a whole number above 0, not {k!r}.")
        method = replace(method, rerank_depth=max(method.rerank_depth, k))
        searcher = self.searcher(corpus.texts, task, method)
        if k > len(corpus.texts):
            log.info(f"k is {k:,}, more than the corpus has. Each query gets all {len(corpus.texts):,}.")
        results = zip(searcher.search(queries, k), queries, strict=True)
        return (searcher.to_records(query, hits, corpus) for hits, query in results)

    def _pair_scorers(self, task: str | None) -> list[Ensemble]:
        names = [task] if task else self._task_names(2)
        ensembles = [self.ensemble(name) for name in names]
        return [ensemble for ensemble in ensembles if ensemble.spec.is_pair and ensemble.decoder.size == 1]

    def _task_names(self, texts: int | None = None) -> list[str]:
        """List the names of the models' tasks.

        Of a checkpoint that reads either a text or a pair, only the task for so many `texts` is listed.
        """
        names = []
        for model in self:
            specs = model.spec.tasks
            if model.reads_either:
                specs = [spec for spec in specs if len(spec.text_columns) == texts] or specs[:1]
            names += [spec.name for spec in specs]
        return list(dict.fromkeys(names))


def _check_has_answers(model: SavedModel) -> None:
    if any(model.decoder(name).reads_tokens for name in model.task_names):
        raise SlothError(
            f"{model.folder} is only pre-trained, so it has no answers. Train on with it as init_from."
        )
