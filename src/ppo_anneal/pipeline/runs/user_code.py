"""The project's `src/user_envs` package: import it, and send it to machines that lack it."""

import importlib.util
import io
import sys
import tempfile
import zipfile
from functools import lru_cache
from pathlib import Path

from ppo_anneal.pipeline.runs.fingerprints import files_in

NAME = "user_envs"


def folder_in(root: Path) -> Path:
    return root.resolve() / "src" / NAME


def install(folder: Path) -> None:
    """Make `user_envs` mean this folder, whatever else is on the path or was imported before."""
    entry = folder / "__init__.py"
    if not entry.exists() or getattr(sys.modules.get(NAME), "__file__", None) == str(entry):
        return
    for name in [name for name in sys.modules if name.partition(".")[0] == NAME]:
        del sys.modules[name]
    spec = importlib.util.spec_from_file_location(NAME, entry)
    assert spec and spec.loader
    sys.modules[NAME] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[NAME])


def pack(folder: Path) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path in files_in(folder):
            archive.writestr(
                zipfile.ZipInfo(path.relative_to(folder).as_posix()), path.read_bytes()
            )
    return buffer.getvalue()


@lru_cache(maxsize=8)
def unpack(packed: bytes) -> tempfile.TemporaryDirectory[str]:
    """The folder lasts as long as this cache holds it."""
    folder = tempfile.TemporaryDirectory(prefix="ppo-anneal-")
    with zipfile.ZipFile(io.BytesIO(packed)) as archive:
        archive.extractall(folder.name)
    return folder
