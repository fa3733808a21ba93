"""Turn a command's flags into its settings."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ppo_anneal.config.dotted import merge, nest
from ppo_anneal.config.overrides import apply_overrides
from ppo_anneal.config.params_file import preset_path, read_params
from ppo_anneal.pipeline.exits import warn
from ppo_anneal.runner.workers.user_envs import FOLDER as USER_ENVS


def settings_from(
    params: Path,
    overrides: Sequence[str] | None = None,
    flags: Mapping[str, str] | None = None,
    preset: str | None = None,
    base: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """Read params.yaml, or `base` or a preset in its place, and apply the flags and then -S.

    `flags` holds text by dotted key.
    """
    data, flags = read_params(params) if params.exists() else {}, dict(flags or {})
    if (base := read_params(preset_path(preset)) if preset else base) is not None:
        data = merge({key: data[key] for key in ("tracking", "compute") if key in data}, base)
    if "," in (seeds := flags.get("seeds", "")):
        flags["seeds"] = f"[{','.join(filter(str.strip, seeds.strip('[] ').split(',')))}]"
    if "env.id" in flags:  # an id may hold signs that the grammar of -S would refuse
        data = merge(data, nest({"env.id": flags.pop("env.id")}))
    assignments = [f"{key}={value}" for key, value in flags.items()]
    return apply_overrides(data, [*assignments, *(overrides or ())], warn)


def importable_id(env_id: str) -> str:
    """`folder/battery.py:Battery-v0` becomes `battery:Battery-v0`, and that module importable."""
    module, _, name = env_id.rpartition(":")
    if not module.endswith(".py") and "/" not in module:
        return env_id
    file = Path(module.removesuffix(".py")).absolute()
    if file.parent == USER_ENVS.absolute():
        return f"user_envs.{file.name}:{name}"
    sys.path.append(str(file.parent))
    return f"{file.name}:{name}"
