"""Running the MTEB benchmark on a siamese model. Only mteb's own call of a `Model` imports this module."""

import functools
from collections.abc import Callable, Iterable, Mapping
from importlib import import_module
from typing import Any

import numpy as np
from mteb import similarity_functions
from mteb.models import ModelMeta
from mteb.models.model_meta import ScoringFunction

from sloth.config.settings import fingerprint
from sloth.inference.loading import LoadedModels
from sloth.runtime.spec import Pipeline


class MtebEncoder:
    """A siamese model behind mteb's `EncoderProtocol`. Its vectors are those of `Model.encode`.

    Args:
        models: The opened model.

    Raises:
        SlothError: If it is a cross-encoder or an ensemble, which have no sentence vectors.
    """

    def __init__(self, models: LoadedModels) -> None:
        self._embedder = models.embedder()
        self._normalizes = (models.only.spec.pipeline or Pipeline()).normalize
        self.mteb_model_meta = describe_model(models)

    def encode(self, inputs: Iterable[Mapping[str, Any]], *, prompt_type: Any = None, **_: Any) -> np.ndarray:
        """Encode mteb's batches of texts.

        Args:
            inputs: Batches, each with a list under `text`.
            prompt_type: mteb's `PromptType` of a query or a document, which chooses the model's prompt.
            **_: The task's metadata and mteb's other options, which do not change the vectors.

        Returns:
            [texts, width].
        """
        texts = [text for batch in inputs for text in batch["text"]]
        prompt = None
        if prompt_type is not None:
            prompt = self._embedder.prompt_named(prompt_type.value)
        chunks = list(self._embedder.chunks(texts, prompt, normalize=self._normalizes))
        return np.concatenate(chunks or [np.empty((0, self._embedder.width), np.float32)])

    def similarity(self, embeddings1: Any, embeddings2: Any) -> Any:
        """Compare each of the first vectors with each of the second, as the model compares them."""
        return similarity_functions.select_similarity(embeddings1, embeddings2, self._scoring_function)

    def similarity_pairwise(self, embeddings1: Any, embeddings2: Any) -> Any:
        """Compare each of the first vectors with the one at the same index among the second."""
        return similarity_functions.select_pairwise_similarity(
            embeddings1, embeddings2, self._scoring_function
        )

    @property
    def _scoring_function(self) -> ScoringFunction:
        return ScoringFunction(self._embedder.similarity)


def describe_model(models: LoadedModels) -> ModelMeta:
    """Describe a model to mteb, which caches its results by the name and the revision given here."""
    folder = models.folder.resolve()
    if folder.name == "model":  # of a run, whose own name says more
        folder = folder.parent
    fields: dict[str, Any] = {"name": f"sloth/{folder.name}", "revision": "no-vectors"}
    if models.has_vectors:
        embedder = models.embedder()
        # From the weights, so that a model which is trained again in its folder gets no stale results.
        fields["revision"] = fingerprint([embedder.identity(), embedder.in_windows])
        fields["embed_dim"] = embedder.width
        fields["max_tokens"] = models.only.tokenizer.max_length
        fields["similarity_fn_name"] = ScoringFunction(embedder.similarity)
    return ModelMeta.create_empty(fields)


@functools.cache
def register(model_class: type, loaded_models: Callable[[Any], LoadedModels]) -> None:
    """Make `mteb.evaluate` run each instance of a class through an `MtebEncoder`.

    mteb takes any object with a `predict` method for a cross-encoder, and refuses it on most tasks. It has no
    hook for adapting another library's model, so this wraps its function that runs one task. Other models
    pass through unchanged.

    Args:
        model_class: `sloth.Model`.
        loaded_models: Returns what an instance of it wraps.
    """
    runner: Any = import_module("mteb.evaluate")
    evaluate_task = runner._evaluate_task

    @functools.wraps(evaluate_task)
    def with_adapter(model: Any, *arguments: Any, **options: Any) -> Any:
        if isinstance(model, model_class):
            model = MtebEncoder(loaded_models(model))
        return evaluate_task(model, *arguments, **options)

    runner._evaluate_task = with_adapter
