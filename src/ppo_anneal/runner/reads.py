"""Record what a worker process really reads: files, folders, variables and installed packages.

The record is the whole process's, since a module keeps what it read for later runs. So a
process serves only runs that read the same things as they start.
"""

import os
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType
from typing import Any

from ppo_anneal.runner.digests import files_in
from ppo_anneal.runner.input_names import current_digest, is_installed, name_of_path
from ppo_anneal.runner.workers.activity import ACTIVITY

PATH_EVENTS = {
    "open": "file",
    "sqlite3.connect": "file",
    "ctypes.dlopen": "file",
    "os.listdir": "listing",
    "os.scandir": "listing",
}
# These open files only to look for packages, or to quote a line of source.
MACHINERY = ("importlib.metadata", "importlib_metadata", "zipimport", "linecache")
# Packages that carry our settings and calls, and shape no result.
PLUMBING = frozenset(
    [
        "annotated_types",
        "cloudpickle",
        "filelock",
        "platformdirs",
        "psutil",
        "pydantic",
        "pydantic_core",
        "ruamel",
        "threadpoolctl",
        "typing_extensions",
        "typing_inspection",
    ]
)
# A word in the settings may equal one of these by chance, and they change with every run.
OURS = ("data", "models", "runs", "src", "stages", "mlartifacts", "mlflow.db", "params.yaml")
OUR_DATA = ("pretrain", "train", "evaluate", "ablation", "controls", "report", "inputs")


