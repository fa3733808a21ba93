"""Settings of a study that are stated as `{times: x}`, relative to those that they override."""

import math
import re
import sys
from collections.abc import Mapping
from typing import Any

from ppo_anneal.config.dotted import FREE_MAPPINGS, flatten, nest
from ppo_anneal.config.run_config import AUTO, RunConfig

NESTED_SECTIONS = ("hyperparams", "schedule")
END = re.compile(r"_(final|floor|ceiling)$")  # these are multiples of the schedule's start


def is_relative(value: Any) -> bool:
    return isinstance(value, Mapping) and set(value) == {"times"}


def _settings_in(section: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return a section's settings by name. Another trainer's nested ones get dotted names."""
    return flatten(given, _is_one_setting) if section in NESTED_SECTIONS else dict(given)


def _as_section(section: str, settings: dict[str, Any]) -> dict[str, Any]:
    """Undo `_settings_in`."""
    return nest(settings) if section in NESTED_SECTIONS else settings


def _is_one_setting(mapping: Mapping[Any, Any]) -> bool:
    """A mapping is no group of settings if its keys could not be parts of dotted names."""
    return is_relative(mapping) or any(not isinstance(key, str) or "." in key for key in mapping)


def split_relative_ends(
    overrides: Mapping[str, Any], earlier: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Take the schedules' relative ends out of the overrides, and return both.

    The ends include those of the `earlier` layers that these overrides do not replace.
    """
    if not isinstance(overrides.get("schedule"), Mapping):
        return dict(overrides), dict(earlier)
    rest = _settings_in("schedule", overrides["schedule"])
    ends = {
        name: rest.pop(name) for name in list(rest) if END.search(name) and is_relative(rest[name])
    }
    before = _settings_in("schedule", earlier)
    standing = {name: value for name, value in before.items() if name not in rest}
    overrides = {**overrides, "schedule": _as_section("schedule", rest)}
    return overrides, _as_section("schedule", standing | ends)


def without_relative(overrides: Mapping[str, Any]) -> dict[str, Any]:
    rest = dict(overrides)
    for section, given in overrides.items():
        if isinstance(given, Mapping):
            settings = _settings_in(section, given).items()
            absolute = {name: value for name, value in settings if not is_relative(value)}
            rest[section] = _as_section(section, absolute)
    return rest


def resolve_relative(
    overrides: Mapping[str, Any], config: RunConfig, where: str, problems: list[str]
) -> dict[str, Any]:
    """Return the overrides, with a number for each `{times: x}`."""
    below = {name: _settings_in(name, section) for name, section in config.plain().items()}
    resolved, starts = dict(overrides), dict(below[config.start_section])
    for section in sorted(below, key=lambda name: name == "schedule"):  # after the starts
        given = overrides.get(section)
        if not isinstance(given, Mapping):
            continue
        resolved[section] = {}
        for name, value in _settings_in(section, given).items():
            if is_relative(value) and name in below[section] and name not in FREE_MAPPINGS:
                before = below[section][name]
                start = before
                if section == "schedule" and END.search(name):
                    start = starts[END.sub("", name)]
                if start == AUTO and _is_number(value["times"]):  # until the trainer resolves it
                    continue
                if not all(map(_is_number, (start, value["times"]))):
                    problems.append(
                        f"{where}.{section}.{name} = {value}: needs a number, and a number to"
                        f" multiply where it finds {'null' if start is None else start}"
                    )
                    continue
                value = float(f"{start * float(value['times']):.12g}")
                if isinstance(before, int) and math.isfinite(value):
                    value = round(value)
            resolved[section][name] = value
        if section == config.start_section:
            starts |= resolved[section]
        resolved[section] = _as_section(section, resolved[section])
    return resolved


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and not abs(value) > sys.float_info.max
