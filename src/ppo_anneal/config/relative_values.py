"""Settings of a study that are stated as `{times: x}`, relative to those that they override."""

import math
import re
import sys
from collections.abc import Mapping
from typing import Any

from ppo_anneal.config.dotted import FREE_MAPPINGS, nest
from ppo_anneal.config.run_config import AUTO, RunConfig

NESTED_SECTIONS = ("hyperparams", "schedule")
END = re.compile(r"_(final|floor|ceiling)$")  # these are multiples of the schedule's start


def is_relative(value: Any) -> bool:
    return isinstance(value, Mapping) and set(value) == {"times"}


def _settings_in(section: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return a section's settings by name. Another trainer's nested ones get dotted names."""
    found: dict[str, Any] = {}
    for name, value in given.items():
        is_group = section in NESTED_SECTIONS and isinstance(value, Mapping) and value
        if is_group and not is_relative(value) and all(map(_is_plain_name, value)):
            found |= {f"{name}.{key}": each for key, each in _settings_in(section, value).items()}
        else:
            found[name] = value
    return found


def _as_section(section: str, settings: dict[str, Any]) -> dict[str, Any]:
    """Undo `_settings_in`."""
    if section in NESTED_SECTIONS:
        return nest({str(name): value for name, value in settings.items()})
    return settings


def _is_plain_name(name: Any) -> bool:
    return isinstance(name, str) and "." not in name


def split_relative_ends(
    overrides: Mapping[str, Any], earlier: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the overrides less their relative ends, and those with any earlier that stand."""
    if not isinstance(overrides.get("schedule"), Mapping):
        return dict(overrides), dict(earlier)
    rest = _settings_in("schedule", overrides["schedule"])
    ends = {name: value for name, value in rest.items() if END.search(str(name))}
    ends = {name: rest.pop(name) for name, value in ends.items() if is_relative(value)}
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
