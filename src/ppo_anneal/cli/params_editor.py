"""Edit a project's YAML files, keeping their comments and every key that `-S` must reach."""

import io
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from ruamel.yaml import YAML, CommentedMap, CommentedSeq

from ppo_anneal.config.params_file import preset_path, read_params
from ppo_anneal.config.params_models import PPOParams, split_by_trainer
from ppo_anneal.config.ppo import PPOConfig
from ppo_anneal.errors import InputError
from ppo_anneal.outputs.files import write_text


def _yaml() -> YAML:
    yaml = YAML()
    yaml.width, yaml.preserve_quotes = 1000, True
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.representer.add_representer(
        type(None), lambda dumper, _: dumper.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    return yaml


def load_document(path: Path) -> Any:
    read_params(path)  # names what is wrong with a file that is not valid
    return _yaml().load(path.read_text(encoding="utf-8-sig"))


def dump_document(document: Any) -> str:
    text = io.StringIO()
    _yaml().dump(document, text)
    return text.getvalue()


def with_preset(params: Path, name: str) -> Any:
    """Return the file's document with a preset's settings. Only tracking and compute stay."""
    settings, document = load_document(preset_path(name)), load_document(params)
    if split_by_trainer(read_params(params))[0] is not PPOConfig:
        raise InputError(f"{params} has a trainer of your own, and presets are for our PPO")
    document["seeds"] = settings.get("seeds", len(PPOParams().seeds))
    for section, defaults in PPOParams():
        if section not in ("seeds", "tracking", "compute"):
            _overwrite(document, section, defaults, settings.get(section, {}))
    return document


def update_document(document: Any, settings: Mapping[str, Any]) -> None:
    """Make the document hold exactly these settings. Every key that stays keeps its comment."""
    for key in [key for key in document if key not in settings]:
        del document[key]
    for place, (key, value) in enumerate(settings.items()):
        if isinstance(value, Mapping) and isinstance(document.get(key), dict):
            update_document(document[key], value)
        elif key not in document and place == 0 and isinstance(document, CommentedMap):
            document.insert(0, key, _styled(value))
        elif key not in document or not _same(document[key], value):
            document[key] = _styled(value)


def _same(written: Any, value: Any) -> bool:
    return written == value and (written is True) == (value is True)  # to Python, True == 1


def _styled(value: Any) -> Any:
    """Write a list on one line, so that a comment beside it stays there."""
    if isinstance(value, Mapping):
        return CommentedMap({key: _styled(inner) for key, inner in value.items()})
    if not isinstance(value, list):
        return value
    items = CommentedSeq(value)
    items.fa.set_flow_style()
    return items


def rewrite(params: Path, settings: Mapping[str, Any]) -> None:
    """Make the file hold exactly these settings, and keep its comments and line endings."""
    document = load_document(params) if params.exists() else CommentedMap()
    update_document(document, settings)
    text = dump_document(document)
    if YAML(typ="safe", pure=True).load(text) != settings:
        raise InputError(
            f"{params} is unchanged, since an alias (*name) there shares a value that must change"
            " in only one place: write that value out"
        )
    write_back(params, text)


def write_back(path: Path, text: str) -> None:
    """Replace a file of the user's. It keeps its line endings, and a link to it stays a link."""
    if path.exists() and b"\r\n" in path.read_bytes():
        text = text.replace("\n", "\r\n")
    write_text(path.resolve(), text)


def _overwrite(parent: Any, name: str, defaults: BaseModel, settings: Mapping[str, Any]) -> None:
    if not isinstance(parent.get(name), dict):  # missing, or every key is commented out
        parent[name] = {}
    section = parent[name]
    for key, default in defaults.model_dump(mode="json").items():
        if isinstance(inner := getattr(defaults, key), BaseModel):
            _overwrite(section, key, inner, settings.get(key, {}))
        elif section.get(key, default) != settings.get(key, default):
            section[key] = settings.get(key, default)


def apply_preset(params: Path, name: str, force: bool) -> None:
    text = dump_document(with_preset(params, name))
    if not force and text != params.read_text(encoding="utf-8-sig"):
        command = ["git", "status", "--porcelain", "--ignored", params.name]
        status = subprocess.run(command, cwd=params.parent, capture_output=True)
        if status.returncode != 0 or status.stdout:
            raise InputError(
                f"{params} has changes that git does not hold: commit them, or pass --force"
            )
    write_back(params, text)
