"""What each route asks of the model."""

import base64
import math
import uuid
from collections import deque
from collections.abc import Callable
from itertools import accumulate, compress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sloth.data.columns.inputs import read_inputs
from sloth.data.tables import ReadOptions, Table, cell_text
from sloth.data.tables.names import name_key
from sloth.errors import SlothError
from sloth.inference.ensemble import Answers, Ensemble
from sloth.inference.model import Model
from sloth.inference.predictor import CPU_TOKENS, GPU_TOKENS, Predictor, mean_of_windows
from sloth.inference.search.scorers import Reranker, Vectors, best_first
from sloth.inference.serving import Limits, schemas
from sloth.inference.serving.batching import Job
from sloth.inference.serving.schemas import Refusal
from sloth.models.tasks import ClassTask
from sloth.models.threads import thread_count
from sloth.runtime.cells import spell, without_surrogates
from sloth.runtime.drift import for_drift
from sloth.runtime.rows import Texts
from sloth.runtime.task_spec import TaskSpec
from sloth.runtime.tokenizer import TokenRow
from sloth.version import __version__

MOST_TOKENS = 2**21  # in a request's windows, after the first of each text
MOST_TO_TOKENIZE = 200_000  # characters. The answer is fifty times their size
LATEST = 500


class Service:
    def __init__(self, model: Model, name: str, task: str | None = None) -> None:
        self.model, self.name, self.task = model, name, task
        self.latest: deque[Texts] = deque(maxlen=LATEST)  # for the drift
        self.first = model.ensemble(task or model.tasks[0])
        self.encoder = encoder = self.first.members[0].encoder
        self.batch_tokens = CPU_TOKENS * thread_count() // 2 if encoder.device.type == "cpu" else GPU_TOKENS

    def warm_up(self) -> None:
        """So that the first request does not pay for starting up."""
        for predictor in dict.fromkeys(self.model.predictors):
            for count in (1, 64):
                texts = [(f"warm up {number}",) for number in range(count)]
                predictor.pool(predictor.encoder.tokenizer.tokenize(texts), remember=False)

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
            self.latest.extend(map(for_drift, rows[-LATEST:]))
            if not (wants_raw_scores and ensemble.squashes):
                scores = torch.from_numpy(ensemble.probabilities(estimates.numpy(), unreadable))
            predictions = [row[: request.top_k] for row in _predictions(ensemble, scores, estimates)]
            for row in compress(predictions, unreadable):
                row[:] = [each | {"unreadable": True} for each in row]
            if request.min_confidence is not None:
                answers = Answers(estimates.numpy(), [False] * len(rows), unreadable)
                labels = ensemble.columns(answers, min_confidence=request.min_confidence)["prediction"]
                for row in compress(predictions, [label is None for label in labels]):
                    row[:] = [each | {"chosen": False, "declined": True} for each in row]
            # huggingface_hub sends parameters, and expects a batch of one.
            if is_batch or request.parameters is not None:
                return predictions
            return predictions[0]

        return _job(ensemble.sequences(rows, as_sides=ensemble.task.has_queries), request, finish)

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
            ensemble = self.model.ensemble(task)
            return ensemble, _read_records(inputs, ensemble.spec, request.decimal), is_batch

        rows = _rows(inputs)
        ensemble = self.model.ensemble(task, len(rows[0]))
        spec = ensemble.task.spec
        if any(len(row) != len(spec.text_columns) for row in rows):
            if spec.is_pair:
                raise Refusal(
                    422, 'This task reads pairs. Send ["a", "b"], or for several [["a", "b"], ["c", "d"]].'
                )
            raise Refusal(422, 'This task reads single texts. Send "a", or for several [["a"], ["b"]].')
        return ensemble, rows, is_batch

    def drift(self) -> float:
        """NaN where the model has no summary of its data, or too few rows have come."""
        found = self.first.drift(list(self.latest))
        return math.nan if found is None else found.distance

    def rerank_documents(self, request: schemas.CohereRequest) -> Job:
        keys = request.model_dump(include={"query", "top_n", "task", "truncate", "truncation_direction"})
        job = self.rerank(
            schemas.RerankRequest(**keys, texts=request.texts(), return_text=True), from_0_to_1=True
        )
        ranks = job.finish

        def finish(vectors: Any) -> Any:
            results = [
                {"index": rank["index"], "relevance_score": rank["score"]}
                | ({"document": {"text": rank["text"]}} if request.return_documents else {})
                for rank in ranks(vectors)
            ]
            return {"id": str(uuid.uuid4()), "model": self.name, "results": results, "meta": {}, "usage": {}}

        job.finish = finish
        return job

    def similarity(self, request: schemas.SimilarityRequest) -> Job:
        """Start comparing a sentence with others, for a request to `/similarity`."""
        texts = [request.inputs.source_sentence, *request.inputs.sentences]
        keys = request.model_dump(exclude={"inputs", "parameters"})
        if len(texts) < 2:
            raise Refusal(400, "The request has no `sentences`.")
        asked = schemas.VectorRequest.parse(keys | (request.parameters or {}))
        return self._embedding(texts, asked, True, lambda vectors, _: vectors[1:] @ vectors[0])

    def tokenize(self, request: schemas.TokenizeRequest) -> Job:
        """Of each text as it was sent, and uncut."""
        tokenizer, texts = (
            self.encoder.tokenizer,
            [request.inputs] if isinstance(request.inputs, str) else request.inputs,
        )
        if sum(map(len, texts)) > MOST_TO_TOKENIZE:
            raise Refusal(413, f"/tokenize takes {MOST_TO_TOKENIZE:,} characters at a time. Send fewer.")
        prompt = self.model.embedder().prompt_named(request.prompt_name) if request.prompt_name else None
        found = []
        for text in (
            without_surrogates((tokenizer.prompt if prompt is None else prompt) + each) for each in texts
        ):
            encoding = tokenizer.backend.encode(
                text, add_special_tokens=request.add_special_tokens is not False
            )
            bytes_before = [0, *accumulate(len(character.encode()) for character in text)]
            tokens = zip(
                encoding.ids, encoding.tokens, encoding.special_tokens_mask, encoding.offsets, strict=True
            )
            found.append(
                [
                    {"id": number, "text": name, "special": True, "start": None, "stop": None}
                    if is_special
                    else {
                        "id": number,
                        "text": text[start:stop],
                        "special": False,
                        "start": bytes_before[start],
                        "stop": bytes_before[stop],
                    }
                    for number, name, is_special, (start, stop) in tokens
                ]
            )
        return Job({}, lambda _: found, 0)

    def rerank(self, request: schemas.RerankRequest, from_0_to_1: bool = False) -> Job:
        try:
            ranker = self.model.ranker(request.task or self.task)
        except SlothError as error:
            raise Refusal(424, str(error)) from None
        pairs = _rows([[request.query, text] for text in request.texts])

        def finish(vectors: Vectors) -> Any:
            found = ranker.score_vectors(vectors, pairs)
            scores, raw = found.T
            if request.raw_scores:
                scores = raw if ranker.squashes else scores
            elif ranker.gives_logits:  # as in TEI, whose clients drop what is below zero
                scores = scores.sigmoid()
            elif (
                from_0_to_1
                and isinstance(ranker, Reranker)
                and isinstance(scale := ranker.ensemble.scale, tuple)
            ):
                scores = (scores - scale[0]) / (scale[1] - scale[0])
            order = best_first(found).places[: request.top_n].tolist()
            ranks: list[dict[str, Any]] = [{"index": at, "score": scores[at].item()} for at in order]
            if request.return_text:  # JSON cannot hold half of a surrogate pair
                for rank, at in zip(ranks, order, strict=True):
                    rank["text"] = request.texts[at].encode(errors="replace").decode()
            return ranks

        return _job(ranker.sequences(pairs), request, finish)

    def embed(self, request: schemas.EmbedRequest) -> Job:
        normalize = request.normalize is not False
        return self._embedding(request.inputs, request, normalize, lambda vectors, _: vectors)

    def embeddings(self, request: schemas.OpenAiRequest) -> Job:
        def answer(vectors: np.ndarray, tokens: int) -> Any:
            found: Any = vectors
            if request.encoding_format == "base64":
                found = [base64.b64encode(each.astype("<f4").tobytes()).decode() for each in vectors]
            data = [{"object": "embedding", "index": at, "embedding": each} for at, each in enumerate(found)]
            usage = {"prompt_tokens": tokens, "total_tokens": tokens}
            return {"object": "list", "data": data, "model": self.name, "usage": usage}

        return self._embedding(request.input, request, True, answer)

    def _embedding(
        self,
        inputs: str | list[str],
        request: schemas.VectorRequest,
        normalize: bool,
        answer: Callable[[np.ndarray, int], Any],
    ) -> Job:
        if not self.model.has_vectors:
            raise Refusal(424, "Only a single siamese model has sentence vectors. Use /predict or /rerank.")
        embedder, width = self.model.embedder(request.task or self.task), request.dimensions
        if width and width > embedder.width:
            raise Refusal(
                422, f"`dimensions` must be at most {embedder.width}, the size of this model's vectors."
            )
        texts = _rows([[each] for each in ([inputs] if isinstance(inputs, str) else inputs)])
        tokenizer = embedder.encoder.tokenizer
        sequences = tokenizer.tokenize(texts, embedder.prompt_named(request.prompt_name))
        most = MOST_TOKENS if embedder.in_windows and not request.truncate else tokenizer.max_length
        tokens = sum(min(tokenizer.length(each), most) for each in sequences)

        def finish(found: Vectors) -> Any:
            vectors = embedder.project(found[embedder.predictor], normalize=normalize, width=width)
            return answer(vectors.contiguous().numpy(), tokens)

        return _job({embedder.predictor: sequences}, request, finish)

    @property
    def is_for_vectors(self) -> bool:
        return self.model.has_vectors and not self.first.task.spec.classes and self.first.task.spec.is_pair

    def describe(self, limits: Limits) -> dict[str, Any]:
        """Text Embeddings Inference's `Info`, and sloth's tasks."""
        spec, pooling = self.first.task.spec, self.encoder.head_settings.pooling
        labels = _labels(self.first)
        names = {"id2label": dict(enumerate(labels)), "label2id": {x: at for at, x in enumerate(labels)}}
        kind = "reranker" if spec.is_pair and self.first.task.size == 1 else "classifier"
        predictors = self.model.predictors
        known = {name: task.spec for each in predictors[::-1] for name, task in each.encoder.tasks.items()}
        specs = [known[name] for name in self.model.tasks]
        return {
            "model_id": self.name,
            "served_model_name": self.name,
            "model_dtype": {"fp32": "float32", "bf16": "bfloat16", "int8": "int8"}[predictors[0].precision],
            "model_type": {"embedding": {"pooling": pooling}} if self.is_for_vectors else {kind: names},
            "max_concurrent_requests": limits.max_queue,
            "max_input_length": self.encoder.tokenizer.max_length,
            "max_batch_tokens": self.batch_tokens,
            "max_client_batch_size": limits.max_rows,
            "max_body_bytes": limits.max_body_bytes,
            "auto_truncate": True,
            "tokenization_workers": 1,
            "version": __version__,
            "tasks": {
                spec.name: {"kind": spec.kind, "texts": len(spec.text_columns), "classes": spec.classes}
                | ({"columns": spec.text_columns + spec.fields} if spec.fields else {})
                for spec in specs
            },
        }


