"""sloth's models and data sets, for any Lightning Trainer."""

from sloth.lightning.building import build
from sloth.lightning.data import SlothDataModule
from sloth.lightning.module import CrossEncoderModule, SbertModule

__all__ = ["CrossEncoderModule", "SbertModule", "SlothDataModule", "build"]
