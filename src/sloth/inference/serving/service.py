"""What each route asks of the model. A route's method checks a request, and returns the job that answers."""

import base64
import math
import uuid
from collections import deque
from collections.abc import Callable
from itertools import accumulate, compress
from typing import Any

import numpy as np
from tokenizers import Encoding

from sloth.data.columns.inputs import read_inputs
from sloth.data.tables import ReadOptions, Table, cell_text
from sloth.errors import SlothError
from sloth.inference.ensemble import Answers, Ensemble
from sloth.inference.loading import LoadedModels
from sloth.inference.search.scorers import Scorer, Vectors, best_first
from sloth.inference.serving import Limits, schemas
from sloth.inference.serving.batching import Job
from sloth.inference.serving.schemas import Refusal
from sloth.models.store.saved import SavedModel
from sloth.runtime.cells import spell, without_surrogates
from sloth.runtime.decoding import sigmoid
from sloth.runtime.drift import for_drift
from sloth.runtime.records import match_records
from sloth.runtime.rows import Texts
from sloth.runtime.task_spec import TaskSpec
from sloth.runtime.threads import thread_count
from sloth.runtime.tokenizer import TokenRow
from sloth.runtime.vectors import mean_of_windows
from sloth.version import __version__

MOST_TOKENS = 2**21  # in a request's windows, after the first of each text
MOST_TO_TOKENIZE = 200_000  # characters. The answer is fifty times their size
DRIFT_ROWS = 500  # the latest rows, on which drift is measured
BATCH_TOKENS_FOR_A_THREAD = 512
BATCH_TOKENS_FOR_A_GPU = 16384
DTYPES = {"fp32": "float32", "bf16": "bfloat16", "int8": "int8"}


