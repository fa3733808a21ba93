"""Note what a command's Python processes read and write. Python imports this as it starts.

That Python may be another, from 3.8 on, without ppo-anneal. So this uses the standard library only,
and `../reads.py` makes sense of its notes. Each is a line of JSON, written at once, since a
process may end without warning.
"""

from __future__ import annotations

import json
import os
import sys
import threading
from importlib import import_module
from importlib.machinery import SourceFileLoader
from types import CodeType, FrameType
from typing import Any

PATH_EVENTS = {
    "open": "file",
    "sqlite3.connect": "file",
    "ctypes.dlopen": "file",
    "os.listdir": "listing",
    "os.scandir": "listing",
}
# These look at source files and folders only to import them, or to quote a line.
MACHINERY = ("importlib", "_frozen_importlib", "zipimport", "pkgutil", "linecache", "tokenize")
WRITING = os.O_WRONLY | os.O_TRUNC | os.O_EXCL | os.O_APPEND
HERE = os.path.dirname(os.path.abspath(__file__))


class Watcher:
    def __init__(self, notes_file: str) -> None:
        self._notes_file = notes_file
        self._noted: set[tuple[str, str]] = set()
        self._thread = threading.local()
        folders = [os.path.dirname(os.__file__), os.path.dirname(os.path.dirname(HERE))]
        if os.path.dirname(sys.executable) != os.getcwd():
            folders.append(os.path.dirname(sys.executable))
        self._not_the_users = tuple(each + os.sep for each in (*folders, "/proc", "/sys", "/dev"))

    def start(self) -> None:
        self.note("python", sys.executable)
        variables: Any = type(os.environ)
        lookup, get_code = variables.__getitem__, SourceFileLoader.get_code

        def watched_lookup(environ: Any, name: Any) -> Any:
            self._on_variable(name, sys._getframe(1))
            return lookup(environ, name)

        def watched_get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
            """Python trusts bytecode of the same size and second, as an edit from 1 to 5 can be."""
            self._on_module(loader.path)
            if self._is_installed(loader.path):
                return get_code(loader, name)
            return loader.source_to_code(loader.get_data(loader.path), loader.path)

        variables.__getitem__ = watched_lookup
        SourceFileLoader.get_code = watched_get_code  # type: ignore[method-assign, assignment]
        sys.addaudithook(self._on_event)

    def note(self, kind: str, name: str) -> None:
        """A file's note has its size and time, by which a later edit shows."""
        if (kind, name) in self._noted:
            return
        self._noted.add((kind, name))
        self._thread.is_noting = True
        try:
            state = None
            if kind == "file" and os.path.isfile(name):
                state = [os.stat(name).st_size, os.stat(name).st_mtime_ns]
            with open(self._notes_file, "a", encoding="utf-8") as notes:
                notes.write(json.dumps([kind, name, state]) + "\n")
        except OSError:  # a helper process that outlives the run
            pass
        finally:
            self._thread.is_noting = False

    def _is_installed(self, path: str) -> bool:
        if "site-packages" in path or "dist-packages" in path:
            return True
        return (path + os.sep).startswith(self._not_the_users)

    def _on_module(self, file: str) -> None:
        path = os.path.abspath(file)
        before, packages, inside = path.rpartition("-packages" + os.sep)
        if before.endswith(("site", "dist")):
            self.note("package", before + packages + inside.split(os.sep)[0].partition(".")[0])
        elif not self._is_installed(path):
            self.note("file", path)

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in PATH_EVENTS and not getattr(self._thread, "is_noting", False):
            try:
                self._on_path(event, arguments, sys._getframe().f_back)
            except (OSError, TypeError, ValueError):  # the call itself will say what is wrong
                return
        elif event == "cpython.run_file":
            self._on_module(arguments[0])
        elif event == "import" and arguments[1]:  # a compiled extension
            self._on_module(arguments[1])
        elif event in ("os.mkdir", "os.rename"):
            made = arguments[1] if event == "os.rename" else arguments[0]
            if not isinstance(made, int):
                self.note("written", os.path.abspath(os.fsdecode(made)))

    def _on_path(self, event: str, arguments: tuple[Any, ...], caller: FrameType | None) -> None:
        given = "." if arguments[0] is None else arguments[0]
        if isinstance(given, int):  # a file that is open already
            return
        given = os.fsdecode(given)
        if event == "sqlite3.connect" and given.startswith("file:"):
            given = given[len("file:") :].partition("?")[0]
        path = os.path.abspath(given)
        if self._is_installed(path) or "__pycache__" in path:
            return
        if event == "open" and arguments[2] & WRITING:
            self.note("written", path)
        elif event in ("ctypes.dlopen", "sqlite3.connect") and not os.path.isfile(path):
            return  # a library of the system's, or a database in memory
        elif not self._is_housekeeping(caller):
            self.note(PATH_EVENTS[event], path)

    def _on_variable(self, name: Any, caller: FrameType | None) -> None:
        """Only those that the user's own code asks for."""
        while caller and caller.f_code.co_name in ("get", "getenv", "__contains__", "setdefault"):
            if caller.f_globals.get("__name__") not in ("os", "collections.abc"):
                break
            caller = caller.f_back
        if isinstance(name, str) and caller and self._is_users(caller):
            self.note("variable", name)

    def _is_users(self, frame: FrameType) -> bool:
        file = frame.f_code.co_filename
        return not file.startswith("<frozen") and not self._is_installed(file)

    def _is_housekeeping(self, frame: FrameType | None) -> bool:
        """Whether Python's own machinery is reading, or an installed package as it is imported."""
        if frame is None or str(frame.f_globals.get("__name__")).startswith(MACHINERY):
            return True
        while frame and not self._is_users(frame):
            is_script = frame.f_globals.get("__name__") == "__main__"
            if frame.f_code.co_name == "<module>":
                return not is_script
            frame = frame.f_back
        return False


def _give_way() -> None:
    """To the sitecustomize that Python would have imported, if there is one."""
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != HERE]
    ours = sys.modules.pop("sitecustomize")
    try:
        import_module("sitecustomize")
    except ModuleNotFoundError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)


if __name__ == "sitecustomize":
    if "PPO_ANNEAL_READS" in os.environ and hasattr(sys, "addaudithook"):
        Watcher(os.environ["PPO_ANNEAL_READS"]).start()
    _give_way()
