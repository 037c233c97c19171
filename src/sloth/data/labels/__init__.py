"""What the values in a label column mean: classes or scores, in the user's own form."""

from typing import Any


def describe_kind(spec: Any) -> str:  # SHIM
    from sloth.tasks import make_task

    return make_task(spec).summary()
