"""What all settings share: strictness, and how a bad value is worded."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, ValidationError, WrapValidator

Share = Annotated[float, Field(ge=0, lt=1)]
Count = Annotated[int, Field(gt=0, strict=True)]
# As in Lightning, an integer counts batches and a float is a share of them.
Batches = Count | Annotated[float, Field(gt=0, le=1)]
# Null in conf/, and until the plan has chosen it.
Automatic = WrapValidator(lambda value, check: None if value is None else check(value))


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
        problems.setdefault(key, []).append(message.removeprefix("Value error, ").removeprefix("Input "))
    return "\n".join(
        f"{key}: {', or '.join(dict.fromkeys(found))}.".removeprefix(": ") for key, found in problems.items()
    )