def _rows(given: list[list[str]]) -> list[Texts]:
    if not (given and all(given)):
        raise Refusal(400, f"The request has no text at index {given.index([]) if given else 0}.")
    try:  # a query is in every row, and is cleaned once
        cleaned = {text: cell_text(text) for text in dict.fromkeys(text for row in given for text in row)}
    except SlothError as error:
        raise Refusal(413, str(error)) from None
    return [tuple(cleaned[text] for text in row) for row in given]


def _read_records(records: list[dict[str, Any]], spec: TaskSpec, decimal: str | None) -> list[Texts]:
    """Read rows that come as objects. Each needs all of the model's columns, and may have others."""
    names = spec.schema.names
    rows = []
    for number, record in enumerate(records, 1):
        by_key = {name_key(key): cell for key, cell in record.items()}
        row = []
        for name in names:
            if name not in record and name_key(name) not in by_key:
                raise Refusal(
                    422,
                    f"Row {number:,} has no `{name}`. The model reads: {', '.join(names)}. "
                    "Send null for a value that is unknown.",
                )
            row.append(record.get(name, by_key.get(name_key(name))))
        _rows([list(map(spell, row))])  # which refuses a text that is too long
        rows.append(row)
    table = Table("the request", names, rows.__iter__, decimal_mark=ReadOptions(decimal=decimal).decimal_mark)
    return list(read_inputs(table, range(len(spec.text_columns)), spec))


