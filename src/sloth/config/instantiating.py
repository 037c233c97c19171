"""Building the object that a config names with `_target_`.

Hydra's own `instantiate` is not used: prediction builds heads without loading Hydra, and Hydra would
interpolate a `${` in the user's text a second time.
"""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from pydantic import ValidationError

from sloth.config.settings import Component, describe
from sloth.errors import SlothError

Base = TypeVar("Base")


def instantiate(
    component: Component, key: str, base: type[Base], *leading: Any, _recursive_: bool = True, **offered: Any
) -> Base:
    """Build the class that a config names, with the arguments that stand beside its `_target_`.

    Args:
        component: The class and its arguments. A function that returns such an object will do too.
        key: Where the config has it, such as `optimizer`, for error messages.
        base: The class that the result must be an instance of.
        *leading: Positional arguments, which come before all others.
        _recursive_: Whether an argument with a `_target_` of its own is built too. Pass False for a
            component that a model folder names, since only its own class has been checked for trust.
        **offered: Arguments that the class gets only if its constructor names them and the config does
            not set them.

    Returns:
        The new object.

    Raises:
        SlothError: If the class cannot be imported, is of the wrong kind, or refuses its arguments.
    """
    factory = find_class(component, key, base)
    parameters = inspect.signature(factory).parameters
    accepted = {name: value for name, value in offered.items() if name in parameters}
    with constructor_errors_explained(component, key):
        arguments = component.arguments
        if _recursive_:
            arguments = _build_nested(arguments, key)
        positional = arguments.pop("_args_", [])
        instance = factory(*positional, *leading, **accepted | arguments)
    if not isinstance(instance, base):
        raise _wrong_kind(component, key, base)
    return instance


def find_class(component: Component, key: str, base: type) -> Any:
    """Import the class that a config names, without building it.

    Args:
        component: The class and its arguments.
        key: Where the config has it, for error messages.
        base: The class that it must be a subclass of, unless it is a function.

    Returns:
        The class or function.

    Raises:
        SlothError: If it cannot be imported, or is of the wrong kind.
    """
    factory = component.resolve(key)
    is_subclass = isinstance(factory, type) and issubclass(factory, base)
    if not (is_subclass or inspect.isfunction(factory)):
        raise _wrong_kind(component, key, base)
    return factory


@contextmanager
def constructor_errors_explained(component: Component, key: str) -> Iterator[None]:
    """Turn whatever a user's class raises in this block into a `SlothError` that names its key."""
    try:
        yield
    except SlothError:
        raise
    except ValidationError as error:
        raise SlothError(describe(error, prefix=f"{key}.")) from None
    except Exception as error:  # anyone's class, which may refuse its keys in any way
        raise SlothError(f"{key}: {component.target} refuses its keys: {error}") from error


def _build_nested(value: Any, key: str) -> Any:
    """Copy a config value, building each dict that has a `_target_`, as Hydra would."""
    if isinstance(value, list | tuple):
        return [_build_nested(item, f"{key}.{index}") for index, item in enumerate(value)]
    if not isinstance(value, Mapping):
        return value

    arguments = {name: _build_nested(item, f"{key}.{name}") for name, item in value.items()}
    arguments.pop("_convert_", None)  # values are plain already
    if "_target_" not in value:
        return arguments
    del arguments["_target_"]
    factory = Component(_target_=str(value["_target_"])).resolve(key)
    positional = arguments.pop("_args_", [])
    if arguments.pop("_partial_", False):
        return partial(factory, *positional, **arguments)
    return factory(*positional, **arguments)


def _wrong_kind(component: Component, key: str, base: type) -> SlothError:
    public_name = ".".join([*base.__module__.split(".")[:2], base.__name__])
    return SlothError(f"{key}._target_: {component.target} is not a subclass of {public_name}.")
