"""What all settings share: strictness, the wording of a bad value, and classes named with `_target_`."""

import importlib
import pkgutil
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from types import ModuleType
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, WrapValidator

from sloth.errors import SlothError, flag

Share = Annotated[float, Field(ge=0, lt=1)]
Count = Annotated[int, Field(gt=0, strict=True)]
# As in Lightning, an integer counts batches and a float is a share of them.
Batches = Count | Annotated[float, Field(gt=0, le=1)]
# Null in conf/, and until the plan has chosen it.
Automatic = WrapValidator(lambda value, check: None if value is None else check(value))

_trusts_code: ContextVar[bool] = ContextVar("trusts_code", default=False)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


def describe(error: ValidationError, prefix: str = "") -> str:
    """One line for each bad key, with every form of value that it would take."""
    problems: dict[str, list[str]] = {}
    for problem in error.errors():
        # Pydantic adds the name of each member of a union to the location.
        names = [str(part) for part in problem["loc"] if str(part).isidentifier()]
        key = prefix + ".".join(name for name in names if name not in ("bool", "int", "float", "str"))
        if str(problem["msg"]).startswith(f"Value error, {key}."):  # it names its own key
            key = ""
        elif not isinstance(problem["input"], dict):
            value = str(problem["input"])
            key += f"={value[:200]}..." if len(value) > 200 else f"={value}"
        is_unknown = problem["type"] in ("extra_forbidden", "unexpected_keyword_argument")
        message = "there is no such key" if is_unknown else problem["msg"]
        if problem.get("ctx", {}).get("class_name") in ("Component", "ForTasks"):
            message = 'should be a dict that names a class, as {"_target_": "torch.optim.SGD"} does'
        problems.setdefault(key, []).append(message.removeprefix("Value error, ").removeprefix("Input "))
    return "\n".join(
        f"{key}: {', or '.join(dict.fromkeys(found))}.".removeprefix(": ") for key, found in problems.items()
    )


class Component(Section):
    """A class, and beside it whatever its constructor takes."""

    model_config = ConfigDict(extra="allow", serialize_by_alias=True)
    target: str = Field(alias="_target_")

    @property
    def arguments(self) -> dict[str, Any]:
        """The keys beside `_target_`."""
        return dict(self.model_extra or {})

    def resolve(self, key: str) -> Any:
        """Import the class. `key` is where the config has it, for the error message."""
        try:
            return pkgutil.resolve_name(self.target)
        except (ImportError, AttributeError, ValueError) as error:
            is_scripts = self.target.startswith("__main__")
            cure = (
                "Define it in this script, or train with it in a module."
                if is_scripts
                else "Is it on PYTHONPATH?"
            )
            raise SlothError(f"{key}._target_: cannot import {self.target} ({error}). {cure}") from error

    def with_nested(self, key: str) -> dict[str, "Component"]:
        """By key: itself, and the classes that its arguments name."""
        return {key: self} | _components_in(self.model_extra, key)

    def check_is_trusted(self, source: object) -> None:
        """For a name that a stored file gave. Importing a module runs it."""
        if not (_trusts_code.get() or _is_at_hand(self.target)):
            option = "trust_code=True" if "=" in flag("trust", True) else "--trust-code"
            raise SlothError(
                f"{source} names the class {self.target:.200}, and loading it would run code from outside "
                f"sloth. If you trust it, pass {option}."
            )


def _components_in(value: Any, key: str) -> dict[str, Component]:
    parts = dict(enumerate(value)) if isinstance(value, list | tuple) else value
    found: dict[str, Component] = {}
    for name, part in parts.items() if isinstance(parts, dict) else ():
        found |= _components_in(part, f"{key}.{name}")
    is_component = isinstance(value, dict) and "_target_" in value
    return found | ({key: Component(_target_=str(value["_target_"]))} if is_component else {})


@contextmanager
def trusting_code(is_trusted: bool) -> Iterator[None]:
    """Whether the folders and checkpoints that the block opens may have their classes imported."""
    token = _trusts_code.set(is_trusted)
    try:
        yield
    finally:
        _trusts_code.reset(token)


def _is_at_hand(target: str) -> bool:
    """Whether it is one of sloth's loss terms, or an imported class of module, optimiser or scheduler."""
    from torch import nn, optim

    if ours := re.fullmatch(r"(sloth\.losses\.[a-z]\w*)\.\w+", target):
        with suppress(ImportError):
            importlib.import_module(ours[1])
    path, *names = target.replace(":", ".").split(".")
    found = sys.modules.get(path)
    for name in names:  # not by getattr, on which a lazy package imports
        path += f".{name}"
        found = (
            vars(found).get(name) or sys.modules.get(path) if isinstance(found, ModuleType | type) else None
        )
    return isinstance(found, type) and issubclass(
        found, nn.Module | optim.Optimizer | optim.lr_scheduler.LRScheduler
    )
