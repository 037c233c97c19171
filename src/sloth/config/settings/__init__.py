"""The typed form of a training config. Each key's default and meaning are in conf/config.yaml."""
# ruff: noqa: F401

from sloth.config.settings.base import Share, describe
from sloth.config.settings.components import Component, trusting_code
from sloth.config.settings.dataset import DatasetSettings
from sloth.config.settings.module import HeadSettings, LongTexts, ModuleSettings, OptimSettings, TermSettings
from sloth.config.settings.run import Settings, fingerprint, parse_settings
from sloth.config.settings.trainer import TrainerSettings
