"""The typed form of a training config. Defaults and explanations are in conf/."""

from sloth.settings.components import trusting_code
from sloth.settings.dataset import DatasetSettings
from sloth.settings.module import HeadSettings, ModuleSettings, OptimSettings, TermSettings
from sloth.settings.run import Settings, fingerprint, parse_settings
from sloth.settings.section import Share, describe
from sloth.settings.trainer import TrainerSettings

__all__ = [
    "DatasetSettings",
    "HeadSettings",
    "ModuleSettings",
    "OptimSettings",
    "Settings",
    "Share",
    "TermSettings",
    "TrainerSettings",
    "describe",
    "fingerprint",
    "parse_settings",
    "trusting_code",
]
