"""The jobs of a sweep share work, and each still ends exactly as it would have alone."""

import numpy as np
import pytest
from helpers import best_weights, identical, metrics

from sloth.models.frozen_cache import FrozenCache
from sloth.models.sharing import shared_result, sharing_results
from sloth.runtime.engine import NumpyNetwork
from sloth.training.baselines.ngrams import NgramLearner


@pytest.fixture
def calls(monkeypatch):
    """Records the first argument of each call of the methods whose results are shared."""
    recorded = {}

    def record(owner, name):
        method = getattr(owner, name)

        def recording(self, *arguments):
            recorded.setdefault(name, []).append(arguments[0])
            return method(self, *arguments)

        monkeypatch.setattr(owner, name, recording)

    record(FrozenCache, "_read_all")
    record(NgramLearner, "fit")
    record(NumpyNetwork, "pool")
    return recorded


def test_a_later_job_computes_less_and_ends_as_it_would_alone(train, calls, tmp_path):
    frozen = ["backbone.freeze=true", "baselines=report", "trainer.max_steps=10"]
    job = [*frozen, "head.layers=2", "seed=1"]
    alone = train(*job)
    sequences_alone = sum(map(len, calls["pool"]))
    assert calls.keys() == {"_read_all", "fit", "pool"}

    with sharing_results(tmp_path):
        train(*frozen, "head.pooling=max", "dataset.limit=20")  # whose results must not be taken
        train(*frozen)
        calls.clear()
        in_sweep = train(*job)
    assert calls.keys() == {"pool"}  # for its own errors' explanations, and to measure its speed
    assert sum(map(len, calls["pool"])) < sequences_alone - 3 * 24

    assert identical(best_weights(in_sweep), best_weights(alone))
    for entry in ("dev", "baselines", "best_step"):
        assert metrics(in_sweep)[entry] == metrics(alone)[entry]
    for file in alone.glob("predictions/*.csv"):
        assert (in_sweep / "predictions" / file.name).read_bytes() == file.read_bytes()


def test_results_beyond_the_limit_or_damaged_are_computed_again(tmp_path, monkeypatch):
    monkeypatch.setattr("sloth.models.sharing.MAX_SHARED_BYTES", 1500)
    computed = []

    def result(name):
        def compute():
            computed.append(name)
            return {"bytes": np.full(1000, ord(name), np.uint8)}

        return shared_result(compute, [name])["bytes"][0]

    with sharing_results(tmp_path):
        assert [result(name) for name in "abab"] == list(b"abab")
        assert computed == ["a", "b", "b"]
        (stored,) = tmp_path.glob("*.npz")
        stored.write_bytes(stored.read_bytes()[:500])
        assert result("a") == ord("a")
