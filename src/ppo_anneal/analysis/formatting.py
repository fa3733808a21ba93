"""Numbers as sentences and tables show them."""

import json
import math
from collections.abc import Iterable, Mapping
from decimal import ROUND_CEILING, Context
from typing import Any

MOST_LISTED = 4


def number(value: Any, sign: str = "") -> str:
    """Three digits, or all those before the point. A dash if it is undefined."""
    value = float(value)
    if not math.isfinite(value):
        return "–"
    text = f"{value:{sign},.0f}" if 99.5 <= abs(value) < 1e9 else f"{value:{sign}.3g}"
    return text.replace("-", "−") if value else "0"


def told_apart(first: float, second: float) -> tuple[str, str]:
    """Write two numbers as `number` does, or with up to six digits if they then look the same."""
    if number(first) != number(second):
        return number(first), number(second)
    for digits in (4, 5, 6):
        one, other = (f"{value:,.{digits}g}".replace("-", "−") for value in (first, second))
        if one != other and "e" not in one:
            return one, other
    return number(first), number(second)


def short(value: float) -> str:
    """One decimal, or three digits if that is more."""
    text = f"{value:.1f}" if abs(value) >= 10 else f"{value:.3g}"
    return f"{text}.0" if text.lstrip("-").isdigit() else text


def counted(count: int, noun: str) -> str:
    """Such as "1 run" and "2 runs"."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def listed(items: Iterable[Any]) -> str:
    """Such as "a, b and c", or "a, b, c and 47 more"."""
    names = list(map(str, items))
    if len(names) > MOST_LISTED:
        names[MOST_LISTED - 1 :] = [f"{len(names) - MOST_LISTED + 1} more"]
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last


def chance(value: float) -> str:
    """Write a chance as a percentage. An estimate is never given as certain."""
    if value > 0.99:
        return "over 99%"
    return "under 1%" if value < 0.01 else f"{value:.0%}"


def in_units(value: float, as_share: bool, sign: str = "") -> str:
    """Write a difference in a score. Over all tasks, that is a share of each task's range."""
    return f"{number(100 * value, sign)}%" if as_share else number(value, sign)


def rounded_up(value: float) -> float:
    """Round up to three digits, so that "at most" stays true."""
    return float(Context(3, ROUND_CEILING).create_decimal(f"{value:.12g}"))


def confidence(alpha: float) -> str:
    return f"{100 * (1 - alpha):g}%"


def sentences(*parts: str | None) -> str:
    """Join those that are not empty into a paragraph."""
    return " ".join(part for part in parts if part)


def assignments(settings: Mapping[str, Any], digits: int = 6) -> list[str]:
    """Write each setting as `key = value`."""

    def text(value: Any) -> str:
        if isinstance(value, float):
            return f"{value:.{digits}g}"
        return json.dumps(value, ensure_ascii=False)

    return [f"{key} = {text(value)}" for key, value in settings.items()]