class Recorder:
    """Until `start`, which only a worker calls, it records nothing."""

    def __init__(self) -> None:
        self.is_started = False
        self._digests: dict[str, str] = {}  # as they were when first read
        self._child_reads: dict[str, str] = {}
        self._paths: dict[str, Path] = {}
        self._written: set[Path] = set()
        self._ignored: list[Path] = []
        self._ignored_variables: set[str] = set()
        self._known_modules: set[str] = set()
        self._thread = threading.local()

    def start(self) -> None:
        self.is_started = True
        is_installed("")  # its first call reads variables, which must not lead back to it
        self._known_modules = {*sys.modules, *PLUMBING} - {"numpy"}
        sys.addaudithook(self._on_event)
        variables: Any = type(os.environ)
        lookup = variables.__getitem__

        def watched_lookup(environ: Any, name: Any) -> Any:
            self._on_variable(name, sys._getframe(1))
            return lookup(environ, name)

        variables.__getitem__ = watched_lookup

    def ignore(self, name: str) -> None:
        """Leave out a file, a folder, or `$NAME`."""
        if name.startswith("$"):
            self._ignored_variables.add(name[1:])
        elif _absolute(name) not in self._ignored:
            self._ignored.append(_absolute(name))

    def note(self, kind: str, path: Path) -> None:
        """Count it as read, unless it was."""
        if any(map(path.is_relative_to, self._ignored)):
            return
        with self.paused():
            name = name_of_path(kind, path)
            if name not in self._digests:
                self._digests[name], self._paths[name] = current_digest(name), path

    def set_child_reads(self, digests: Mapping[str, str]) -> None:
        """What a command has read for the latest run. The next one starts a new process."""
        self._child_reads = dict(digests)

    @contextmanager
    def paused(self) -> Iterator[None]:
        was_paused, self._thread.paused = getattr(self._thread, "paused", False), True
        try:
            yield
        finally:
            self._thread.paused = was_paused

    @contextmanager
    def importing_our_own(self) -> Iterator[None]:
        """For a backend, whose packages are in the key already."""
        before = set(sys.modules)
        with self.paused():
            yield
        self._known_modules |= set(sys.modules) - before

    @contextmanager
    def naming(self, settings: Any, folders_too: bool) -> Iterator[None]:
        """C code opens files unseen. So a path in `settings` counts as read, unless Python is seen
        to use it, or it is written meanwhile."""
        began = time.time() - 0.01  # a file's times come from a coarser clock
        yield
        if not self.is_started:
            return
        ours = [Path.cwd() / name for name in OURS]
        for text in _texts_in(settings):
            with suppress(OSError, ValueError), self.paused():
                path = _absolute(text)
                if path in ours or Path.cwd().is_relative_to(path) or is_installed(str(path)):
                    continue
                if path.parent == Path.cwd() / "data" and path.name in OUR_DATA:
                    continue
                if any(
                    used.is_relative_to(path) for used in (*self._paths.values(), *self._written)
                ):
                    continue
                files = [path] if path.is_file() else []
                if folders_too and path.is_dir():
                    files = files_in(path)
                if files and all(file.stat().st_mtime < began for file in files):
                    self.note("tree", path)

    def reads(self) -> dict[str, str]:
        """The digest of all that was read so far, by name. What the process writes is no input."""
        if not self.is_started:
            return {}
        with self.paused():
            self._note_packages()
        written = {*self._written, *(path.parent for path in self._written)} - {Path.cwd()}
        return {
            name: value
            for name, value in sorted((self._digests | self._child_reads).items())
            if self._paths.get(name) not in written
        }

    def _note_packages(self) -> None:
        for name in sys.modules.keys() - self._known_modules:
            self._known_modules.add(name)
            file = getattr(getattr(sys.modules[name], "__spec__", None), "origin", None) or ""
            if "." not in name and ("site-packages" in file or "dist-packages" in file):
                self._digests[f"package:{name}"] = current_digest(f"package:{name}")

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "import" and arguments[1] and not is_installed(arguments[1]):
            self.note("file", _absolute(arguments[1]))  # a compiled extension
        elif event in ("os.mkdir", "os.rename") and not getattr(self._thread, "paused", False):
            self._note_written(arguments[1] if event == "os.rename" else arguments[0])
        elif event in PATH_EVENTS and not getattr(self._thread, "paused", False):
            with suppress(OSError, ValueError):  # the call itself will say what is wrong
                self._on_path(event, arguments, sys._getframe(1))

    def _on_path(self, event: str, arguments: tuple[Any, ...], caller: FrameType) -> None:
        given = "." if arguments[0] is None else arguments[0]
        if isinstance(given, int):  # a file that is open already
            return
        if event == "sqlite3.connect":
            given = os.fsdecode(given).removeprefix("file:").partition("?")[0]
        path = _absolute(given)
        if is_installed(str(path)) or "__pycache__" in path.parts:
            return
        if event == "open" and arguments[2] & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL | os.O_APPEND):
            self._written.add(path)
        elif event in ("ctypes.dlopen", "sqlite3.connect") and not path.is_file():
            return  # a library of the system's, or a database in memory
        elif not _is_housekeeping(caller):
            self.note(PATH_EVENTS[event], path)

    def _note_written(self, given: Any) -> None:
        if not isinstance(given, int):
            self._written.add(_absolute(given))

    def _on_variable(self, name: Any, caller: FrameType | None) -> None:
        """Only those that the user's own code asks for. Within a step, the probe shows them."""
        if ACTIVITY.is_stepping or not isinstance(name, str) or name in self._ignored_variables:
            return
        while caller and caller.f_code.co_name in ("get", "getenv", "__contains__", "setdefault"):
            if caller.f_globals.get("__name__") not in ("os", "collections.abc"):
                break
            caller = caller.f_back
        if caller and _is_users(caller) and f"variable:{name}" not in self._digests:
            self._digests[f"variable:{name}"] = current_digest(f"variable:{name}")


RECORDER = Recorder()


def _absolute(path: Any) -> Path:
    """Links stay as they are, so that one which is pointed elsewhere counts as a change."""
    return Path(os.path.abspath(os.fsdecode(path)))  # noqa: PTH100


def _is_users(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    return not file.startswith("<frozen") and not is_installed(file)


def _is_housekeeping(frame: FrameType | None) -> bool:
    """Whether Python's own machinery is reading, or an installed package as it is imported."""
    if frame and frame.f_code.co_name == "_fill_cache":  # an import lists a folder
        return True
    while frame and not _is_users(frame):
        module = str(frame.f_globals.get("__name__"))
        if frame.f_code.co_name == "<module>" or module.startswith(MACHINERY):
            return True
        frame = frame.f_back
    return False


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from _texts_in(item)
    elif isinstance(value, str | Path):
        yield str(value)
