"""Row weights and soft labels in the losses, the baselines and whole fits."""

import json

import numpy as np
import pytest
import torch
from helpers import command, metrics

import sloth
from sloth.data.batch import Batch
from sloth.data.columns.reserved import SplitColumns
from sloth.data.datasets.earlier_models import EarlierModels
from sloth.data.datasets.from_tables import load_user_datasets
from sloth.data.examples import Dataset, Examples
from sloth.data.splits.dev_set import with_dev
from sloth.data.splits.folds import make_folds
from sloth.data.splits.options import SplitOptions
from sloth.errors import SlothError
from sloth.lightning import CrossEncoderModule, SbertModule, SlothDataModule
from sloth.lightning.preparation import _initialize_head
from sloth.models.tasks import make_task
from sloth.runtime.labels import LabelSet
from sloth.runtime.rows import RowWithFeatures
from sloth.runtime.task_spec import TaskSpec
from sloth.sklearn import SlothClassifier
from sloth.training.baselines import LEARNERS

TEXTS = [f"a {word} film" for word in ("good", "bad", "long", "slow", "fine", "dull", "new", "old")]
LABELS = {
    "binary": ((0, 1), [0, 1, 1]),
    "multiclass": ((0, 1, 2), [0, 1, 2]),
    "ordinal": ((0, 1, 2), [0, 1, 2]),
    "multilabel": ((0, 1, 2), [LabelSet([0]), LabelSet([0, 2]), LabelSet()]),
    "regression": ((), [0.5, 4.0, 2.0]),
}


def task_of(kind, **fields):
    return make_task(TaskSpec("file", kind, ("text",), "label", LABELS[kind][0], **fields))


def read(weights, **arguments):
    rows = [{"text": TEXTS[row], "label": "abc"[row % 3], "w": weight} for row, weight in enumerate(weights)]
    (dataset,) = load_user_datasets(rows, split_columns=SplitColumns(weights="w"), **arguments)
    return dataset


def test_a_row_of_weight_0_is_missing_with_its_class():
    dataset = read([1, "2.5", 0, 4, 1, 0])
    assert dataset.task.classes == ("a", "b")
    assert dataset.train.ids == ["1", "2", "4", "5"]
    assert dataset.train.weights == [1, 2.5, 4, 1]
    with pytest.raises(SlothError, match="cannot also be"):
        read([1, 2, 3], fields=["w"])


@pytest.mark.parametrize("named", [None, "none"])
def test_an_update_keeps_the_roles_of_the_weight_and_group_columns(named):
    rng = np.random.default_rng(0)
    rows = []
    for row in range(200):
        label = int(rng.integers(2))
        trust = label + int(rng.integers(1, 4))  # which would help as an input
        rows.append({"text": f"a film {rng.random()} long", "label": label, "trust": trust, "desk": row % 20})
    columns = SplitColumns(group="desk", weights="trust")
    (first,) = load_user_datasets(rows, fields="auto", split_columns=columns)

    earlier = EarlierModels([first.task])
    (update,) = load_user_datasets(
        rows, fields="auto", split_columns=SplitColumns(weights=named), earlier=earlier
    )
    assert update.task == first.task
    assert update.train.group_ids == first.train.group_ids
    assert update.train.weights == (None if named else first.train.weights)


def test_light_rows_are_trained_on_and_never_held_out():
    task = TaskSpec("file", "binary", ("text",), "label", (0, 1))
    texts = [(f"{row * 7919:x}",) for row in range(120)]
    # The second class is weighted up as a whole, which makes no row of the first light.
    weights = [0.01, 0.5, 1, 50] * 30
    dataset = Dataset("file", task, Examples(list(map(str, range(120))), texts, [0, 1] * 60, weights=weights))
    assert set(with_dev(dataset).dev.weights) == {1, 50}
    assert {weights[row] for fold in make_folds(dataset, 3, SplitOptions()) for row in fold} == {1, 50}


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, -1, 1], "row 2: w '-1' is no weight"),
        ([1, 1, "high"], "row 3: w 'high' is no weight"),
        ([1, float("inf"), 1], "row 2: w 'inf' is no"),
        ([1, float("nan"), 1], "row 2: the weight in w is empty"),
        ([0, 0, 0], "Every weight"),
    ],
)
def test_bad_weights_are_refused(weights, message):
    with pytest.raises(SlothError, match=message):
        read(weights)


@pytest.mark.parametrize("kind", LABELS)
def test_a_weight_counts_as_copies_of_its_row(kind):
    task = task_of(kind)
    task.smoothing = 0.1
    targets = task.targets(LABELS[kind][1])
    outputs = torch.randn(3, task.size)
    batch = Batch("file", (), None, targets, row_weights=torch.tensor([3, 1, 2]) / 2)
    copies = [0, 0, 0, 1, 2, 2]
    torch.testing.assert_close(
        task.weighted_loss(outputs, batch), task.loss(outputs[copies], targets[copies])
    )


def test_a_soft_label_has_the_cross_entropy_of_its_distribution():
    task = task_of("multiclass")
    probabilities = torch.tensor([[0.7, 0.3, 0.0], [0.1, 0.1, 0.8]])
    targets = probabilities.argmax(1)
    outputs = torch.randn(2, 3)
    batch = Batch("file", (), None, targets, soft_targets=task.soft_targets(probabilities, targets))
    expected = torch.nn.functional.cross_entropy(outputs, probabilities)
    torch.testing.assert_close(task.weighted_loss(outputs, batch), expected)

    task.criterion = torch.nn.CrossEntropyLoss(reduction="none")
    torch.testing.assert_close(task.weighted_loss(outputs, batch), expected)
    task.criterion = torch.nn.CrossEntropyLoss()
    with pytest.raises(SlothError, match="reduction=none"):
        task.weighted_loss(outputs, batch)


