"""Write a preset into a params.yaml, keeping its comments and every key that `-S` must reach."""

import io
import subprocess
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from ruamel.yaml import YAML

from ppo_anneal.pipeline.runs.outputs import atomic
from ppo_anneal.settings.errors import InputError
from ppo_anneal.settings.files import preset_path, read_params
from ppo_anneal.settings.project import Params


def with_preset(params: Path, name: str) -> str:
    """Settings that the preset leaves out return to their defaults. Tracking and compute stay."""
    read_params(params)  # names what is wrong with a file that is not valid
    yaml = YAML()
    yaml.width = 100
    yaml.representer.add_representer(
        type(None), lambda own, _: own.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    document = yaml.load(params.read_text(encoding="utf-8-sig"))
    preset = yaml.load(preset_path(name).read_text(encoding="utf-8"))
    document["seeds"] = preset.get("seeds", len(Params().seeds))
    for section, defaults in Params():
        if section not in ("seeds", "tracking", "compute"):
            _overwrite(document, section, defaults, preset.get(section, {}))
    text = io.StringIO()
    yaml.dump(document, text)
    return text.getvalue()


def _overwrite(parent: Any, name: str, defaults: BaseModel, preset: dict[str, Any]) -> None:
    if not isinstance(parent.get(name), dict):  # missing, or every key is commented out
        parent[name] = {}
    section = parent[name]
    for key, default in defaults.model_dump(mode="json").items():
        if isinstance(inner := getattr(defaults, key), BaseModel):
            _overwrite(section, key, inner, preset.get(key, {}))
        elif section.get(key, default) != preset.get(key, default):
            section[key] = preset.get(key, default)


def apply_preset(params: Path, name: str, force: bool) -> None:
    text = with_preset(params, name)
    status = subprocess.run(
        ["git", "status", "--porcelain", "--ignored", params.name],
        cwd=params.parent,
        capture_output=True,
    )
    unsaved = status.returncode != 0 or bool(status.stdout)
    if unsaved and not force and text != params.read_text(encoding="utf-8-sig"):
        raise InputError(
            f"{params} has changes that git does not hold: commit them, or pass --force"
        )
    with atomic(params) as file:
        file.write(text)
