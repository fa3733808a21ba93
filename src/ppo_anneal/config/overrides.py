"""`-S key=value`, in the Hydra grammar that `dvc exp run -S` uses: reading it and writing it."""

import copy
import json
import re
import shlex
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ppo_anneal.config.dotted import FREE_MAPPINGS, flatten, merge
from ppo_anneal.config.params_file import MAX_DEPTH
from ppo_anneal.config.params_models import PPOParams
from ppo_anneal.config.project import Arm
from ppo_anneal.config.run_config import RunConfig
from ppo_anneal.errors import InputError, without_credentials

PLAIN_KEY = re.compile(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*", re.ASCII)  # any Hydra can read
RESERVED = ("null", "true", "false", "inf", "nan")


def apply_overrides(
    data: Mapping[str, Any], overrides: Iterable[str], say: Callable[[str], None]
) -> dict[str, Any]:
    """Return a copy of `data` with the overrides. Unlike in DVC, a new key needs no `+`."""
    result, interpolated = copy.deepcopy(dict(data)), []
    for text in overrides:
        if from_json := _parse_json(text):
            _assign(result, *from_json)
            continue
        key, value = _parse(text)
        if value == {} and key.rpartition(".")[2] in FREE_MAPPINGS and _holds(result, key):
            say(
                f"note: -S '{key}={{}}' empties {key} here, but `dvc exp run` would keep it:"
                f" there, use {key}=null"
            )
        _assign(result, key, value)
        if "${" in text:
            interpolated.append(key)
    for key in interpolated:  # last, so that they see every other override
        _interpolate(result, key)
    return result


def _parse_json(text: str) -> tuple[str, Any] | None:
    """Hydra's grammar has no quoted keys, and so no way to say `{"coût": "sum"}`. JSON does."""
    key, _, value = text.partition("=")
    if not re.fullmatch(r"\w+(\.\w+){0,2}", key) or not re.search(r'{\s*"', value):
        return None
    try:
        parsed = json.loads(value)
    except (ValueError, RecursionError):
        return None
    return key, parsed


def parse_value(text: str, shown: str) -> Any:
    """Read one value in the grammar of `-S`. An error names it as `shown`."""
    try:
        return _parse(f"value={text}")[1]
    except InputError:
        raise InputError(f"{shown} cannot be read: quote a value that has signs in it") from None


def _parse(text: str) -> tuple[str, Any]:
    from hydra.core.override_parser.overrides_parser import OverridesParser
    from hydra.errors import HydraException

    problem = f"-S {without_credentials(text)[:200]}: expected one key=value"
    try:
        override = OverridesParser.create().parse_override(text.removeprefix("params.yaml:"))
    except (HydraException, RecursionError):
        raise InputError(f"{problem}. Quote a value that has spaces, commas or brackets") from None
    if override.is_sweep_override() or override.is_delete():
        raise InputError(f"{problem}; sweeps and deletions are for `dvc exp run`")
    if override.key_or_group.count(".") > MAX_DEPTH:
        raise InputError(f"{problem}; this key is deeper than the limit of {MAX_DEPTH} levels")
    return override.key_or_group, override.value()


def _holds(data: Mapping[str, Any], key: str) -> bool:
    return any(known.startswith(f"{key}.") for known in flatten(data))


def _assign(data: dict[str, Any], key: str, value: Any) -> None:
    """Mappings are merged, and a number in the key picks an item of a list."""
    parts = key.split(".")
    parent: Any = data
    default: Any = PPOParams().model_dump(mode="json", exclude={"seeds"})
    for depth, part in enumerate(parts):
        place: Any = part
        if isinstance(parent, list):
            if not re.fullmatch(r"-?\d+", part) or not -len(parent) <= int(part) < len(parent):
                listed = ".".join(parts[:depth])
                raise InputError(f"-S {key}: {listed} is a list of {len(parent)}, counted from 0")
            place = int(part)
        current = parent[place] if isinstance(parent, list) else parent.get(place)
        default = default.get(part) if isinstance(default, dict) else None
        if depth == len(parts) - 1:
            parent[place] = merge({part: current}, {part: value})[part]
        else:
            if not isinstance(current, dict | list):
                current = default if isinstance(default, list) else {}
            parent[place] = parent = copy.copy(current)  # an alias must not change with it


def _interpolate(data: dict[str, Any], key: str) -> None:
    """Resolve `${ppo.gamma}`. What refers to no setting stays text."""
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    try:
        everything = OmegaConf.create(merge(PPOParams().model_dump(mode="json"), data))
        value = OmegaConf.select(everything, key)
        _assign(data, key, OmegaConf.to_object(value) if OmegaConf.is_config(value) else value)
    except OmegaConfBaseException:
        return


def settings_to_reach(config: RunConfig, *starts: RunConfig) -> dict[str, Any]:
    """Return the dotted settings that turn any of `starts` into `config`.

    A mapping whose keys the user chooses, such as `env.kwargs`, counts as one value.
    """

    def dotted(each: RunConfig) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for section, values in each.effective().items():
            for name, value in values.items():
                key, is_split = f"{section}.{name}", name == "weight_decay" or section == "schedule"
                found |= flatten({key: value}) if is_split else {key: value}
        return found

    others = [*map(dotted, starts)]
    # A start that lacks one of `hyperparams` lacks its schedule's keys too.
    unset = {
        k: v for k, v in dotted(config.without_schedules()).items() if k.startswith("schedule.")
    }
    return {
        key: value
        for key, value in dotted(config).items()
        if any(value != other.get(key, unset.get(key)) for other in others)
    }


def write_overrides(settings: Mapping[str, Any], onto_defaults: bool = False) -> list[str]:
    """Return the `-S` arguments of our own commands for dotted settings."""
    arguments = []
    for key, value in settings.items():
        if not PLAIN_KEY.fullmatch(key):  # a name of the user's, under `hyperparams`
            key, name = key.split(".", 1)
            arguments += ["-S", f"{key}={json.dumps({name: value}, ensure_ascii=False)}"]
            continue
        if isinstance(value, Mapping) and not onto_defaults:  # mappings are merged, so empty it
            arguments += ["-S", f"{key}=null"]
        text = _literal(value) if _has_plain_keys(value) else json.dumps(value, ensure_ascii=False)
        arguments += ["-S", f"{key}={text}"]
    return arguments


def _has_plain_keys(value: Any) -> bool:
    if isinstance(value, Mapping):
        names = map(str, value)
        are_plain = all(PLAIN_KEY.fullmatch(n) and n.lower() not in RESERVED for n in names)
        return are_plain and _has_plain_keys(list(value.values()))
    return not isinstance(value, list | tuple) or all(map(_has_plain_keys, value))


def train_command(arm: Arm, *options: str) -> str:
    """Return the command that trains this arm, whatever params.yaml holds and has run before."""
    counted = arm.seeds == tuple(range(len(arm.seeds)))
    settings = {
        "seeds": len(arm.seeds) if counted else arm.seeds,
        **settings_to_reach(arm.config, type(arm.config)()),
    }
    defaults = type(arm.config)().dotted()
    for key in arm.config.no_effect:  # they change no result, but say which runs may be reused
        if (value := arm.config.dotted()[key]) != defaults[key]:
            settings[key] = value
    return shlex.join(
        ["ppo-anneal", "train", "--defaults", *options, *write_overrides(settings, True)]
    )


def _literal(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{key}:{_literal(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(_literal, value)) + "]"
    if not isinstance(value, str):
        return "null" if value is None else str(value).lower()
    if re.fullmatch(r"[A-Za-z][\w./-]*", value, re.ASCII) and value.lower() not in RESERVED:
        return value
    # Backslashes are doubled only before a quote, the closing one included.
    escaped = re.sub(r'(\\+)(?="|$)', r"\1\1", value).replace('"', '\\"')
    return f'"{escaped}"'