class Service:
    """Turns the HTTP server's requests into jobs for one model or ensemble, and builds the responses.

    Args:
        models: What to serve.
        name: What clients see as the model's name.
        task: The task of requests that name none.

    Attributes:
        default: The models that answer that task, or else the first task.
        batch_tokens: The number of tokens at which a batch is full.
    """

    def __init__(self, models: LoadedModels, name: str, task: str | None = None) -> None:
        self.models = models
        self.name = name
        self.task = task
        self.default = models.ensemble(task or models.tasks[0])
        self.batch_tokens = BATCH_TOKENS_FOR_A_GPU
        if models.device == "cpu":
            self.batch_tokens = BATCH_TOKENS_FOR_A_THREAD * thread_count()
        self._described_model = self.default.members[0]  # the protocols know of one tokenizer and pooling
        self._latest_rows: deque[Texts] = deque(maxlen=DRIFT_ROWS)

    def warm_up(self) -> None:
        """Run each model on one text and on many, so that the first request does not pay for starting up."""
        for model in dict.fromkeys(self.models):
            for count in (1, 64):
                texts = [(f"warm up {number}",) for number in range(count)]
                model.pool(model.tokenizer.tokenize(texts), remember=False)

    # Classifying

    def predict(self, request: schemas.PredictRequest) -> Job:
        """Start answering a request to `/predict`.

        Args:
            request: Its body.

        Returns:
            The job that gives each row's classes and scores.

        Raises:
            Refusal: If the inputs do not have the shape that the task reads.
            SlothError: If a cell cannot be read, or an option does not suit the model.
        """
        ensemble, rows, is_batch = self._read_inputs(request)
        ensemble.check_min_confidence(request.min_confidence)
        wants_raw_scores = request.raw_scores or request.function_to_apply == "none"

        def finish(vectors: Vectors) -> Any:
            estimates, scores = ensemble.finish(vectors, rows)
            unreadable = ensemble.are_unreadable(rows)
            self._latest_rows.extend(map(for_drift, rows[-DRIFT_ROWS:]))
            if not (wants_raw_scores and ensemble.squashes):
                scores = ensemble.probabilities(estimates, unreadable)

            predictions = [row[: request.top_k] for row in _predictions(ensemble, scores, estimates)]
            for row in compress(predictions, unreadable):
                row[:] = [prediction | {"unreadable": True} for prediction in row]
            if request.min_confidence is not None:
                answers = Answers(estimates, [False] * len(rows), unreadable)
                labels = ensemble.columns(answers, min_confidence=request.min_confidence)["prediction"]
                for row in compress(predictions, [label is None for label in labels]):
                    row[:] = [prediction | {"chosen": False, "declined": True} for prediction in row]
            # huggingface_hub sends parameters, and expects a batch of one.
            if is_batch or request.parameters is not None:
                return predictions
            return predictions[0]

        return _job(ensemble.sequences(rows, as_sides=ensemble.decoder.has_queries), request, finish)

    def _read_inputs(self, request: schemas.PredictRequest) -> tuple[Ensemble, list[Texts], bool]:
        """Return the models that answer the request, its rows, and whether it is a batch."""
        task = request.task or self.task
        inputs: Any = request.inputs
        is_batch = isinstance(inputs, list) and bool(inputs) and not isinstance(inputs[0], str)
        if isinstance(inputs, str):
            inputs = [inputs]
        if not is_batch:
            inputs = [inputs]

        if isinstance(inputs[0], dict):
            ensemble = self.models.ensemble(task)
            return ensemble, _read_records(inputs, ensemble.spec, request.decimal), is_batch

        rows = _clean_rows(inputs)
        ensemble = self.models.ensemble(task, len(rows[0]))
        spec = ensemble.spec
        if any(len(row) != len(spec.text_columns) for row in rows):
            if spec.is_pair:
                raise Refusal(
                    422, 'This task reads pairs. Send ["a", "b"], or for several [["a", "b"], ["c", "d"]].'
                )
            raise Refusal(422, 'This task reads single texts. Send "a", or for several [["a"], ["b"]].')
        return ensemble, rows, is_batch

    def drift(self) -> float:
        """Measure how unlike the training data the latest requests' rows are.

        The result is NaN if the model has no summary of its training rows, or has seen few rows.
        """
        drift = self.default.drift(list(self._latest_rows))
        if drift is None:
            return math.nan
        return drift.distance

    # Reranking

    def rerank(self, request: schemas.RerankRequest) -> Job:
        """Start ordering texts for a query, for a request to `/rerank`."""
        ranker = self._ranker(request)
        pairs = _clean_rows([[request.query, text] for text in request.texts])

        def finish(vectors: Vectors) -> Any:
            scores_and_outputs = ranker.score_vectors(vectors, pairs)
            scores, outputs = scores_and_outputs.T
            if request.raw_scores and ranker.squashes:
                scores = outputs
            elif ranker.gives_logits and not request.raw_scores:
                scores = sigmoid(scores)  # as in TEI, whose clients drop what is below zero

            ranks = []
            for index in best_first(scores_and_outputs).indices[: request.top_n].tolist():
                rank = {"index": index, "score": scores[index].item()}
                if request.return_text:
                    rank["text"] = without_surrogates(request.texts[index])
                ranks.append(rank)
            return ranks

        return _job(ranker.sequences(pairs), request, finish)

    def rerank_documents(self, request: schemas.CohereRequest) -> Job:
        """Start ordering documents for a query, for Cohere's routes, whose scores lie from 0 to 1."""
        texts = request.texts()
        ranker = self._ranker(request)
        pairs = _clean_rows([[request.query, text] for text in texts])

        def finish(vectors: Vectors) -> Any:
            hits = best_first(ranker.score_vectors(vectors, pairs))
            ranked = list(zip(hits.indices.tolist(), ranker.to_unit_range(hits.scores).tolist(), strict=True))
            results = []
            for index, score in ranked[: request.top_n]:
                result = {"index": index, "relevance_score": score}
                if request.return_documents:
                    result["document"] = {"text": without_surrogates(texts[index])}
                results.append(result)
            return {"id": str(uuid.uuid4()), "model": self.name, "results": results, "meta": {}, "usage": {}}

        return _job(ranker.sequences(pairs), request, finish)

    def _ranker(self, request: schemas.Request) -> Scorer:
        try:
            return self.models.ranker(request.task or self.task)
        except SlothError as error:
            raise Refusal(424, str(error)) from None

    # Sentence vectors

    def embed(self, request: schemas.EmbedRequest) -> Job:
        """Start encoding texts, for a request to `/embed`."""
        normalize = request.normalize is not False
        return self._embedding_job(request.inputs, request, normalize, lambda vectors, _: vectors)

    def embeddings(self, request: schemas.OpenAiRequest) -> Job:
        """Start encoding texts, for OpenAI's routes."""

        def respond(vectors: np.ndarray, token_count: int) -> Any:
            data = []
            for index, vector in enumerate(vectors):
                if request.encoding_format == "base64":
                    vector = base64.b64encode(vector.astype("<f4").tobytes()).decode()
                data.append({"object": "embedding", "index": index, "embedding": vector})
            usage = {"prompt_tokens": token_count, "total_tokens": token_count}
            return {"object": "list", "data": data, "model": self.name, "usage": usage}

        return self._embedding_job(request.input, request, True, respond)

    def similarity(self, request: schemas.SimilarityRequest) -> Job:
        """Start comparing a sentence with others, for a request to `/similarity`."""
        texts = [request.inputs.source_sentence, *request.inputs.sentences]
        if len(texts) < 2:
            raise Refusal(400, "The request has no `sentences`.")
        options = request.model_dump(exclude={"inputs", "parameters"}) | (request.parameters or {})
        vector_request = schemas.VectorRequest.parse(options)
        return self._embedding_job(texts, vector_request, True, lambda vectors, _: vectors[1:] @ vectors[0])

    def _embedding_job(
        self,
        inputs: str | list[str],
        request: schemas.VectorRequest,
        normalize: bool,
        respond: Callable[[np.ndarray, int], Any],
    ) -> Job:
        """Make a job whose response `respond` builds from the texts' vectors and their count of tokens."""
        if not self.models.has_vectors:
            raise Refusal(424, "Only a single siamese model has sentence vectors. Use /predict or /rerank.")
        embedder = self.models.embedder(request.task or self.task)
        width = request.dimensions
        if width and width > embedder.width:
            raise Refusal(
                422, f"`dimensions` must be at most {embedder.width}, the size of this model's vectors."
            )
        model = embedder.model
        rows = _clean_rows([[text] for text in _as_list(inputs)])
        sequences = model.tokenizer.tokenize(rows, embedder.prompt_named(request.prompt_name))
        most_read = model.tokenizer.max_length
        if embedder.in_windows and not request.truncate:
            most_read = MOST_TOKENS
        token_count = sum(min(model.tokenizer.length(sequence), most_read) for sequence in sequences)

        def finish(pooled: Vectors) -> Any:
            vectors = embedder.project(pooled[model], normalize=normalize, width=width)
            return respond(np.ascontiguousarray(vectors), token_count)

        return _job({model: sequences}, request, finish)

    # About the model

    def tokenize(self, request: schemas.TokenizeRequest) -> Job:
        """List the tokens of each text as it was sent, without truncation, for a request to `/tokenize`."""
        tokenizer = self._described_model.tokenizer
        texts = _as_list(request.inputs)
        if sum(map(len, texts)) > MOST_TO_TOKENIZE:
            raise Refusal(413, f"/tokenize takes {MOST_TO_TOKENIZE:,} characters at a time. Send fewer.")
        prompt = tokenizer.prompt
        if request.prompt_name:
            prompt = self.models.embedder().prompt_named(request.prompt_name) or ""

        adds_special_tokens = request.add_special_tokens is not False
        tokens = []
        for text in texts:
            text = without_surrogates(prompt + text)
            encoding = tokenizer.backend.encode(text, add_special_tokens=adds_special_tokens)
            tokens.append(_describe_tokens(text, encoding))
        return Job({}, lambda _: tokens)

    @property
    def is_for_vectors(self) -> bool:
        """Whether clients should take the model for an embedding model, rather than for a classifier."""
        spec = self.default.spec
        return self.models.has_vectors and spec.is_pair and not spec.classes

    def describe(self, limits: Limits) -> dict[str, Any]:
        """Build the response of `/info`: Text Embeddings Inference's `Info`, and sloth's tasks."""
        specs = self.models.task_specs
        return {
            "model_id": self.name,
            "served_model_name": self.name,
            "model_dtype": DTYPES[self.models.precision],
            "model_type": self._describe_type(),
            "max_concurrent_requests": limits.max_queue,
            "max_input_length": self._described_model.tokenizer.max_length,
            "max_batch_tokens": self.batch_tokens,
            "max_client_batch_size": limits.max_rows,
            "max_body_bytes": limits.max_body_bytes,
            "auto_truncate": True,
            "tokenization_workers": 1,
            "version": __version__,
            "tasks": {name: _describe_task(specs[name]) for name in self.models.tasks},
        }

    def _describe_type(self) -> dict[str, Any]:
        if self.is_for_vectors:
            return {"embedding": {"pooling": self._described_model.spec.head.pooling}}
        labels = dict(enumerate(_label_names(self.default)))
        names = {"id2label": labels, "label2id": {label: index for index, label in labels.items()}}
        if self.default.spec.is_pair and self.default.decoder.size == 1:
            return {"reranker": names}
        return {"classifier": names}


