"""Runs `sloth train` in this process, up to the point where it would train."""

import sys
from copy import deepcopy
from unittest import mock

from hydra.core.config_store import ConfigStore
from hydra.core.plugins import Plugins

from sloth import train


def settings_of_command(*words):
    Plugins.instance()  # whose configs must stay in the store
    store = ConfigStore.instance()
    with (
        mock.patch.object(store, "repo", deepcopy(store.repo)),  # which a saved config is added to
        mock.patch.object(train, "launch", return_value=False) as launch,
        mock.patch.object(train, "reuse_freed_memory"),
        mock.patch.object(sys, "argv", ["sloth"]),
    ):
        train.main([str(word) for word in words])
    (job,) = launch.call_args.args
    return job.settings
