"""`datasets` loads a local folder here, so nothing needs the network."""

import pytest

from sloth.config.composing import compose_plain
from sloth.config.settings import DatasetSettings
from sloth.data.datasets.from_settings import load_datasets
from sloth.errors import SlothError

datasets = pytest.importorskip("datasets")


def load_hub_dataset(path, **keys):
    defaults = compose_plain(["dataset=hub"])["dataset"]
    return load_datasets(DatasetSettings(**defaults | keys | {"path": path}))[0]


@pytest.fixture
def publish(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")

    def publish(label_type, **splits):
        for name, labels in splits.items():
            columns = {"text": [f"{name} review number {row}" for row in range(len(labels))], "label": labels}
            columns["label_text"] = [f"kind {label}" for label in labels]
            split = datasets.Dataset.from_dict(columns).cast_column("label", label_type)
            split.to_parquet(tmp_path / "hub" / f"{name}.parquet")
        return str(tmp_path / "hub")

    return publish


def test_class_names_and_hidden_labels(publish):
    names = datasets.ClassLabel(names=["not_duplicate", "duplicate"])
    data = load_hub_dataset(
        publish(names, train=[0, 1, -1] * 5, validation=[1, 0], test=[-1] * 3), test="test"
    )
    assert (data.name, data.task.name, data.task.classes) == ("hub", "hub", ("not_duplicate", "duplicate"))
    assert (len(data.train), data.dev.labels) == (10, ["duplicate", "not_duplicate"])
    assert (len(data.test), data.test.labels) == (3, None)


def test_label_beside_label_text_and_minus_one_as_a_class(publish):
    path = publish(datasets.Value("int64"), train=[-1, 0, 1] * 10, validation=[-1] * 4)
    data = load_hub_dataset(path)
    assert (data.task.text_columns, data.task.classes) == (("text",), (-1, 0, 1))
    assert (len(data.train), len(data.dev)) == (27, 3)  # the hidden validation split is no use
    assert load_hub_dataset(path, label="label_text").task.classes[0] == "kind -1"
    with pytest.raises(SlothError, match="Did you mean validation"):
        load_hub_dataset(path, dev="validaton")
    with pytest.raises(SlothError, match=r"dataset\.subset"):
        load_hub_dataset(path, subset="qqp")
