"""The project's `src/user_envs` package: import it, and send it to machines that lack it."""

import importlib.util
import io
import sys
import tempfile
import zipfile
from functools import lru_cache
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path

from ppo_anneal.runner.digests import files_in

NAME = "user_envs"


def folder_in(root: Path) -> Path:
    return root.resolve() / "src" / NAME


def install(folder: Path) -> None:
    """Make `user_envs` mean this folder, whatever else is on the path or was imported before."""
    if (
        folder.parent.name == "src"
        and folder.parent.is_dir()
        and str(folder.parent) not in sys.path
    ):
        sys.path.append(str(folder.parent))  # a stage sees the project's other modules too
    if not folder.is_dir() or getattr(sys.modules.get(NAME), "__path__", None) == [str(folder)]:
        return
    for name in [name for name in sys.modules if name.partition(".")[0] == NAME]:
        del sys.modules[name]
    entry = folder / "__init__.py"
    loader = SourceFileLoader(NAME, str(entry)) if entry.exists() else None
    spec = ModuleSpec(NAME, loader, origin=str(entry))
    spec.submodule_search_locations, spec.has_location = [str(folder)], loader is not None
    sys.modules[NAME] = importlib.util.module_from_spec(spec)
    if loader:
        loader.exec_module(sys.modules[NAME])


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
