"""`module.save` writes a model that answers as the module does, or writes nothing."""

import json

import pytest
from helpers import stock_trainer

import sloth
from sloth.errors import SlothError
from sloth.lightning import CrossEncoderModule, build
from sloth.models.encoders import Encoder


def calibration(folder):
    stored = json.loads((folder / "model.json").read_text())["calibration"]
    return {
        task: pytest.approx([own["temperature"], own["threshold"]], rel=1e-3) for task, own in stored.items()
    }


def test_it_is_calibrated_as_a_runs_model_is_and_stays_so_in_a_checkpoint(small, tmp_path):
    module, data = build(**small)
    (trainer := stock_trainer(max_epochs=1)).fit(module, datamodule=data)
    trainer.save_checkpoint(tmp_path / "last.ckpt")
    CrossEncoderModule.load_from_checkpoint(tmp_path / "last.ckpt").save(tmp_path / "saved")
    keys = {"trainer.max_epochs": 1, "wandb.mode": "disabled", "output_dir": tmp_path / "run"}
    of_the_run = calibration(sloth.fit(**small, **keys).folder)
    assert {task: own.expected for task, own in calibration(tmp_path / "saved").items()} == of_the_run
    assert of_the_run["sentiment"] != [1, 0.5]


class LastToken(Encoder):
    def run_backbone(self, batch, embeddings=None):
        return self.backbone(batch.tokens, embeddings)[batch.tokens.offsets[1:] - 1]


class OwnPooling(CrossEncoderModule):
    def __init__(self, *arguments, **keys):
        super().__init__(*arguments, **keys)
        self.encoder.__class__ = LastToken


def test_a_pooling_that_a_folder_cannot_hold_is_refused(tiny_bert, tmp_path):
    patched = CrossEncoderModule({"classes": [0, 1]}, backbone=tiny_bert)
    patched.encoder.head("task").pooling = "max"
    for module in (OwnPooling({"classes": [0, 1]}, backbone=tiny_bert), patched):
        with pytest.raises(SlothError, match="a model folder cannot hold"):
            module.save(tmp_path / "saved")
        assert not (tmp_path / "saved").exists() and module.training


@pytest.mark.parametrize("name", ["model.json", "model.safetensors", "tokenizer.json"])
def test_another_programs_file_is_not_replaced(tiny_bert, tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(SlothError, match=f"{name} that is not sloth's"):
        CrossEncoderModule({"classes": [0, 1]}, backbone=tiny_bert).save(tmp_path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["{}"]
