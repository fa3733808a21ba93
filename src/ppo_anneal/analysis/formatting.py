"""Numbers as sentences and tables show them."""

import math
from typing import Any


def number(value: Any, sign: str = "") -> str:
    """Three digits, or all those before the point. A dash if it is undefined."""
    value = float(value)
    if not math.isfinite(value):
        return "–"
    text = f"{value:{sign},.0f}" if 99.5 <= abs(value) < 1e9 else f"{value:{sign}.3g}"
    return text.replace("-", "−") if value else "0"