def _describe_task(spec: TaskSpec) -> dict[str, Any]:
    description = {"kind": spec.kind, "texts": len(spec.text_columns), "classes": spec.classes}
    if spec.fields:
        description["columns"] = spec.text_columns + spec.fields
    return description


def _describe_tokens(text: str, encoding: Encoding) -> list[dict[str, Any]]:
    """List a text's tokens as Text Embeddings Inference does, with their offsets in bytes."""
    bytes_before = [0, *accumulate(len(character.encode()) for character in text)]
    columns = encoding.ids, encoding.tokens, encoding.special_tokens_mask, encoding.offsets
    tokens = []
    for token_id, name, is_special, (start, stop) in zip(*columns, strict=True):
        token = {"id": token_id, "text": name, "special": bool(is_special), "start": None, "stop": None}
        if not is_special:
            token |= {"text": text[start:stop], "start": bytes_before[start], "stop": bytes_before[stop]}
        tokens.append(token)
    return tokens


def _as_list(texts: str | list[str]) -> list[str]:
    return [texts] if isinstance(texts, str) else texts


def _clean_rows(rows: list[list[str]]) -> list[Texts]:
    """Turn a request's texts into the model's rows, refusing an empty list or a text that is too long."""
    if not (rows and all(rows)):
        raise Refusal(400, f"The request has no text at index {rows.index([]) if rows else 0}.")
    try:  # a query is in every row, and is cleaned once
        cleaned = {text: cell_text(text) for text in dict.fromkeys(text for row in rows for text in row)}
    except SlothError as error:
        raise Refusal(413, str(error)) from None
    return [tuple(cleaned[text] for text in row) for row in rows]


