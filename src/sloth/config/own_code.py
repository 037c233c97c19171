"""A checksum of a user's own class, so that runs of two versions of it are never taken for the same."""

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

# The provenance has their versions.
LIBRARIES = ("sloth", "torch", "pytorch_lightning", "lightning_fabric", "torchmetrics", "transformers")
INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib"))


def code_checksums(settings: Settings) -> dict[str, str]:
    """For each class of the user's, under its key."""
    parts = settings.components | ({"module": settings.module} if settings.module else {})
    parts |= {"model": settings.model.component, "dataset": settings.dataset.component}
    for name, callback in settings.callbacks.items():
        parts |= callback.with_nested(f"callbacks.{name}")
    return {f"{key}.code": found for key, part in parts.items() if (found := code_checksum(key, part))}


def code_checksum(key: str, part: Component) -> str | None:
    package = part.target.replace(":", ".").partition(".")[0]
    return None if package in LIBRARIES else fingerprint(list(_sources(part.resolve(key), package, set())))


def _sources(value: Any, package: str, visited: set[int]) -> Iterator[str]:
    """The class, and the user's functions, classes and constants that it reaches.

    Not its whole file, since a script changes for other reasons too, such as its seed.
    """
    if isinstance(value, str | int | float):
        yield repr(value)
    elif isinstance(value, tuple):
        for each in value:
            yield from _sources(each, package, visited)
    elif isinstance(value, property | staticmethod | classmethod):
        yield from _sources(getattr(value, "fget", None) or inspect.unwrap(value), package, visited)  # type: ignore[arg-type]
    elif id(value) not in visited and isinstance(value, type | FunctionType):
        visited.add(id(value))
        if _is_users(sys.modules.get((value := inspect.unwrap(value)).__module__), package):
            yield _without_comments(value)
            yield from _sources(_used_by(value, package), package, visited)


def _used_by(value: Any, package: str) -> tuple[Any, ...]:
    if isinstance(value, type):
        return *value.__bases__, *(
            each for each in vars(value).values() if not isinstance(each, str | int | float)
        )
    names = list(_names_in(value.__code__))
    modules = [each for name in names if isinstance(each := value.__globals__.get(name), ModuleType)]
    scopes = [value.__globals__, *(vars(each) for each in modules if _is_users(each, package))]
    found = (scope.get(name) for scope in scopes for name in names if not name.startswith("__"))
    return value.__defaults__, tuple((value.__kwdefaults__ or {}).values()), *found


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names_in(inner)


def _is_users(module: ModuleType | None, package: str) -> bool:
    """In the class's own package, or in a file that no installer put there."""
    top, file = getattr(module, "__name__", "").partition(".")[0], getattr(module, "__file__", None)
    return top in (package, "__main__") or bool(
        file and top not in LIBRARIES and not file.startswith(INSTALLED)
    )


def _without_comments(value: Any) -> str:
    with suppress(OSError, TypeError, SyntaxError):
        return ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(value))))
    # Typed at a prompt, so there is no source. A class is then known by its methods.
    code = getattr(value, "__code__", None)
    constants = code and [each for each in code.co_consts if not isinstance(each, CodeType | frozenset)]
    return repr(code and (code.co_code, code.co_names, constants))
