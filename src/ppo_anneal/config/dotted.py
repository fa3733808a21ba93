"""Nested settings: merging them, and going to and from dotted keys."""

from collections.abc import Mapping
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


def flatten(nested: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Turn `{"ppo": {"gamma": 0.9}}` into `{"ppo.gamma": 0.9}`. An empty mapping is a value."""
    dotted: dict[str, Any] = {}
    for key, value in nested.items():
        if isinstance(value, Mapping) and value:
            dotted |= flatten(value, f"{prefix}{key}.")
        else:
            dotted[f"{prefix}{key}"] = value
    return dotted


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
