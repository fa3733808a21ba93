"""`ppo-anneal init`: a project with the shipped settings, a preset's, or an environment's."""

import importlib.util
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ppo_anneal.cli.commands.app import importable_id
from ppo_anneal.cli.params_editor import (
    dump_document,
    load_document,
    update_document,
    with_preset,
)
from ppo_anneal.cli.scaffold import PARAMS, TEMPLATE, USER_ENVS, require_room, write_project
from ppo_anneal.config.dotted import merge, nest
from ppo_anneal.config.overrides import apply_overrides
from ppo_anneal.config.parsing import valid_project
from ppo_anneal.errors import InputError, install_hint, refuse
from ppo_anneal.runner.digests import PACKAGE, files_in
from ppo_anneal.runner.input_names import path_of

SB3, SB3_SCRIPT = PACKAGE / "sb3_project", "src/train_sb3.py"
LARGE_PICTURE = 36  # pixels a side
FOR_PICTURES = {
    "network.encoder": "cnn",
    "network.shared": True,
    "ppo.epochs": 4,
    "ppo.minibatch_size": 256,
}
FOR_ONE_INSTANCE = {"env.max_instances": 1, "env.num_envs": 1}


def init(
    folder: Path, preset: str | None, env_id: str | None, trainer: str | None, overrides: list[str]
) -> None:
    if preset and env_id:
        raise InputError("--preset and --env each choose the settings: give one")
    require_room(folder)
    files: dict[str, bytes] = {}  # those that replace or join the template's
    if trainer:
        files = _for_stable_baselines(folder, trainer, preset, env_id)
        document = load_document(SB3 / "params.yaml")
        if env_id:
            document["hyperparams"]["env"] = env_id
    else:
        document = with_preset(PARAMS, preset) if preset else load_document(PARAMS)
    if env_id and not trainer:
        del document["ablation"]["studies"]["shared_trunk"]  # it shows a finding on CartPole
        files = _fit_to(env_id, document, overrides, folder)
    else:
        update_document(document, apply_overrides(_plain(document), overrides, print))
    valid_project(_plain(document))
    write_project(folder, files | {"params.yaml": dump_document(document).encode()})


def _for_stable_baselines(
    folder: Path, trainer: str, preset: str | None, env_id: str | None
) -> dict[str, bytes]:
    """Return the pipeline and the training script of a project for Stable-Baselines3."""
    if trainer.lower() != "sb3":
        raise InputError(f"--trainer {trainer}: choose sb3. For any other, see docs/trainers.md")
    if preset or ".py:" in (env_id or ""):
        raise InputError(
            f"--trainer sb3 takes no --preset and no file: make your environment in {SB3_SCRIPT}"
        )
    if importlib.util.find_spec("stable_baselines3") is None:
        raise InputError(f"--trainer sb3 needs Stable-Baselines3: {install_hint('sb3')}")
    if (folder / SB3_SCRIPT).exists():
        raise InputError(f"{folder} already has {SB3_SCRIPT}, and init overwrites nothing")
    pipeline = load_document(TEMPLATE / "dvc.yaml")
    del pipeline["plots"][1:]  # all but the return are columns of our own PPO
    return {
        "dvc.yaml": dump_document(pipeline).encode(),
        SB3_SCRIPT: (SB3 / Path(SB3_SCRIPT).name).read_bytes(),
    }


def _plain(document: Any) -> dict[str, Any]:
    return json.loads(json.dumps(document))


def _fit_to(env_id: str, document: Any, overrides: list[str], folder: Path) -> dict[str, bytes]:
    """Try the environment, and name it in the document. It returns the files that it needs."""
    from ppo_anneal.cli.check import auto_values
    from ppo_anneal.pipeline.open_project import open_project

    place = Path(env_id.rpartition(":")[0]).parent.absolute()
    env_id = importable_id(env_id)
    shipped = merge(_plain(document), {"env": {"id": env_id}})
    given = apply_overrides(shipped, overrides, print)
    with open_project(given, print) as opened:
        refuse(opened.problems)
        trainer: Any = opened.trainer
        config = opened.project.configured.config
        environment, reads = trainer.environment(config), trainer.inputs(config).context.reads
        for line in auto_values(given, opened):
            print(line)
        needed = _needed_by(environment.traits, trainer.interface(config))
    entry_point = getattr(environment.source, "entry_point", None)
    env_id, files = _copies(env_id, place, list(reads), entry_point, given["env"])
    for name in [name for name in files if (folder / name).exists()]:
        if (folder / name).read_bytes() != files.pop(name):
            raise InputError(f"{folder} already has {name}, and init overwrites nothing")
    if files:
        print(f"The environment's files are copied to {', '.join(files)}: edit them there.")
    for remark in environment.traits.remarks:
        print(f"warning: {env_id}: {remark}")
    settings = apply_overrides(merge(shipped, nest(needed)), overrides, lambda note: None)
    update_document(document, merge(settings, {"env": {"id": env_id}}))
    return files


def _needed_by(traits: Any, interface: Any) -> dict[str, Any]:
    """Return the settings that decide what a run costs, which `auto` leaves to the user."""
    needed: dict[str, Any] = {}
    pictures = [part.space.shape for part in interface.observations.parts if part.is_picture]
    if any(sorted(shape)[-2] >= LARGE_PICTURE for shape in pictures):
        print(f"It shows a picture, so params.yaml has {json.dumps(FOR_PICTURES)}.")
        needed |= FOR_PICTURES
    if traits.second_instance:
        print(f"Only one can exist at a time, so params.yaml has {json.dumps(FOR_ONE_INSTANCE)}.")
        needed |= FOR_ONE_INSTANCE
    return needed


def _copies(
    env_id: str, place: Path, reads: list[str], entry_point: object, env: Mapping[str, Any]
) -> tuple[str, dict[str, bytes]]:
    """Return the id to use in the project, and the nearby files that the environment has read.

    A module that stands alone goes into src/user_envs. Modules that name each other, or themselves,
    keep their names under src. Data that they find through `__file__` stays beside them, and
    other data keeps its place in the working folder.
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
    names_itself = isinstance(entry_point, str) and entry_point.startswith(f"{top}:")
    new_place = Path("src")
    if modules == [place / f"{top}.py"] and not (names_itself and top in modules[0].read_text()):
        env_id, new_place = f"user_envs.{env_id}", USER_ENVS
    looks_beside_itself = any(b"__file__" in path.read_bytes() for path in modules)
    files = {}
    for path in paths:
        in_settings = path.name in json.dumps(env, ensure_ascii=False)
        is_beside = looks_beside_itself and path.is_relative_to(place) and not in_settings
        if path in modules or is_beside:
            files[(new_place / path.relative_to(place)).as_posix()] = path.read_bytes()
        elif path.is_relative_to(here):
            files[path.relative_to(here).as_posix()] = path.read_bytes()
    return env_id, files
