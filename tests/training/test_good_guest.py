"""`sloth.fit` inside someone else's program."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import best_weights, identical, run

import sloth

PROGRAM = """
import ctypes, logging, os, random, signal, sys, warnings
import numpy, torch, pytorch_lightning
import sloth

class NoMallopt(ctypes.CDLL):
    mallopt = property(lambda _: sys.exit("mallopt was called"))

def state():
    return {
        "filters": list(warnings.filters),
        "variables": {name for name in os.environ if name.startswith("WANDB") and name != "WANDB_SERVICE"},
        "levels": [logging.getLogger(name).level for name in ("", "pytorch_lightning")],
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "deterministic": torch.are_deterministic_algorithms_enabled(),
        "random": (random.getstate(), numpy.random.get_state()[1].tolist(), torch.get_rng_state().tolist()),
    }

ctypes.CDLL = NoMallopt
before = state()
sloth.fit(backbone=sys.argv[1], trainer={"max_steps": 2, "deterministic": True}, output_dir=sys.argv[2])
print([name for name, value in state().items() if value != before[name]])
"""


@pytest.mark.slow
def test_it_leaves_the_process_as_it_found_it(tiny_bert, tmp_path):
    assert run(sys.executable, "-c", PROGRAM, tiny_bert, tmp_path).stdout == "[]\n"


def test_fits_from_two_threads_give_what_each_gives_alone(small, tmp_path):
    def weights(name, seed):
        keys = {"trainer.max_steps": 6, "wandb.mode": "disabled", "output_dir": tmp_path / f"{name}{seed}"}
        return best_weights(sloth.fit(**small, **keys, seed=seed).folder.parent)

    with ThreadPoolExecutor(2) as threads:
        together = list(threads.map(weights, ["thread"] * 2, [0, 1]))
    assert all(identical(together[seed], weights("alone", seed)) for seed in (0, 1))
