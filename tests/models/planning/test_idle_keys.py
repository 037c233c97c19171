"""A key that was set has an effect, or is an error."""

import pytest
from helpers import metrics

from sloth.data.datasets.catalog import SAMPLE_DIR
from sloth.errors import SlothError

FILE = f"dataset=file dataset.train={SAMPLE_DIR}/sentiment-train.csv"
PAIRS = f"dataset=file dataset.train={SAMPLE_DIR}/similarity-train.csv"
DEV = f"dataset.dev={SAMPLE_DIR}/sentiment-dev.csv"


@pytest.mark.parametrize(
    ("others", "key"),
    [
        (FILE, "dataset.weights.nosuch=2"),
        (FILE, "dataset.sampling=annealed"),
        (FILE, "dataset.weigh_by=loss"),
        (FILE, "dataset.folds=3"),
        (FILE, "+dataset.path=elsewhere"),
        (FILE, f"dataset.unlabelled={SAMPLE_DIR}/sentiment-dev.csv"),
        (f"{FILE} {DEV}", "dataset.dev_fraction=0.2"),
        (f"{FILE} {DEV}", "dataset.split_seed=1"),
        (f"{FILE} model=sbert", "head.pair=concat"),
        (f"{FILE} few_shot=true", "head.dropout=0.3"),
        (f"{PAIRS} model=sbert", "head.dropout=0.3"),
        ("", "+dataset.train=mine.csv"),
        ("", "head.width=64"),
        ("", "head.layernorm=true"),
        ("", "backbone.lora.alpha=8"),
        ("objective=mlm", "head.layers=2"),
        ("backbone.freeze=true", "backbone.dropout=0.2"),
        ("backbone.freeze=true", "optim.layer_decay=0.9"),
        ("trainer.gradient_clip_val=0", "trainer.gradient_clip_algorithm=value"),
    ],
    ids=lambda words: words.rpartition(" ")[2].partition("=")[0],
)
def test_it_is_refused_by_name(train, tmp_path, others, key):
    with pytest.raises(SlothError, match=f"^{key.lstrip('+').partition('=')[0]}"):
        train(*others.split(), key, f"output_dir={tmp_path}/run")
    assert not (tmp_path / "run").exists()


def test_a_value_that_asks_for_nothing_passes(train):
    keys = ["backbone.freeze=true", "backbone.dropout=0", "head.layernorm=false", "optim.layer_decay=1.0"]
    assert metrics(train(*FILE.split(), *keys, "dataset.sampling=proportional"))["status"] == "finished"


def test_the_usual_dev_fraction_holds_with_few_rows_when_it_is_asked_for(train):
    record = metrics(train(*FILE.split(), "dataset.limit=null", "few_shot=true", "dataset.dev_fraction=0.1"))
    assert (record["train_rows"], record["dev"]["file"]["rows"]) == (195, 21)
    assert "folds" not in record["dev"]["file"]
