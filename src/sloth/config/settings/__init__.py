"""The typed form of a training config. Defaults and explanations are in conf/."""
# ruff: noqa: F401

from sloth.config.settings.base import Component, Share, describe, trusting_code
from sloth.config.settings.module import HeadSettings, LongTexts, ModuleSettings, OptimSettings, TermSettings
from sloth.config.settings.run import DatasetSettings, Settings, TrainerSettings, fingerprint, parse_settings
