"""A user's script: `python stock_script.py BACKBONE MODEL DEVICES STRATEGY FOLDER`."""

import json
import sys
from pathlib import Path

import pytorch_lightning as pl

from sloth.lightning import build

if __name__ == "__main__":
    backbone, model, devices, strategy, folder = sys.argv[1:]
    # With nothing random but the order of rows, two processes must learn what one does.
    exact = {"backbone.dropout": 0, "head.dropout": 0, "reg.siar.weight": 0, "dataset.limit": 24}
    module, data = build(model=model, backbone=backbone, reg="smart", batch_size=8 // int(devices), **exact)
    best = pl.callbacks.ModelCheckpoint(Path(folder, "best"), monitor="dev/overall", mode="max")
    hardware = {"accelerator": "cpu", "devices": int(devices), "strategy": strategy}
    trainer = pl.Trainer(
        max_epochs=2, callbacks=[best], logger=pl.loggers.CSVLogger(folder, "", ""), **hardware
    )
    trainer.fit(module, datamodule=data)

    module = type(module).load_from_checkpoint(best.best_model_path)
    scorer = pl.Trainer(logger=False, **hardware)
    results = {
        "validate": scorer.validate(module, datamodule=data)[0],
        "test": scorer.test(module, datamodule=data)[0],
    }
    if strategy == "ddp_spawn":  # whose processes cannot return predictions
        scorer = pl.Trainer(logger=False, accelerator="cpu")
    results["predict"] = [each for batch in scorer.predict(module, datamodule=data)[2] for each in batch][:12]
    if trainer.is_global_zero:
        module.save(Path(folder, "model"))
        Path(folder, "results.json").write_text(json.dumps(results))
