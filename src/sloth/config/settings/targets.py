"""The classes that the presets in conf/model/ and conf/dataset/ name with `_target_`."""

from functools import cache
from typing import Any, ClassVar

import yaml
from pydantic import ConfigDict, Field, SerializerFunctionWrapHandler, model_serializer

from sloth.config.settings.base import Section
from sloth.config.settings.components import Component
from sloth.files import conf_dir


@cache
def preset_targets(group: str) -> dict[str, str]:
    """Return the `_target_` of each preset of a config group, by the preset's name.

    Args:
        group: `"model"` or `"dataset"`.
    """
    files = (conf_dir() / group).glob("*.yaml")
    return {file.stem: yaml.safe_load(file.read_text(encoding="utf-8"))["_target_"] for file in files}


class SectionWithClass(Section):
    """The settings of a config group whose presets name the class to build.

    A run records `_target_` only if the user chose another class. Otherwise the class is the one in the
    preset called `name`, so runs of every release compare and resume alike, wherever that class has moved.
    """

    model_config = ConfigDict(serialize_by_alias=True)
    group_name: ClassVar[str]
    fallback_preset: ClassVar[str]  # for a `name` that no preset has

    name: str
    target: str | None = Field(None, alias="_target_")

    @property
    def component(self) -> Component:
        """The class to build: the user's own, or else the preset's."""
        targets = preset_targets(self.group_name)
        default = targets.get(self.name, targets[self.fallback_preset])
        return Component(_target_=self.target or default)

    @model_serializer(mode="wrap")
    def _without_default_class(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        keys = serialize(self)
        if self.target is None:
            keys.pop("_target_", None)
        return keys
