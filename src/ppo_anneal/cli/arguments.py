"""From a command's flags to its settings."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ppo_anneal.config.dotted import merge, nest
from ppo_anneal.config.overrides import apply_overrides
from ppo_anneal.config.params_file import preset_path, read_params
from ppo_anneal.config.parsing import ADAPTIVE, parse
from ppo_anneal.errors import InputError, did_you_mean
from ppo_anneal.pipeline.exits import warn

# What `search` tries where no range is given. The value clip's is relative to its value.
RANGES = {
    "policy_lr": (1e-5, 1e-2),
    "value_lr": (1e-5, 1e-1),
    "entropy_coef": (1e-4, 0.3),
    "clip_range": (0.02, 0.8),
    "value_coef": (1e-3, 2.0),
    "value_clip": (0.01, 100.0),
    "gamma": (0.8, 0.999),
    "gae_lambda": (0.5, 1.0),
    ADAPTIVE: (1e-3, 0.1),
}


def settings_from(
    params: Path,
    overrides: Sequence[str] | None = None,
    flags: Mapping[str, str] | None = None,
    preset: str | None = None,
    base: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """params.yaml if there is one, then `base` or a preset in its place, then flags, then -S.

    `flags` holds text by dotted key.
    """
    data, flags = read_params(params) if params.exists() else {}, dict(flags or {})
    if (base := read_params(preset_path(preset)) if preset else base) is not None:
        data = merge({key: data[key] for key in ("tracking", "compute") if key in data}, base)
    if "," in (seeds := flags.get("seeds", "")):
        flags["seeds"] = f"[{','.join(filter(str.strip, seeds.strip('[] ').split(',')))}]"
    data = merge(data, nest({"env.id": flags.pop("env.id")}) if "env.id" in flags else {})
    assignments = [f"{key}={value}" for key, value in flags.items()]
    return apply_overrides(data, [*assignments, *(overrides or ())], warn)


def search_ranges(words: Sequence[str], settings: Mapping[str, Any]) -> dict[str, Any]:
    """Each word is a setting, or `setting=low:high`."""
    ranges: dict[str, Any] = {}
    for word in words:
        name, _, ends = word.lower().removeprefix("ppo.").removeprefix("schedule.").partition("=")
        if name not in RANGES:
            raise InputError(f"{name!r} is no schedulable setting; {did_you_mean(name, RANGES)}")
        unit = (parse(settings)[0].params.ppo.value_clip or 10.0) if name == "value_clip" else 1
        given = ends.strip("[] ").replace(",", ":").split(":")
        ranges[name] = given if ends else [unit * end for end in RANGES[name]]
        if len(ranges[name]) != 2:
            raise InputError(f"{word}: give a range as {name}=low:high")
    return {"policy_lr": list(RANGES["policy_lr"])} | ranges if ADAPTIVE in ranges else ranges


def with_only_study(
    settings: Mapping[str, Any], name: str, study: Mapping[str, Any]
) -> dict[str, Any]:
    """The user's schedules become the study's base, so its arms start from all their settings."""
    data = dict(settings)
    base = merge({"schedule": data.get("schedule") or {}}, study.get("base", {}))
    return data | {
        "ablation": {**(data.get("ablation") or {}), "studies": {name: {**study, "base": base}}}
    }
