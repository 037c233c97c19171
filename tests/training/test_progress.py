"""What a run with no terminal says of its progress, on a clock where each batch takes 40 seconds."""

from itertools import count

import pytest


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        ("seed=0", ["step 2 of 6, about 3 min left", "step 4 of 6, about 2 min left"]),
        (
            "trainer.accumulate_grad_batches=3",
            ["step 1 of 6, about 10 min left", "step 2 of 6, about 8 min left"],
        ),
        ("trainer.max_time=00:00:02:00", ["step 2 of 6, about 2 min left", "step 4 of 6, about 2 min left"]),
        ("trainer.enable_progress_bar=false", []),
    ],
)
def test_a_log_gets_a_line_each_minute(train, monkeypatch, capsys, key, expected):
    monkeypatch.setattr("sloth.training.progress.monotonic", count(step=40).__next__)
    monkeypatch.setattr("pytorch_lightning.callbacks.Timer.time_elapsed", lambda *_: 0)
    train("trainer.max_steps=6", "trainer.enable_progress_bar=true", key)
    lines = [line for line in capsys.readouterr().err.splitlines() if line.startswith("step ")]
    assert lines[:2] == expected
