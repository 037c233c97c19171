"""Rare matches are drawn more often, and the model still gives the odds of the file."""

import pytest
import torch
from helpers import stock_trainer

from sloth.errors import SlothError
from sloth.lightning import build
from sloth.models.tasks import make_task
from sloth.reports.runs.reading import Run
from sloth.runtime.task_spec import TaskSpec

PAIRS = [(f"the film {row}", f"a good film {row}", int(row % 10 == 0)) for row in range(400)]


@pytest.mark.parametrize(
    ("keys", "share"),
    [
        ({}, 4 / 13),
        ({"dataset.oversample": False}, 0.1),
        ({"dataset.class_weights": True}, 0.1),
        ({"model": "sbert"}, 0.1),
        ({"model": "sbert", "dataset.oversample": True}, 4 / 13),
    ],
)
def test_the_share_of_matches_in_an_epoch_of_the_same_length(tiny_bert, keys, share):
    module, data = build(PAIRS, PAIRS[:20], **{"backbone.name": str(tiny_bert), "batch_size": 40}, **keys)
    stock_trainer(max_steps=1).fit(module, datamodule=data)
    labels = [label for batch in data.train_dataloader() for label in batch.labels]
    assert len(labels) == len(PAIRS) and sum(labels) / len(labels) == pytest.approx(share, abs=0.04)


@pytest.mark.parametrize(("kind", "counts"), [("binary", [90, 10]), ("multiclass", [80, 18, 2])])
def test_the_loss_is_least_at_the_odds_of_the_file(kind, counts):
    task = make_task(TaskSpec("file", kind, ("text",), "label", classes=tuple(range(len(counts)))))
    labels = torch.repeat_interleave(counts := torch.tensor(counts))
    task.oversample(labels.tolist())
    drawn = labels.repeat_interleave(task.repeats.long()[labels])
    odds = task.from_class_logits(counts.log()[None]).requires_grad_()
    task.loss(odds.expand(len(drawn), -1), drawn).backward()
    assert len(drawn) > len(labels) and odds.grad.abs().max() < 1e-6


def test_a_run_records_the_choice_and_scores_are_refused(train, tmp_path):
    (file := tmp_path / "pairs.csv").write_text(
        "a,b,label\n" + "".join(f"{a},{b},{c}\n" for a, b, c in PAIRS)
    )
    run = train("dataset=file", f"dataset.train={file}", "dataset.limit=null")
    assert Run.read(run).config["dataset"]["oversample"] is True
    file.write_text("a,b,score\n" + "".join(f"{a},{b},{row / 7}\n" for row, (a, b, _) in enumerate(PAIRS)))
    with pytest.raises(SlothError, match="one class to a row"):
        train("dataset=file", f"dataset.train={file}", "dataset.oversample=true")
