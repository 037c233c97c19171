"""Rows and loaders of a user's own."""

from functools import partial

import pandas as pd
import pytest
import torch
from helpers import stock_trainer
from torch.utils.data import DataLoader, DistributedSampler

import sloth
from sloth.errors import SlothError
from sloth.lightning import CrossEncoderModule, SbertModule, SlothDataModule
from sloth.lightning.scoring import Answers, OwnLoaders, score

REVIEWS = [
    (f"{word} {noun} {number}", label)
    for number in range(8)
    for noun in ("film", "food")
    for word, label in (("good", "up"), ("bad", "down"))
]


def test_a_users_own_loaders_train_score_and_predict(tiny_bert, tmp_path):
    module = CrossEncoderModule(
        {"classes": ["down", "up"]}, backbone=tiny_bert, reg="smart", optim={"lr": 3e-3}
    )

    def loader(rows, **options):
        return DataLoader(rows, batch_size=8, collate_fn=module.collate, **options)

    trainer = stock_trainer(max_epochs=10)
    trainer.fit(module, loader(REVIEWS, shuffle=True), loader([{"text": "bad day", "label": "down"}]))
    assert trainer.callback_metrics["dev/task/accuracy"] == 1
    assert trainer.predict(module, loader(["good room", "bad room"])) == [["up", "down"]]
    module.save(tmp_path)
    assert sloth.load(tmp_path).predict(["good room", "bad room"]) == ["up", "down"]
    with pytest.raises(SlothError, match=r"collate_fn=module\.collate"):
        trainer.predict(module, DataLoader(["good room"]))


@pytest.mark.parametrize(
    ("row", "said"),
    [
        (("text", "sideways"), "none of the classes"),
        ((None, "up"), "each text is a str"),
        (("a", "b", "up"), "is not one"),
    ],
)
def test_a_bad_row_is_named(tiny_bert, row, said):
    with pytest.raises(SlothError, match=said):
        SbertModule({"classes": ["down", "up"]}, backbone=tiny_bert).collate([row])


@pytest.mark.parametrize("as_table", [list, partial(pd.DataFrame, columns=["text", "label"])])
def test_the_data_module_takes_rows_in_memory_and_stores_none_of_them(as_table):
    for data in (SlothDataModule(train=as_table(REVIEWS)), SlothDataModule(as_table(REVIEWS))):
        assert data.tasks[0]["classes"] == ("down", "up") and "film" not in str(data.hparams)


def test_several_own_loaders_train_together_and_are_scored_apart(tiny_bert):
    tasks = [{"name": "mood", "classes": ["down", "up"]}, {"name": "topic", "classes": ["film", "food"]}]
    module = SbertModule(tasks, backbone=tiny_bert, optim={"lr": 3e-3})
    topics = [(text, text.split()[1]) for text, _ in REVIEWS]
    opposites = [(text, "up" if label == "down" else "down") for text, label in REVIEWS]
    mood, topic, opposite = (
        DataLoader(rows, batch_size=8, collate_fn=partial(module.collate, task=task))
        for rows, task in ((REVIEWS, "mood"), (topics, "topic"), (opposites, "mood"))
    )
    trainer = stock_trainer(max_epochs=15, check_val_every_n_epoch=15)
    trainer.fit(module, {"a": mood, "b": topic}, [mood, topic, opposite])
    names = ("dev/mood/accuracy", "dev/topic/accuracy", "dev2/mood/accuracy")
    assert [trainer.callback_metrics[name] for name in names] == [1, 1, 0]


def test_a_row_that_a_distributed_sampler_repeats_is_scored_once(tiny_bert):
    module, answers = SbertModule({"classes": ["down", "up"]}, backbone=tiny_bert), []
    for rank in (0, 1):
        sampler = DistributedSampler(REVIEWS[:5], num_replicas=2, rank=rank, shuffle=False)
        loader, own = DataLoader(REVIEWS[:5], 2, sampler=sampler, collate_fn=module.collate), OwnLoaders()
        for batch in (own.placed(batch, "dev", 0, loader) for batch in loader):
            answers.append(Answers.of(batch, torch.ones(len(batch.rows), 1)))
    scores = score(answers, module.encoder, {})[0]["dev"]["task"]
    assert (scores["rows"], scores["accuracy"]) == (5, pytest.approx(0.6))
