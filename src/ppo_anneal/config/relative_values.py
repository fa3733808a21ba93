"""Settings of a study that are stated as `{times: x}`, relative to those that they override."""

import math
import re
import sys
from collections.abc import Mapping
from typing import Any

from ppo_anneal.config.dotted import FREE_MAPPINGS
from ppo_anneal.config.run_config import AUTO, RunConfig

END = re.compile(r"_(final|floor|ceiling)$")  # these are multiples of the schedule's start


def is_relative(value: Any) -> bool:
    return isinstance(value, Mapping) and set(value) == {"times"}


def split_relative_ends(
    overrides: Mapping[str, Any], earlier: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The overrides less their relative ends, and those ends with any earlier that still stand."""
    schedule = overrides.get("schedule")
    if not isinstance(schedule, Mapping):
        return dict(overrides), dict(earlier)
    ends = {
        name: value
        for name, value in schedule.items()
        if END.search(str(name)) and is_relative(value)
    }
    rest = {name: value for name, value in schedule.items() if name not in ends}
    standing = {name: value for name, value in earlier.items() if name not in rest}
    return {**overrides, "schedule": rest}, standing | ends


def without_relative(overrides: Mapping[str, Any]) -> dict[str, Any]:
    rest = dict(overrides)
    for section, given in overrides.items():
        if isinstance(given, Mapping):
            rest[section] = {name: value for name, value in given.items() if not is_relative(value)}
    return rest


def resolve_relative(
    overrides: Mapping[str, Any], config: RunConfig, where: str, problems: list[str]
) -> dict[str, Any]:
    """The overrides, with a number for each `{times: x}`."""
    below = config.plain()
    resolved, starts = dict(overrides), dict(below[config.start_section])
    for section in sorted(below, key=lambda name: name == "schedule"):  # after the starts
        given = overrides.get(section)
        if not isinstance(given, Mapping):
            continue
        resolved[section] = {}
        for name, value in given.items():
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
    return resolved


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and not abs(value) > sys.float_info.max
