"""Digests of settings, files and our own code."""

import hashlib
import json
import platform
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

PACKAGE = Path(__file__).parents[1]
RESULT_CODE = ("config", "envs", "ppo")  # all that a learner runs
LIBRARIES = ("torch", "numba", "numpy", "gymnasium")


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:24]


def files_in(folder: Path) -> list[Path]:
    found = (path for path in folder.rglob("*") if path.is_file())
    return sorted(path for path in found if "__pycache__" not in path.parts and path.name[0] != ".")


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def path_digest(path: Path) -> str:
    """Of a file, or of all the files in a folder."""
    if path.is_file():
        return file_digest(path)
    return digest(
        [(file.relative_to(path).as_posix(), file_digest(file)) for file in files_in(path)]
    )


def code_digest(*packages: str) -> str:
    return digest([path_digest(PACKAGE / name) for name in packages])


@cache
def result_code_digest() -> str:
    return digest(code_digest(*RESULT_CODE), [version(name) for name in LIBRARIES])


def learner_key(phase: str, settings: Any, seed: int, parent: dict[str, bytes], origin: Any) -> str:
    """The one key. `origin` covers the backend, the device, and the user's code and data."""
    inherited = {name: hashlib.sha256(data).hexdigest() for name, data in parent.items()}
    return digest(
        phase, settings, seed, inherited, origin, result_code_digest(), platform.machine()
    )
