"""A class that the config names with `_target_`: a loss term, a head, a callback or a logger."""

import inspect
import pkgutil
from typing import Any, TypeVar

from pydantic import ConfigDict, Field, ValidationError

from sloth.errors import SlothError
from sloth.settings.section import Section, describe

Base = TypeVar("Base")


class Component(Section):
    """A class, and beside it whatever its constructor takes."""

    model_config = ConfigDict(extra="allow", serialize_by_alias=True)
    target: str = Field(alias="_target_")

    def make(self, key: str, base: type[Base], *arguments: Any, **offered: Any) -> Base:
        """An instance. Of `offered`, it gets what its constructor names and the config does not set."""
        try:
            found = pkgutil.resolve_name(self.target)
        except (ImportError, AttributeError, ValueError) as error:
            raise SlothError(
                f"{key}._target_: cannot import {self.target} ({error}). Is it on PYTHONPATH?"
            ) from error
        if not (isinstance(found, type) and issubclass(found, base)):
            raise SlothError(f"{key}._target_: {self.target} is not a subclass of {_public_name(base)}.")
        named = {name: offered[name] for name in inspect.signature(found).parameters.keys() & offered.keys()}
        try:
            return found(*arguments, **named | (self.model_extra or {}))
        except SlothError:
            raise
        except ValidationError as error:
            raise SlothError(describe(error, prefix=f"{key}.")) from None
        except Exception as error:  # anyone's class, which may refuse its keys in any way
            raise SlothError(f"{key}: {self.target} refuses its keys: {error}") from error


def _public_name(base: type) -> str:
    return ".".join([*base.__module__.split(".")[:2], base.__name__])
