"""Nested settings: merging them, and going to and from dotted keys."""

from collections.abc import Callable, Mapping
from typing import Any

# An override of {} empties these, where it leaves any other mapping as it is.
FREE_MAPPINGS = ("kwargs", "curriculum", "entropy_weights", "metrics")


def merge(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in overrides.items():
        nested = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        emptied = key in FREE_MAPPINGS and not value
        merged[key] = merge(merged[key], value) if nested and not emptied else value
    return merged


def nest(dotted: Mapping[str, Any]) -> dict[str, Any]:
    """Turn `{"ppo.gamma": 0.9}` into `{"ppo": {"gamma": 0.9}}`."""
    nested: dict[str, Any] = {}
    for key, value in dotted.items():
        for part in reversed(key.split(".")):
            value = {part: value}
        nested = merge(nested, value)
    return nested


def flatten(
    nested: Mapping[str, Any], is_value: Callable[[Mapping[str, Any]], bool] = lambda inner: False
) -> dict[str, Any]:
    """Turn `{"ppo": {"gamma": 0.9}}` into `{"ppo.gamma": 0.9}`.

    A mapping stays whole if it is empty, or if `is_value` says so.
    """
    dotted: dict[str, Any] = {}
    for key, value in nested.items():
        if isinstance(value, Mapping) and value and not is_value(value):
            dotted |= {f"{key}.{name}": each for name, each in flatten(value, is_value).items()}
        else:
            dotted[str(key)] = value
    return dotted


def by_dotted_name(nested: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return every value at every depth, such as `agent` and `agent.lr`.

    A key that itself holds a dot has no such name, and is only reached through its mapping.
    """
    found = {}
    for key, value in nested.items():
        if "." not in key:
            found[prefix + key] = value
            if isinstance(value, Mapping):
                found |= by_dotted_name(value, f"{prefix}{key}.")
    return found


def has_key(nested: Any, key: str) -> bool:
    for part in key.split("."):
        if not isinstance(nested, Mapping) or part not in nested:
            return False
        nested = nested[part]
    return True


def value_at(nested: Any, key: str) -> Any:
    for part in key.split("."):
        nested = nested[part]
    return nested
