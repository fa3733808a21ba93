"""Kinds of value that a setting can take. Each error says what is allowed."""

import math
import re
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    model_validator,
)


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _empty_collections(cls, data: Any) -> Any:
        """In YAML, `kwargs:` with nothing after it is null. It means an empty one."""
        if not isinstance(data, dict):
            return data
        empty = {
            name
            for name, field in cls.model_fields.items()
            if field.default_factory or field.default in ({}, ())
        }
        return {key: value for key, value in data.items() if value is not None or key not in empty}


def number_in(
    low: float = -math.inf,
    high: float = math.inf,
    *,
    above: bool = False,
    whole: bool = False,
    nullable: bool = False,
    auto: bool = False,
) -> BeforeValidator:
    """Accept a finite number from `low` (excluded with `above`) to `high`. `1e5` is whole."""
    allowed = "a whole number" if whole else "a number"
    if high < math.inf:
        allowed += f" from {low:,} to {high:,}"
    elif low > -math.inf:
        allowed += f" above {low}" if above else f" of at least {low}"
    if nullable:
        allowed += ", or null"
    if auto:
        allowed += ", or auto"

    def check(value: Any) -> float | str | None:
        if value is None and nullable:
            return None
        if auto and isinstance(value, str) and _lower_case(value) == "auto":
            return "auto"
        try:
            parsed = math.nan if isinstance(value, bool) else float(value)
        except (TypeError, ValueError, OverflowError):
            parsed = math.nan
        inside = math.isfinite(parsed) and low <= parsed <= high and not (above and parsed == low)
        if not inside or (whole and not parsed.is_integer()):
            raise ValueError(f"must be {allowed}")
        return int(parsed) if whole else parsed

    return BeforeValidator(check)


def _lower_case(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


AnyCase = BeforeValidator(_lower_case)  # for a choice, so that `ReLU` means `relu`


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


OneOrMany = BeforeValidator(_as_list)  # for a list, so that a single name needs no brackets


def count(low: int, high: int) -> BeforeValidator:
    return number_in(low, high, whole=True)


def count_or_null(low: int, high: int) -> BeforeValidator:
    return number_in(low, high, whole=True, nullable=True)


Finite = Annotated[float, number_in()]
Share = Annotated[float, number_in(0, 1)]
Positive = Annotated[float, number_in(0, above=True)]
NonNegative = Annotated[float, number_in(0)]
PositiveOrNull = Annotated[float | None, number_in(0, above=True, nullable=True)]


def matching(pattern: str, allowed: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"must be {allowed}")
        return text

    return AfterValidator(check)


def reason_for(error: ValidationError) -> str:
    """Return what pydantic says of the first bad value, worded as our own errors are."""
    return error.errors()[0]["msg"].removeprefix("Value error, ").replace("Input should", "must")
