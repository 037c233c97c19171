"""What all settings share: their strict base class, common value types, and the message for a bad value."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, WrapValidator

MAX_SHOWN_VALUE_LENGTH = 200


def _allow_none(value: Any, validate: Callable[[Any], Any]) -> Any:
    if value is None:
        return None
    return validate(value)


Share = Annotated[float, Field(ge=0, lt=1)]
Count = Annotated[int, Field(gt=0, strict=True)]
# As in Lightning, an integer counts batches and a float is a fraction of them.
Batches = Count | Annotated[float, Field(gt=0, le=1)]
# Marks a key that may be None until the plan chooses its value. Code that runs later sees only the value.
Automatic = WrapValidator(_allow_none)


class Section(BaseModel):
    """The base class of all settings. They are immutable, and refuse unknown keys."""

    # A section's validator is built on first use, since predicting needs almost none of them.
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True
    )


def describe(error: ValidationError, prefix: str = "") -> str:
    """Turn a Pydantic validation error into a message for the user.

    Args:
        error: The error.
        prefix: The path of the validated section in the whole config, such as `"reg.siar."`.

    Returns:
        One line for each bad key, which lists every form of value that the key accepts.
    """
    reasons_by_key: dict[str, list[str]] = {}
    for problem in error.errors():
        reasons = reasons_by_key.setdefault(_key_and_value(problem, prefix), [])
        reason = _reason(problem)
        if reason not in reasons:
            reasons.append(reason)

    lines = []
    for key, reasons in reasons_by_key.items():
        sentence = ", or ".join(reasons) + "."
        lines.append(f"{key}: {sentence}" if key else sentence)
    return "\n".join(lines)


def _key_and_value(problem: Mapping[str, Any], prefix: str) -> str:
    # Pydantic adds the name of each member of a union to the location.
    names = [str(part) for part in problem["loc"] if str(part).isidentifier()]
    key = prefix + ".".join(name for name in names if name not in ("bool", "int", "float", "str"))
    if problem["msg"].startswith(f"Value error, {key}."):  # the message names the key already
        return ""
    if isinstance(problem["input"], dict):
        return key

    value = str(problem["input"])
    if len(value) > MAX_SHOWN_VALUE_LENGTH:
        value = value[:MAX_SHOWN_VALUE_LENGTH] + "..."
    return f"{key}={value}"


def _reason(problem: Mapping[str, Any]) -> str:
    if problem.get("ctx", {}).get("class_name") in ("Component", "ForTasks"):
        return 'should be a dict that names a class, as {"_target_": "torch.optim.SGD"} does'
    if problem["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        return "there is no such key"
    return problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
