"""The project's `src/user_envs` package: import it, and send it to machines that lack it."""

import importlib.util
import io
import sys
import tempfile
import zipfile
from functools import lru_cache
from importlib.machinery import ModuleSpec
from pathlib import Path

from ppo_anneal.runner.digests import files_in
from ppo_anneal.runner.input_names import STAND_INS
from ppo_anneal.runner.reads import RECORDER
from ppo_anneal.runner.workers.user_imports import UserModuleLoader

NAME = "user_envs"
FOLDER = Path("src", NAME)


def extend_path() -> None:
    """Let a command or a call import the project's modules, in `src` and in its root."""
    for folder in (FOLDER.parent.absolute(), Path.cwd()):
        if folder.is_dir() and str(folder) not in sys.path:
            sys.path.append(str(folder))


def install(package: Path | bytes) -> None:
    """Make `user_envs` mean this folder or archive, whatever else was imported before."""
    if isinstance(package, Path):
        folder = package
    else:
        folder = Path(_unpack(package).name)
        STAND_INS[folder] = FOLDER
    if not folder.is_dir() or getattr(sys.modules.get(NAME), "__path__", None) == [str(folder)]:
        return
    for name in [name for name in sys.modules if name.partition(".")[0] == NAME]:
        del sys.modules[name]
    entry = folder / "__init__.py"
    loader = UserModuleLoader(NAME, str(entry)) if entry.exists() else None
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
def _unpack(packed: bytes) -> tempfile.TemporaryDirectory[str]:
    """The folder lasts as long as this cache holds it."""
    folder = tempfile.TemporaryDirectory(prefix="ppo-anneal-")
    with RECORDER.paused(), zipfile.ZipFile(io.BytesIO(packed)) as archive:
        archive.extractall(folder.name)
    return folder
