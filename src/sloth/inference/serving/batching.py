"""Dynamic batching: one thread runs the model on whatever has arrived, so a lone request never waits."""

import threading
from collections import defaultdict, deque
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any

import numpy as np

from sloth.models.store.saved import SavedModel
from sloth.runtime.tokenizer import TokenRow
from sloth.runtime.vectors import sequence_key

Batch = dict["Job", list[tuple[SavedModel, TokenRow]]]  # the sequences that are taken from each job


class Job:
    """The work of one request.

    Args:
        sequences: What each model must encode.
        finish: Makes the response from each model's vectors for those sequences.
        truncated_count: How many of the request's sequences were cut to the model's length.

    Attributes:
        waiting: The sequences that no batch has taken yet. One that recurs, as a query does, is there once.
        vectors: Each model's vectors for the sequences that have been encoded, in the same order.
        result: The response. Cancel it, and the rest of the job is not computed.
    """

    def __init__(
        self,
        sequences: dict[SavedModel, list[TokenRow]],
        finish: Callable[[dict[SavedModel, np.ndarray]], Any],
        truncated_count: int = 0,
    ) -> None:
        self.finish = finish
        self.truncated_count = truncated_count
        self.waiting: deque[tuple[SavedModel, TokenRow]] = deque()
        self.vectors: dict[SavedModel, list[np.ndarray]] = {model: [] for model in sequences}
        self.result: Future[Any] = Future()

        self._vector_indices: dict[SavedModel, list[int]] = {}
        for model, model_sequences in sequences.items():
            keys = list(map(sequence_key, model_sequences))
            distinct = dict(zip(keys, model_sequences, strict=True))
            indices = {key: index for index, key in enumerate(distinct)}
            self._vector_indices[model] = [indices[key] for key in keys]
            self.waiting += ((model, sequence) for sequence in distinct.values())

    def complete(self) -> None:
        """Set the result, once every sequence has its vector."""
        try:
            vectors = {
                model: np.array(self.vectors[model])[indices]
                for model, indices in self._vector_indices.items()
            }
            response = self.finish(vectors)
        except Exception as error:
            self.fail(error)
            return
        with suppress(InvalidStateError):  # its client has left meanwhile
            self.result.set_result(response)

    def fail(self, error: Exception) -> None:
        """End the job with an error."""
        with suppress(InvalidStateError):
            self.result.set_exception(error)


class Batcher:
    """Runs jobs on one thread, while it is entered as a context manager.

    A job that is too large for one batch goes to the back of the queue with its remaining sequences, so that
    small requests get by.

    Args:
        batch_tokens: The number of tokens at which a batch is full.
        observe: Called with the number of tokens in each batch.
    """

    def __init__(self, batch_tokens: int, observe: Callable[[float], None]) -> None:
        self.batch_tokens = batch_tokens
        self.observe = observe
        self._jobs: deque[Job] = deque()
        self._changed = threading.Condition()
        self._is_closed = False
        self._thread = threading.Thread(target=self._work, name="model", daemon=True)

    def __enter__(self) -> None:
        self._thread.start()

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify()
        self._thread.join()

    def submit(self, job: Job) -> Future[Any]:
        """Queue a job, and return its future response."""
        if not job.waiting:  # it needs no model
            job.complete()
            return job.result
        with self._changed:
            self._jobs.append(job)
            self._changed.notify()
        return job.result

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._jobs or self._is_closed)
                if not self._jobs:
                    return
                batch = self._take_batch()
            self._run(batch)
            with self._changed:
                self._jobs.extend(job for job in batch if not job.result.done())

    def _take_batch(self) -> Batch:
        batch: Batch = defaultdict(list)
        tokens = 0
        while self._jobs and tokens < self.batch_tokens:
            job = self._jobs.popleft()
            while job.waiting and tokens < self.batch_tokens and not job.result.done():
                model, sequence = job.waiting.popleft()
                batch[job].append((model, sequence))
                tokens += model.tokenizer.length(sequence)
        if tokens:
            self.observe(tokens)
        return batch

    def _run(self, batch: Batch) -> None:
        try:
            encoded = _encode(batch)
        except Exception as error:
            # Each job is tried again alone, so that only the one that is to blame fails.
            for job, sequences in batch.items():
                if len(batch) > 1:
                    self._run({job: sequences})
                else:
                    job.fail(error)
            return
        for job, model, vector in encoded:
            job.vectors[model].append(vector)
        for job in batch:
            if not job.waiting:
                job.complete()


def _encode(batch: Batch) -> list[tuple[Job, SavedModel, np.ndarray]]:
    """Run each model once, on the sequences of all jobs."""
    by_model: dict[SavedModel, list[tuple[Job, TokenRow]]] = defaultdict(list)
    for job, sequences in batch.items():
        for model, sequence in sequences:
            by_model[model].append((job, sequence))

    encoded = []
    for model, items in by_model.items():
        vectors = model.pool([sequence for _, sequence in items], remember=False)
        encoded += [(job, model, vector) for (job, _), vector in zip(items, vectors, strict=True)]
    return encoded
