"""When a run writes its checkpoints."""

import pytest

from sloth.errors import SlothError
from sloth.training import checkpoints


@pytest.fixture
def saved_steps(monkeypatch):
    """The steps at which checkpoints are written, on a clock by which every step takes 20 seconds."""
    steps = []
    clock = {"seconds": 0}
    save = checkpoints.Checkpoints._save

    def save_and_note(self, trainer):
        steps.append(trainer.global_step)
        save(self, trainer)

    def advance_clock(self, trainer, *_):
        clock["seconds"] = 20 * trainer.global_step

    monkeypatch.setattr(checkpoints.Checkpoints, "_save", save_and_note)
    monkeypatch.setattr(checkpoints.Checkpoints, "on_train_batch_end", advance_clock)
    monkeypatch.setattr(checkpoints, "monotonic", lambda: clock["seconds"])
    monkeypatch.setattr(checkpoints, "AUTO_STEPS", 2)
    return steps


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ([], [4, 8, 9]),
        (["trainer.val_check_interval=3"], [3, 6, 9]),
        (["checkpoint.every_n_steps=2"], [2, 4, 6, 8, 9]),
        (["checkpoint.every_n_steps=null"], [9]),
    ],
)
def test_only_the_automatic_interval_waits_for_a_minute(train, saved_steps, keys, expected):
    train("trainer.max_steps=9", "batch_size=2", *keys)
    assert saved_steps == expected


def test_an_interval_that_is_no_number_is_refused(train):
    with pytest.raises(SlothError, match=r"checkpoint\.every_n_steps"):
        train("checkpoint.every_n_steps=often")
