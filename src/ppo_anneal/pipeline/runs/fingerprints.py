"""Digests of settings and code. They key resume state and MLflow runs."""

import hashlib
import json
import sys
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from gymnasium.envs.registration import EnvSpec

from ppo_anneal.settings.run import Env

PACKAGE = Path(__file__).parents[2]
# The code that results depend on. dvc.yaml lists the same folders.
RESULT_CODE = ("settings", "envs", "networks", "learning", "pipeline/runs")


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:24]


def files_in(folder: Path) -> list[Path]:
    found = (path for path in folder.rglob("*") if path.is_file())
    return sorted(path for path in found if "__pycache__" not in path.parts and path.name[0] != ".")


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def folder_digest(folder: Path) -> str:
    return digest(
        [(path.relative_to(folder).as_posix(), file_digest(path)) for path in files_in(folder)]
    )


@cache
def package_digest() -> str:
    libraries = [version(name) for name in ("torch", "numpy", "gymnasium")]
    return digest([folder_digest(PACKAGE / folder) for folder in RESULT_CODE], libraries)


def environment_digest(settings: Env, spec: EnvSpec) -> str:
    """The modules that register, define and wrap the environment, wherever they live."""
    entry = spec.entry_point
    names = [settings.id, *(wrapper.name for wrapper in settings.wrappers)]
    names.append(entry if isinstance(entry, str) else f"{getattr(entry, '__module__', '')}:")
    files = [getattr(sys.modules.get(name.rpartition(":")[0]), "__file__", None) for name in names]
    return digest([file_digest(Path(file)) for file in files if file and Path(file).is_file()])
