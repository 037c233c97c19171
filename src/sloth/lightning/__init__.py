"""sloth's models and data sets, for any Lightning Trainer.

A good order to read this package in:

1. `cross_encoder.py` and `sbert.py`: how each model reads a pair and computes its output.
2. `module.py`: the training step that they share. `base.py` adds evaluation, prediction and saving.
3. `named_datamodules.py` and `data.py`: the papers' data sets, and the DataModule for any other.
4. `collating.py`, `sampler.py` and `loaders.py`: how rows become batches.
5. `manual_optimization.py`, `unfreezing.py` and `own_forward.py`: support for a training method of your own.
"""

from sloth.lightning.building import build
from sloth.lightning.collating import Collator
from sloth.lightning.cross_encoder import CrossEncoderModule
from sloth.lightning.data import SlothDataModule
from sloth.lightning.module import SlothModule
from sloth.lightning.named_datamodules import (
    CFIMDBDataModule,
    QuoraDataModule,
    SICKDataModule,
    SSTDataModule,
    STSDataModule,
)
from sloth.lightning.sbert import SbertModule

__all__ = [
    "CFIMDBDataModule",
    "Collator",
    "CrossEncoderModule",
    "QuoraDataModule",
    "SICKDataModule",
    "SSTDataModule",
    "STSDataModule",
    "SbertModule",
    "SlothDataModule",
    "SlothModule",
    "build",
]
