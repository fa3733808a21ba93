"""`ppo-anneal init`: a project with the shipped settings, a preset's, or an environment's."""

import json
import tempfile
from collections.abc import Callable
from pathlib import Path

from ppo_anneal.commands.editing import with_preset, with_settings
from ppo_anneal.commands.scaffold import TEMPLATE, init_project, require_room
from ppo_anneal.settings.dotted import merge, nest
from ppo_anneal.settings.errors import InputError


def init(
    folder: Path,
    preset: str | None,
    env_id: str | None,
    overrides: list[str],
    say: Callable[[str], None],
) -> None:
    if preset and env_id:
        raise InputError("--preset and --env each choose the settings: give one")
    if overrides and not env_id:
        raise InputError("-S goes with --env here. Otherwise, edit params.yaml afterwards")
    require_room(folder)
    files = _files_for(env_id, overrides, folder, say) if env_id else {}
    if preset:
        files["params.yaml"] = with_preset(TEMPLATE / "params.yaml", preset).encode()
    init_project(folder, files, say)


def _files_for(
    env_id: str, overrides: list[str], folder: Path, say: Callable[[str], None]
) -> dict[str, bytes]:
    from ppo_anneal.commands import suggesting
    from ppo_anneal.settings.overrides import apply_overrides

    env_id, files = suggesting.local_module(env_id, folder)
    given = apply_overrides({"env": {"id": env_id}}, overrides, say)
    with tempfile.TemporaryDirectory(
        prefix="ppo-anneal-"
    ) as scratch:  # nothing is made if it fails
        for name, content in files.items():
            Path(scratch, name).parent.mkdir(parents=True)
            Path(scratch, name).write_bytes(content)
        root = Path(scratch) if files else folder if (folder / "src").is_dir() else Path()
        environment, trace = suggesting.look_at(given, root)
    choices, margin = suggesting.suggest(environment, trace)
    say(f"After {len(trace.done):,} random steps of {env_id}:")
    for key, value, why in (*choices, margin):
        say(f"  {key}: {json.dumps(value)}  ({why})")
    for name in files:
        say(f"The environment's file is copied to {name}: edit it there.")
    for remark in environment.traits.remarks:
        say(f"warning: {env_id}: {remark}")
    settings = merge(nest({key: value for key, value, _ in choices}), given)
    text = with_settings(TEMPLATE / "params.yaml", suggesting.with_study(settings, margin.value))
    return files | {"params.yaml": text.encode()}
