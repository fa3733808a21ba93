"""Edit a project's YAML files, keeping their comments and every key that `-S` must reach."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from ruamel.yaml import YAML

from ppo_anneal.config.params_file import preset_path, read_params
from ppo_anneal.config.params_models import PPOParams, split_by_trainer
from ppo_anneal.config.ppo import PPOConfig
from ppo_anneal.errors import InputError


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
    return parse_document(path.read_text(encoding="utf-8-sig"))


def parse_document(text: str) -> Any:
    return _yaml().load(text)


def dump_document(document: Any) -> str:
    text = io.StringIO()
    _yaml().dump(document, text)
    return text.getvalue()


def with_settings(params: Path, settings: Mapping[str, Any]) -> str:
    """What `settings` leaves out returns to its default. Tracking and compute stay."""
    document = load_document(params)
    if split_by_trainer(read_params(params))[0] is not PPOConfig:
        raise InputError(f"{params} has a trainer of your own, and presets are for our PPO")
    document["seeds"] = settings.get("seeds", len(PPOParams().seeds))
    for section, defaults in PPOParams():
        if section not in ("seeds", "tracking", "compute"):
            _overwrite(document, section, defaults, settings.get(section, {}))
    return dump_document(document)


def update_document(document: Any, settings: Mapping[str, Any]) -> None:
    """Make it hold exactly these settings. What does not change keeps its comments."""
    for key in [key for key in document if key not in settings]:
        del document[key]
    for key, value in settings.items():
        if isinstance(value, Mapping) and isinstance(document.get(key), dict):
            update_document(document[key], value)
        elif key not in document or document[key] != value:
            document[key] = value


def with_preset(params: Path, name: str) -> str:
    return with_settings(params, load_document(preset_path(name)))


def _overwrite(parent: Any, name: str, defaults: BaseModel, settings: Mapping[str, Any]) -> None:
    if not isinstance(parent.get(name), dict):  # missing, or every key is commented out
        parent[name] = {}
    section = parent[name]
    for key, default in defaults.model_dump(mode="json").items():
        if isinstance(inner := getattr(defaults, key), BaseModel):
            _overwrite(section, key, inner, settings.get(key, {}))
        elif section.get(key, default) != settings.get(key, default):
            section[key] = settings.get(key, default)
