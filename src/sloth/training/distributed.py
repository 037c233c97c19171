"""Sharing small Python values between the processes of a run."""

from functools import cache
from typing import Any, TypeVar

from torch import distributed

Value = TypeVar("Value")


def gather(value: Value) -> list[Value]:
    """Every process's value, in rank order. All of them must call it."""
    if not (distributed.is_available() and distributed.is_initialized()):
        return [value]
    values: list[Any] = [None] * distributed.get_world_size()
    distributed.all_gather_object(values, value, group=_host_group())
    return values


@cache
def _host_group() -> Any:
    # On the host, so that asking after each step whether to stop never waits for the GPU.
    return distributed.new_group(backend="gloo")
