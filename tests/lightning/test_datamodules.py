"""The DataModules, and the classes that conf/model/ and conf/dataset/ name."""

import pytest
import torch
from helpers import identical, planned, stock_trainer

import sloth.lightning
from sloth.data.datasets import catalog
from sloth.errors import SlothError
from sloth.lightning import (
    Collator,
    CrossEncoderModule,
    SbertModule,
    SICKDataModule,
    SlothDataModule,
    SSTDataModule,
    STSDataModule,
    build,
)

PAIRS = [("a good film", "a fine film", 4.5), ("a good film", "bad food", 0.5), ("soup", "food", 3.0)]


@pytest.fixture
def downloads(tmp_path, monkeypatch):
    """The names of the files that are downloaded. Each gets a few made-up rows of STS."""
    names = []

    def download(url, path, expected):
        names.append(path.name)
        lines = ["id\tsentence1\tsentence2\tsimilarity"]
        lines += [f"{row}\t{path.stem} {a}\t{b}\t{score}" for row, (a, b, score) in enumerate(PAIRS)]
        path.parent.mkdir(exist_ok=True)
        path.write_text("\n".join(lines))

    monkeypatch.setenv("SLOTH_DATA_DIR", str(tmp_path))
    monkeypatch.setattr(catalog, "_download", download)
    return names


def test_prepare_data_downloads_once_and_setup_reads(downloads):
    data = STSDataModule(batch_size=2)
    assert not downloads
    data.prepare_data()
    assert sorted(downloads) == sorted(catalog.SOURCES["sts"].files)
    data.prepare_data()
    data.setup("fit")
    assert len(downloads) == 3
    assert data.datasets[0].train.labels == [4.5, 0.5, 3.0]


@pytest.mark.parametrize(
    ("name", "preset"),
    [("SST", "sst"), ("CFIMDB", "cfimdb"), ("Quora", "quora"), ("STS", "sts"), ("SICK", "sick")],
)
def test_each_named_class_and_its_preset_lead_to_each_other(name, preset, tiny_bert):
    datamodule_class = getattr(sloth.lightning, f"{name}DataModule")
    settings = planned([f"dataset={preset}", "dataset.limit=5", f"backbone.name={tiny_bert}"])
    assert settings.dataset.component.resolve("dataset") is datamodule_class
    data = datamodule_class(limit=5)
    assert data.settings.weights == {preset: 1} and data.settings.limit == 5
    assert datamodule_class(**data.hparams).settings == data.settings


def test_build_makes_the_classes_that_the_presets_name(downloads, tiny_bert):
    module, data = build(model="sbert", dataset="sts", backbone=tiny_bert)
    assert (type(module), type(data)) == (SbertModule, STSDataModule)


def test_a_named_class_serves_no_other_data():
    assert SICKDataModule("sick_entailment").settings.name == "sick_entailment"
    for arguments in ({"dataset": "sts"}, {"train": PAIRS}):
        with pytest.raises(SlothError, match="use SlothDataModule"):
            SSTDataModule(**arguments)


class OwnData(SlothDataModule):
    pass


class OwnModule(SbertModule):
    pass


def test_a_target_is_recorded_only_if_the_user_chose_the_class(small, tiny_bert):
    module, data = build(**small, model="sbert", **{"model._target_": OwnModule, "dataset._target_": OwnData})
    assert (type(module), type(data)) == (OwnModule, OwnData)

    keys = [f"backbone.name={tiny_bert}", "model=sbert"]
    plain = planned(keys).recipe()
    assert plain["model"] == {"name": "sbert"} and "_target_" not in plain["dataset"]
    assert planned([*keys, "model._target_=sloth.lightning.SbertModule"]).recipe() == plain
    assert planned([*keys, "model._target_=mine.Module"]).recipe()["model"]["_target_"] == "mine.Module"


def test_the_class_follows_the_models_name_and_a_contradiction_is_refused(small):
    assert type(build(**small, **{"model.name": "sbert"})[0]) is SbertModule
    with pytest.raises(SlothError, match="not a class for model=cross"):
        build(**small, **{"model._target_": "sloth.lightning.SbertModule"})


def test_a_checkpoints_data_settings_import_nothing():
    stored = dict(SlothDataModule().hparams)
    stored["dataset"] |= {"_target_": "no_such_package.Data"}
    assert SlothDataModule(**stored).tasks


@pytest.mark.parametrize(("module_class", "sequences"), [(CrossEncoderModule, 3), (SbertModule, 6)])
def test_the_collator_decides_how_a_pair_is_laid_out(tiny_bert, module_class, sequences):
    module = module_class(SlothDataModule(train=PAIRS, dev=PAIRS).tasks, backbone=tiny_bert)
    (batch,) = SlothDataModule(train=PAIRS, dev=PAIRS, collator=module.collator).train_dataloader()
    assert len(batch.tokens.offsets) - 1 == sequences
    assert module(batch).shape == (3, 1)


class CountingCollator(Collator):
    batches = 0

    def pack(self, task, rows, **fields):
        self.batches += 1
        return super().pack(task, rows, **fields)


def test_a_trainer_keeps_a_collator_that_was_made_for_its_module(tiny_bert):
    module = SbertModule(SlothDataModule(train=PAIRS, dev=PAIRS).tasks, backbone=tiny_bert)
    collator = CountingCollator(module.encoder, module.settings)
    data = SlothDataModule(train=PAIRS, dev=PAIRS, collator=collator)
    stock_trainer(max_epochs=2, limit_val_batches=0).fit(module, datamodule=data)
    assert collator.batches == 2


def test_its_train_loader_alone_trains_the_same(small):
    weights = []
    for gives_loader in (False, True):
        module, data = build(**small, reg="smart")
        given = {"train_dataloaders": data.train_dataloader()} if gives_loader else {"datamodule": data}
        stock_trainer(max_epochs=2, limit_val_batches=0).fit(module, **given)
        weights.append(module.state_dict())
    assert identical(*weights) and all(torch.isfinite(each).all() for each in weights[0].values())