def update_loss(backbone, rows, batch_size, processes=1, accumulate=1, model=CrossEncoderModule, **keys):
    """The loss of one update over all rows, as its shards add up to it."""
    data = SlothDataModule(train=rows, dev=rows, batch_size=batch_size, **keys)
    module = model(data.tasks, backbone=backbone).eval()
    data.connect(module.collator)
    data.start_fit(data.to_train_on(), processes, accumulate)
    batches = [
        batch for rank in range(processes) for batch in data.sampler.batches(0, range(accumulate), 1, rank)
    ]
    return sum(batch.weight * module.losses(batch)["total"].item() for batch in batches) / len(batches)


def test_an_update_has_the_same_loss_however_it_is_split(tiny_bert):
    rows = [
        {"text": text, "label": {"a": row + 1, "b": 2}, "w": 10.0 ** (row % 3)}
        for row, text in enumerate(TEXTS)
    ]
    whole = update_loss(tiny_bert, rows, 8, row_weights="w")
    assert update_loss(tiny_bert, rows, 2, processes=2, accumulate=2, row_weights="w") == pytest.approx(whole)
    assert update_loss(tiny_bert, rows, 8, fields=[]) != pytest.approx(whole)


@pytest.mark.parametrize("keys", [{"kind": "ranking", "model": SbertModule}, {"objective": "mlm"}])
def test_rankings_and_masked_tokens_are_linear_in_the_weights(tiny_bert, keys):
    def loss(weights):
        rows = [{"query": TEXTS[row], "passage": TEXTS[row + 4], "w": weights[row]} for row in range(4)]
        return update_loss(tiny_bert, rows, 8, text=["query", "passage"], row_weights="w", **keys)

    first = loss([3, 3, 1, 1])
    second = loss([1, 1, 3, 3])
    assert first != pytest.approx(second)
    assert (first + second) / 2 == pytest.approx(loss([1, 1, 1, 1]))


def test_prototypes_start_from_weighted_means(tiny_bert):
    def prototypes(rows):
        data = SlothDataModule(train=rows, dev=rows, row_weights="w")
        module = CrossEncoderModule(data.tasks, backbone=tiny_bert, head={"prototypes": True})
        _initialize_head(module.encoder, "file", data.to_train_on(), None)
        return module.encoder.head("file").prototypes

    rows = [{"text": text, "label": "ab"[row % 2], "w": 1} for row, text in enumerate(TEXTS)]
    torch.testing.assert_close(prototypes([rows[0] | {"w": 3}, *rows[1:]]), prototypes([rows[0]] * 2 + rows))


@pytest.mark.parametrize("name", ["majority", "ngrams", "trees"])
def test_baselines_follow_weights_and_soft_labels(name):
    task = task_of("binary", table_fields=("colour",))
    rows = [RowWithFeatures.of([colour], {"colour": colour}) for colour in ["red"] * 60 + ["blue"] * 20]

    def red_logit(labels, weights):
        return LEARNERS[name].fit(task, rows, labels, weights).outputs(rows[:1]).item()

    # Each colour has both labels equally often, and only the weights say which to believe.
    believed = np.array([0.1, 1.9] * 30 + [1.9, 0.1] * 10)
    assert red_logit([0, 1] * 40, believed) > 0.5
    assert red_logit([0, 1] * 40, 2 - believed) < -0.5
    hard_labels = [1] * 60 + [0] * 20
    doubtful = np.array([[0.4, 0.6]] * 60 + [[0.6, 0.4]] * 20)
    assert 0 < red_logit(hard_labels, doubtful) < red_logit(hard_labels, None) / 2


def test_scikit_learn_takes_sample_weight(tiny_bert):
    texts = [f"{text} {'x' * row}" for row in range(6) for text in TEXTS]
    labels = ["praise", "blame", "unsure", "blame"] * 12
    classifier = SlothClassifier(str(tiny_bert), max_epochs=1, config={"dataset.folds": 0})
    with pytest.raises(SlothError, match="48 rows"):
        classifier.fit(texts, labels, sample_weight=[1, 2])
    classifier.fit(texts, labels, sample_weight=np.array([2, 1, 0, 1] * 12))
    probabilities = classifier.predict_proba(texts)
    assert probabilities.shape == (48, 3) and not probabilities[:, 2].any()


def test_a_run_on_votes_reports_the_agreement_and_saves_a_plain_classifier(tiny_bert, tmp_path):
    votes = [["praise", "praise", "blame"], ["blame"] * 3]
    rows = [{"text": f"{TEXTS[row % 8]} {'x' * row}", "label": votes[row % 2]} for row in range(32)]
    path = tmp_path / "votes.jsonl"
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows[:8]))
    run = tmp_path / "run"
    model = sloth.fit(
        rows[8:], path, backbone=tiny_bert, epochs=1, output_dir=run, wandb={"mode": "disabled"}
    )
    assert model.classes() == ["blame", "praise"]

    agreement = metrics(run)["dev"]["file"]["agreement"]
    assert (agreement["votes"], agreement["annotator"]) == (24, pytest.approx(2 / 3))
    assert "Krippendorff" in (run / "report.html").read_text(encoding="utf-8")
    assert json.loads(command("evaluate", run, path, "--json"))["agreement"] == agreement
