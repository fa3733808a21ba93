"""The project's `src/user_envs` package: import it, and send it to machines that lack it."""

import io
import sys
import tempfile
import zipfile
from functools import cache
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

from ppo_anneal.runner.digests import files_in
from ppo_anneal.runner.input_names import STAND_INS
from ppo_anneal.runner.reads import RECORDER
from ppo_anneal.runner.workers.user_imports import UserModuleLoader
from ppo_anneal.runner.workspace import temporary_folder

NAME = "user_envs"
FOLDER = Path("src", NAME)


def extend_path() -> None:
    """Let a command or a call import the project's modules, in `src` and in its root."""
    for folder in (FOLDER.parent.absolute(), Path.cwd()):
        if folder.is_dir() and str(folder) not in sys.path:
            sys.path.append(str(folder))


def install(package: Path | bytes) -> None:
    """Make `user_envs` mean this folder or archive, whatever else was imported before.

    It is imported only by code that asks for it, so it is no input of other runs.
    """
    if isinstance(package, Path):
        folder = package
    else:
        folder = Path(_unpack(package).name)
        STAND_INS[folder] = FOLDER
    if FINDER not in sys.meta_path:
        sys.meta_path.insert(0, FINDER)
    FINDER.folder = folder
    if folder.is_dir() and getattr(sys.modules.get(NAME), "__path__", None) != [str(folder)]:
        for name in [name for name in sys.modules if name.partition(".")[0] == NAME]:
            del sys.modules[name]


class _Finder:
    folder = Path()

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name != NAME or not self.folder.is_dir():
            return None
        entry = self.folder / "__init__.py"
        loader = UserModuleLoader(NAME, str(entry)) if entry.exists() else None
        spec = ModuleSpec(NAME, loader, origin=str(entry))
        spec.submodule_search_locations, spec.has_location = [str(self.folder)], loader is not None
        return spec


FINDER = _Finder()


def pack(folder: Path) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path in files_in(folder):
            archive.writestr(
                zipfile.ZipInfo(path.relative_to(folder).as_posix()), path.read_bytes()
            )
    return buffer.getvalue()


@cache
def _unpack(packed: bytes) -> tempfile.TemporaryDirectory[str]:
    """Unpack the archive into a folder, which lasts as long as this cache holds it."""
    with RECORDER.paused(), zipfile.ZipFile(io.BytesIO(packed)) as archive:
        folder = temporary_folder()
        archive.extractall(folder.name)
    return folder
