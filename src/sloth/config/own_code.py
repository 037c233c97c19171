"""Checksums of the source of a user's own classes, so that runs of two versions are never confused.

A stored run resumes only if these checksums stay the same, so what is hashed, and its order, must not change.
"""

import ast
import inspect
import sys
import sysconfig
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType
from typing import Any

from sloth.config.settings import Component, Settings, fingerprint

# These need no checksum, because a run records their versions.
LIBRARIES = ("sloth", "torch", "pytorch_lightning", "lightning_fabric", "torchmetrics", "transformers")
INSTALL_FOLDERS = tuple(sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib"))


def code_checksums(settings: Settings) -> dict[str, str]:
    """Compute a checksum for each of the user's classes that can affect a run's result.

    Args:
        settings: The run's settings.

    Returns:
        The checksums, under keys such as `reg.mine.code`.

    Raises:
        SlothError: If a class cannot be imported.
    """
    components = settings.components
    if settings.module:
        components["module"] = settings.module
    if settings.datamodule:
        components["datamodule"] = settings.datamodule
    components["model"] = settings.model.component
    components["dataset"] = settings.dataset.component
    for name, callback in settings.callbacks.items():
        components |= callback.with_nested(f"callbacks.{name}")

    checksums = {}
    for key, component in components.items():
        checksum = code_checksum(key, component)
        if checksum:
            checksums[f"{key}.code"] = checksum
    return checksums


def code_checksum(key: str, component: Component) -> str | None:
    """Compute a checksum of a class's source, and of the user's code that it uses.

    Args:
        key: The class's place in the config, for error messages.
        component: The section that names the class.

    Returns:
        The checksum, or None for a class of one of the `LIBRARIES`.

    Raises:
        SlothError: If the class cannot be imported.
    """
    package = component.target.replace(":", ".").partition(".")[0]
    if package in LIBRARIES:
        return None
    return fingerprint(list(_sources(component.resolve(key), package, set())))


def _sources(value: Any, package: str, visited: set[int]) -> Iterator[str]:
    """Yield the source of a class or function, and of the user's functions, classes and constants it uses.

    Its whole file would be too much, since a script also changes for other reasons, such as its seed.
    """
    if isinstance(value, str | int | float):
        yield repr(value)
    elif isinstance(value, tuple):
        for item in value:
            yield from _sources(item, package, visited)
    elif isinstance(value, property | staticmethod | classmethod):
        function = getattr(value, "fget", None) or inspect.unwrap(value)  # type: ignore[arg-type]
        yield from _sources(function, package, visited)
    elif isinstance(value, type | FunctionType) and id(value) not in visited:
        visited.add(id(value))
        definition = inspect.unwrap(value)
        if _is_users_module(sys.modules.get(definition.__module__), package):
            yield _source_without_comments(definition)
            yield from _sources(_dependencies(definition, package), package, visited)


def _dependencies(definition: Any, package: str) -> tuple[Any, ...]:
    """Return a class's bases and members, or a function's default arguments and the globals that it reads."""
    if isinstance(definition, type):
        members = [
            member for member in vars(definition).values() if not isinstance(member, str | int | float)
        ]
        return (*definition.__bases__, *members)

    names = list(_names_in(definition.__code__))
    scopes = [definition.__globals__]
    for name in names:
        module = definition.__globals__.get(name)
        if isinstance(module, ModuleType) and _is_users_module(module, package):
            scopes.append(vars(module))
    used_globals = [scope.get(name) for scope in scopes for name in names if not name.startswith("__")]
    keyword_defaults = tuple((definition.__kwdefaults__ or {}).values())
    return (definition.__defaults__, keyword_defaults, *used_globals)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _is_users_module(module: ModuleType | None, package: str) -> bool:
    """Whether a module is in the class's own package, or in a file that no installer put there."""
    top_package = getattr(module, "__name__", "").partition(".")[0]
    if top_package in (package, "__main__"):
        return True
    file = getattr(module, "__file__", None)
    if not file or top_package in LIBRARIES:
        return False
    return not file.startswith(INSTALL_FOLDERS)


def _source_without_comments(definition: Any) -> str:
    with suppress(OSError, TypeError, SyntaxError):
        source = textwrap.dedent(inspect.getsource(definition))
        return ast.unparse(ast.parse(source))

    # Code typed at a prompt has no source. A function is known by its bytecode, and a class by its methods.
    code = getattr(definition, "__code__", None)
    if code is None:
        return repr(None)
    constants = [constant for constant in code.co_consts if not isinstance(constant, CodeType | frozenset)]
    return repr((code.co_code, code.co_names, constants))