def _read_records(records: list[dict[str, Any]], spec: TaskSpec, decimal: str | None) -> list[Texts]:
    """Read rows that come as objects, which may have more keys than the model reads."""
    names = spec.schema.names
    rows = []
    for cells in match_records(records, spec.schema, "the request"):
        row = [cells[name] for name in names]
        _clean_rows([list(map(spell, row))])  # which refuses a text that is too long
        rows.append(row)
    table = Table("the request", names, rows.__iter__, decimal_mark=ReadOptions(decimal=decimal).decimal_mark)
    return list(read_inputs(table, range(len(spec.text_columns)), spec))


def _job(
    sequences: dict[SavedModel, list[TokenRow]], request: schemas.Request, finish: Callable[[Vectors], Any]
) -> Job:
    """Make a request's encoding job, with its long sequences truncated or split into windows.

    That way, a long text holds no other request up.
    """
    windows = {}
    offsets = {}
    truncated_count = 0
    for model, model_sequences in sequences.items():
        fitted, count = _apply_truncation(model, model_sequences, request)
        windows[model], offsets[model] = model.tokenizer.windows(fitted)
        truncated_count = max(truncated_count, count)

    def finish_windows(vectors: Vectors) -> Any:
        return finish({model: mean_of_windows(pooled, offsets[model]) for model, pooled in vectors.items()})

    return Job(windows, finish_windows, truncated_count)


def _apply_truncation(
    model: SavedModel, sequences: list[TokenRow], request: schemas.Request
) -> tuple[list[TokenRow], int]:
    """Cut the sequences unless the model reads them in windows, and count those that lose some text."""
    tokenizer = model.tokenizer
    in_windows = model.spec.has_windows and not request.truncate
    truncated_count = int(model.is_truncated(sequences, in_windows).sum())
    if truncated_count and request.truncate is False:
        raise Refusal(
            413,
            f"An input has {max(map(tokenizer.length, sequences)):,} tokens, and the model reads "
            f"{tokenizer.max_length:,}. Shorten it, or set truncate to true.",
        )
    if not in_windows:
        from_left = (request.truncation_direction or "").lower() == "left"
        return [tokenizer.cut(sequence, from_left) for sequence in sequences], truncated_count

    extra_tokens = (sum(map(tokenizer.window_count, sequences)) - len(sequences)) * tokenizer.max_length
    if extra_tokens > MOST_TOKENS:
        raise Refusal(
            413,
            f"Its long texts come to {extra_tokens:,} tokens, and the limit is {MOST_TOKENS:,}. "
            "Send fewer, or set truncate to true.",
        )
    return sequences, truncated_count


def _label_names(ensemble: Ensemble) -> list[str]:
    return list(map(cell_text, ensemble.spec.classes)) or ["score"]


def _predictions(ensemble: Ensemble, scores: np.ndarray, estimates: np.ndarray) -> list[list[dict[str, Any]]]:
    """List each row's classes by score. Where a row has one class, the chosen one comes first."""
    labels = _label_names(ensemble)
    if not ensemble.spec.classes:
        return [[{"label": labels[0], "score": score}] for score in scores[:, 0].tolist()]

    is_chosen = ensemble.decoder.predict_indices(estimates, ensemble.threshold)
    has_one_class = is_chosen.ndim == 1
    if has_one_class:
        is_chosen = is_chosen[:, None] == np.arange(len(labels))

    predictions = []
    for row_scores, row_is_chosen in zip(scores.tolist(), is_chosen.tolist(), strict=True):
        row = [
            {"label": label, "score": score, "chosen": chosen}
            for label, score, chosen in zip(labels, row_scores, row_is_chosen, strict=True)
        ]
        row.sort(key=lambda prediction: (has_one_class and not prediction["chosen"], -prediction["score"]))
        predictions.append(row)
    return predictions
