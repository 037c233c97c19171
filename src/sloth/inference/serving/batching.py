"""One thread runs the model, on whatever has arrived meanwhile. So a lone request never waits."""

import threading
from collections import defaultdict, deque
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from sloth.inference.predictor import Predictor
from sloth.runtime.tokenizer import TokenRow

Batch = dict["Job", list[tuple[Predictor, TokenRow]]]  # the sequences that are taken from each job


class Job:
    """One request: the sequences that each model must read, and how to answer from their vectors."""

    def __init__(
        self,
        sequences: dict[Predictor, list[TokenRow]],
        finish: Callable[[dict[Predictor, Tensor]], Any],
        cut: int,
    ) -> None:
        self.finish, self.cut = finish, cut
        self.waiting: deque[tuple[Predictor, TokenRow]] = deque()
        self.places: dict[Predictor, list[int]] = {}  # a sequence that recurs, as a query does, is read once
        for model, own in sequences.items():
            keys = [tuple(text.tobytes() for text in each) for each in own]
            distinct = dict(zip(keys, own, strict=True))
            places = {key: place for place, key in enumerate(distinct)}
            self.places[model] = [places[key] for key in keys]
            self.waiting += ((model, each) for each in distinct.values())
        self.vectors: dict[Predictor, list[Tensor]] = {model: [] for model in sequences}
        self.result: Future[Any] = Future()  # cancel it, and the rest is not computed

    def settle(self, error: Exception | None = None) -> None:
        with suppress(InvalidStateError):  # its client has left meanwhile
            try:
                if error:
                    raise error
                found = {model: torch.stack(own)[self.places[model]] for model, own in self.vectors.items()}
                self.result.set_result(self.finish(found))
            except Exception as failure:
                self.result.set_exception(failure)


class Batcher:
    """A request too large for one batch goes to the back of the queue with the rest, so small ones get by."""

    def __init__(self, batch_tokens: int, observe: Callable[[float], None]) -> None:
        self.batch_tokens, self.observe = batch_tokens, observe
        self._jobs: deque[Job] = deque()
        self._changed, self._is_closed = threading.Condition(), False
        self._thread = threading.Thread(target=self._work, name="model", daemon=True)

    def __enter__(self) -> None:
        self._thread.start()

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify()
        self._thread.join()

    def submit(self, job: Job) -> Future[Any]:
        if not job.waiting:  # it needs no model
            job.settle()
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
                batch = self._take()
            self._run(batch)
            with self._changed:
                self._jobs.extend(job for job in batch if not job.result.done())

    def _take(self) -> Batch:
        batch: Batch = defaultdict(list)
        tokens = 0
        while self._jobs and tokens < self.batch_tokens:
            job = self._jobs.popleft()
            while job.waiting and tokens < self.batch_tokens and not job.result.done():
                model, sequence = job.waiting.popleft()
                batch[job].append((model, sequence))
                tokens += model.encoder.tokenizer.length(sequence)
        if tokens:
            self.observe(tokens)
        return batch

    def _run(self, batch: Batch) -> None:
        try:
            found = _encode(batch)
        except Exception as error:
            for job, pieces in batch.items():  # alone, only the one that is to blame fails
                self._run({job: pieces}) if len(batch) > 1 else job.settle(error)
            return
        for job, model, vector in found:
            job.vectors[model].append(vector)
        for job in (job for job in batch if not job.waiting):
            job.settle()


def _encode(batch: Batch) -> list[tuple[Job, Predictor, Tensor]]:
    found: list[tuple[Job, Predictor, Tensor]] = []
    for model in dict.fromkeys(model for pieces in batch.values() for model, _ in pieces):
        own = [(job, sequence) for job, pieces in batch.items() for each, sequence in pieces if each is model]
        vectors = model.pool([sequence for _, sequence in own], remember=False)
        found += [(job, model, vector) for (job, _), vector in zip(own, vectors, strict=True)]
    return found