def _job(
    sequences: dict[Predictor, list[TokenRow]], request: schemas.Request, finish: Callable[[Vectors], Any]
) -> Job:
    """With the sequences in parts of each model's length, so that a long one holds no other request up."""
    parts, starts, most_cut = {}, {}, 0
    from_left = (request.truncation_direction or "").lower() == "left"
    for model, own in sequences.items():
        tokenizer, in_windows = model.encoder.tokenizer, model.encoder.has_windows and not request.truncate
        if (cut := int(model.is_truncated(own, in_windows).sum())) and request.truncate is False:
            raise Refusal(
                413,
                f"An input has {max(map(tokenizer.length, own)):,} tokens, and the model reads "
                f"{tokenizer.max_length:,}. Shorten it, or set truncate to true.",
            )
        own = own if in_windows else [tokenizer.cut(each, from_left) for each in own]
        if (
            tokens := (sum(map(tokenizer.window_count, own)) - len(own)) * tokenizer.max_length
        ) > MOST_TOKENS:
            raise Refusal(
                413,
                f"Its long texts come to {tokens:,} tokens, and the limit is {MOST_TOKENS:,}. "
                "Send fewer, or set truncate to true.",
            )
        (parts[model], starts[model]), most_cut = tokenizer.windows(own), max(most_cut, cut)

    def finish_windows(vectors: Vectors) -> Any:
        return finish({model: mean_of_windows(own, starts[model]) for model, own in vectors.items()})

    return Job(parts, finish_windows, most_cut)


def _labels(ensemble: Ensemble) -> list[str]:
    return list(map(cell_text, ensemble.task.spec.classes)) or ["score"]


def _predictions(ensemble: Ensemble, scores: Tensor, estimates: Tensor) -> list[list[dict[str, Any]]]:
    """The highest score first; but where a row has one class, that which its threshold chooses."""
    task, labels = ensemble.task, _labels(ensemble)
    if not isinstance(task, ClassTask):
        return [[{"label": labels[0], "score": score}] for score in scores[:, 0].tolist()]
    choices = torch.from_numpy(task.decoder.predict_indices(estimates.numpy(), ensemble.threshold))
    return [
        sorted(
            (
                {"label": label, "score": score, "chosen": mark}
                for label, score, mark in zip(labels, *row, strict=True)
            ),
            key=lambda each: (choices.ndim == 1 and not each["chosen"], -each["score"]),
        )
        for row in zip(scores.tolist(), task.one_hot(choices).tolist(), strict=True)
    ]
