"""`ppo-anneal init`: a project with the shipped settings, a preset's, or an environment's."""

import json
import sys
from collections.abc import Callable
from pathlib import Path

from ppo_anneal.cli.params_editor import with_preset, with_settings
from ppo_anneal.cli.scaffold import TEMPLATE, USER_ENVS, init_project, require_room
from ppo_anneal.config.dotted import merge, nest
from ppo_anneal.errors import InputError
from ppo_anneal.runner.digests import files_in
from ppo_anneal.runner.input_names import path_of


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
    from ppo_anneal.cli import suggestions
    from ppo_anneal.config.overrides import apply_overrides

    module, _, name = env_id.rpartition(":")
    module = module.removesuffix(".py")
    place = Path(module).parent.absolute()
    if place == USER_ENVS.absolute():
        env_id = f"user_envs.{Path(module).name}:{name}"
    elif module:
        env_id = f"{Path(module).name}:{name}"
        sys.path.append(str(place))
    given = apply_overrides({"env": {"id": env_id}}, overrides, say)
    environment, trace, reads = suggestions.look_at(given)
    env_id, files = _copies(env_id, place, reads, getattr(environment.source, "entry_point", None))
    given["env"]["id"] = env_id
    for name in [name for name in files if (folder / name).exists()]:
        if (folder / name).read_bytes() != files.pop(name):
            raise InputError(f"{folder} already has {name}, and init overwrites nothing")
    choices, margin = suggestions.suggest(environment, trace)
    say(f"After {len(trace.done):,} random steps of {env_id}:")
    for key, value, why in (*choices, margin):
        say(f"  {key}: {json.dumps(value)}  ({why})")
    if files:
        say(f"The environment's files are copied to {', '.join(files)}: edit them there.")
    for remark in environment.traits.remarks:
        say(f"warning: {env_id}: {remark}")
    settings = merge(nest({key: value for key, value, _ in choices}), given)
    text = with_settings(TEMPLATE / "params.yaml", suggestions.with_study(settings, margin.value))
    return files | {"params.yaml": text.encode()}


def _copies(
    env_id: str, place: Path, reads: list[str], entry_point: object
) -> tuple[str, dict[str, bytes]]:
    """The id to use in the project, and the files near here that the environment has read.

    A module that stands alone goes into src/user_envs. Modules that name each other, or themselves,
    keep their names under src. Data keeps its place.
    """
    here, top, paths = Path.cwd(), env_id.partition(":")[0], list[Path]()
    for name in reads:
        path = path_of(name).absolute()
        if name.startswith(("file:", "imported:", "tree:")):
            paths += files_in(path) if path.is_dir() else [path]
    paths = [path for path in paths if path.is_file()]
    modules = [
        path
        for path in paths
        if path.suffix == ".py"
        and path.is_relative_to(place)
        and not path.is_relative_to(here / "src")
    ]
    files = {
        path.relative_to(here).as_posix(): path.read_bytes()
        for path in paths
        if path not in modules and path.is_relative_to(here)
    }
    names_itself = isinstance(entry_point, str) and entry_point.startswith(f"{top}:")
    if modules == [place / f"{top}.py"] and not (names_itself and top in modules[0].read_text()):
        return f"user_envs.{env_id}", files | {
            f"{USER_ENVS.as_posix()}/{top}.py": modules[0].read_bytes()
        }
    return env_id, files | {
        f"src/{path.relative_to(place).as_posix()}": path.read_bytes() for path in modules
    }
