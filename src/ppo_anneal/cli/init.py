"""`ppo-anneal init`: a project with the shipped settings, a preset's, or an environment's."""

import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ppo_anneal.cli.params_editor import with_preset, with_settings
from ppo_anneal.cli.scaffold import TEMPLATE, USER_ENVS, init_project, require_room
from ppo_anneal.config.dotted import merge, nest
from ppo_anneal.config.parsing import parse
from ppo_anneal.errors import InputError
from ppo_anneal.runner.digests import files_in
from ppo_anneal.runner.modules import imports_in
from ppo_anneal.runner.named_files import named_files, texts_in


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

    env_id, files = _local_code(env_id)
    given = apply_overrides({"env": {"id": env_id}}, overrides, say)
    files |= _local_data(given, folder)
    if taken := [name for name in files if (folder / name).exists()]:
        raise InputError(f"{folder} already has {', '.join(taken)}, and init overwrites nothing")
    with tempfile.TemporaryDirectory(prefix="ppo-anneal-") as scratch:  # a failure leaves nothing
        listed = _local_data(given, Path(scratch))
        for name, content in (files | listed).items():
            Path(scratch, name).parent.mkdir(parents=True, exist_ok=True)
            Path(scratch, name).write_bytes(content)
        is_local = any(name.startswith("src/") for name in files)
        root = Path(scratch) if is_local else folder if (folder / "src").is_dir() else Path()
        environment, trace = suggestions.look_at(given, root)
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


def _local_code(env_id: str) -> tuple[str, dict[str, bytes]]:
    """The id to use in the project, and copies of the modules in this folder that it needs.

    A file that stands alone goes into src/user_envs. Files that name each other, or themselves,
    keep their names under src.
    """
    module, _, name = env_id.rpartition(":")
    module = module.removesuffix(".py")
    place, top = Path(module).parent, Path(module).name.partition(".")[0]
    waiting, sources, is_named = [top] * bool(module), list[Path](), False
    while waiting:
        path = place / waiting.pop()
        found = files_in(path) if (path / "__init__.py").exists() else [path.with_suffix(".py")]
        for file in (file for file in found if file.is_file()):
            is_named |= bool(sources)
            if file not in sources:
                sources.append(file)
                imported = imports_in(file, "") if file.suffix == ".py" else ()
                waiting += {each.partition(".")[0] for each in imported} - {""}
    if not sources:
        return env_id, {}
    if not is_named and sources[0].parent == place:
        return f"user_envs.{top}:{name}", {
            f"{USER_ENVS.as_posix()}/{top}.py": sources[0].read_bytes()
        }
    copies = {f"src/{file.relative_to(place).as_posix()}": file.read_bytes() for file in sources}
    return f"{Path(module).name}:{name}", copies


def _local_data(settings: dict[str, Any], folder: Path) -> dict[str, bytes]:
    """The files below this folder that the settings name by a relative path, and `folder` lacks."""
    env, here = parse(settings)[0].configured.config.env, Path().resolve()
    named = named_files(texts_in(settings), env.files, here)
    return {
        file.relative_to(here).as_posix(): file.read_bytes()
        for name, files in named.items()
        for file in files
        if not Path(name).is_absolute() and file.is_relative_to(here)
        if not (folder / file.relative_to(here)).exists()
    }
