"""Classes that a config names with `_target_`, and whether it is safe to import them."""

import importlib
import pkgutil
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from types import ModuleType
from typing import Any

from pydantic import ConfigDict, Field

from sloth.config.settings.base import Section
from sloth.errors import SlothError, flag

_trusts_code: ContextVar[bool] = ContextVar("trusts_code", default=False)


class Component(Section):
    """A config section that names a class in `_target_`. Its other keys are the constructor's arguments."""

    model_config = ConfigDict(extra="allow", serialize_by_alias=True)
    target: str = Field(alias="_target_")

    @property
    def arguments(self) -> dict[str, Any]:
        """The constructor's keyword arguments."""
        return dict(self.model_extra or {})

    def resolve(self, key: str) -> Any:
        """Import and return the class.

        Args:
            key: The section's dotted key, for the error message.

        Raises:
            SlothError: If it cannot be imported.
        """
        try:
            return pkgutil.resolve_name(self.target)
        except (ImportError, AttributeError, ValueError) as error:
            hint = "Is it on PYTHONPATH?"
            if self.target.startswith("__main__"):
                hint = "Define it in this script, or train with it in a module."
            raise SlothError(f"{key}._target_: cannot import {self.target} ({error}). {hint}") from error

    def with_nested(self, key: str) -> dict[str, "Component"]:
        """Return this component and every component among its arguments, by their dotted keys.

        Args:
            key: This section's dotted key.
        """
        return {key: self} | _components_in(self.model_extra, key)

    def check_is_trusted(self, source: object) -> None:
        """Check that a class which a stored file names may be imported, since an import runs code.

        Args:
            source: The file, for the error message.

        Raises:
            SlothError: If the import would run new code, and the user has not allowed that.
        """
        if _trusts_code.get() or _is_safe_to_resolve(self.target):
            return
        is_called_from_python = "=" in flag("trust", True)
        option = "trust_code=True" if is_called_from_python else "--trust-code"
        raise SlothError(
            f"{source} names the class {self.target:.200}, and loading it would run code from outside "
            f"sloth. If you trust it, pass {option}."
        )


@contextmanager
def trusting_code(is_trusted: bool) -> Iterator[None]:
    """Allow or forbid importing the classes that model folders and checkpoints name, within the block.

    Args:
        is_trusted: Whether to allow it.
    """
    token = _trusts_code.set(is_trusted)
    try:
        yield
    finally:
        _trusts_code.reset(token)


def _components_in(value: Any, key: str) -> dict[str, Component]:
    if isinstance(value, list | tuple):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        return {}

    components: dict[str, Component] = {}
    for name, child in value.items():
        components |= _components_in(child, f"{key}.{name}")
    if "_target_" in value:
        components[key] = Component(_target_=str(value["_target_"]))
    return components


def _is_safe_to_resolve(target: str) -> bool:
    """Whether a name is one of sloth's losses, or an imported module, optimiser or scheduler class."""
    if target.startswith("torch."):
        importlib.import_module("torch")
    builtin_loss = re.fullmatch(r"(sloth\.losses\.[a-z]\w*)\.\w+", target)
    if builtin_loss:
        with suppress(ImportError):
            importlib.import_module(builtin_loss[1])

    path, *names = target.replace(":", ".").split(".")
    value = sys.modules.get(path)
    for name in names:
        if not isinstance(value, ModuleType | type):
            return False
        path += f".{name}"
        value = vars(value).get(name) or sys.modules.get(path)  # getattr would make a lazy package import

    torch = sys.modules.get("torch")
    if torch is None:  # then no subclass of these has been imported either
        return False
    safe_classes = (torch.nn.Module, torch.optim.Optimizer, torch.optim.lr_scheduler.LRScheduler)
    return isinstance(value, type) and issubclass(value, safe_classes)
