"""Note what a Python process reads, writes and starts. `../reads.py` makes sense of the notes.

A worker starts this watcher itself, and every Python below it imports this file as it starts. That
Python may be another, from 3.8 on, without ppo-anneal, so only the standard library is used here.
Each note is a line of JSON, written at once, since a process may end without warning.
"""

# ruff: noqa: PTH100, PTH103, PTH109, PTH112, PTH113, PTH116, PTH118, PTH119, PTH120, PTH123
# ruff: noqa: PTH110, PTH202, PTH206, PTH208
from __future__ import annotations

import hashlib
import json
import os
import re
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module
from importlib.machinery import SourceFileLoader
from types import CodeType, FrameType
from typing import Any, Callable  # noqa: UP035

VARIABLE = "PPO_ANNEAL_READS"  # holds the arguments of `Watcher`
HERE = os.path.dirname(os.path.abspath(__file__))
# The note of a small file holds its hash, or with one of these endings its text.
SMALL_BYTES, TEXT_ENDINGS = 200_000, (".py", ".sh", ".json", ".yaml", ".yml", ".toml")
MOST_VERSIONS = 100  # that are noted of one file or folder, which a simulator may write each step
# These modules look at files and start programs only to find code, or to describe the machine.
MACHINERY = re.compile(r"(importlib.metadata|zipimport|linecache|platform|ctypes\.util|uuid)(\.|$)")
HARMLESS_PROGRAMS = re.compile(r"git|uname|lscpu|nvidia-smi|fc-list|ffmpeg.*|wandb-core")
# Library functions that only pass on a question of their caller's.
VARIABLE_HELPERS = ("get", "getenv", "__contains__", "setdefault", "copy", "__iter__")
STAT_HELPERS = ("stat", "getmtime", "getsize")

_NOT_THE_USERS = [os.path.dirname(os.__file__), os.path.dirname(os.path.dirname(HERE))]
if os.path.dirname(sys.executable) != os.getcwd():
    _NOT_THE_USERS.append(os.path.dirname(sys.executable))
_PREFIXES = tuple(folder + os.sep for folder in (*_NOT_THE_USERS, "/proc", "/sys", "/dev"))


def is_installed(path: str) -> bool:
    """Say whether a path is part of Python, of a package, of ppo-anneal or of the system."""
    if "site-packages" in path or "dist-packages" in path:
        return True
    return (path + os.sep).startswith(_PREFIXES) and not path.startswith("/dev/shm/")


class Watcher:
    def __init__(self, notes: str, journal: str, root: str) -> None:
        """`root` is the project. Its `journal` tells all its runs and jobs what any has written."""
        self._notes, self._journal, self._root = notes, journal, root
        self._noted: set[tuple[str, str]] = set()
        self._changed_at: dict[tuple[str, str], float | None] = {}  # as each was last read
        self._versions: dict[tuple[str, str], set[int]] = {}  # hashes of what each has held
        self._has_listed_project = False
        self._thread = threading.local()
        self.skips_variables: Callable[[], bool] = lambda: False

    def variables(self) -> dict[str, str]:
        """Return the environment variables under which another Python adds to these notes."""
        path = [HERE, *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
        arguments = json.dumps([self._notes, self._journal, self._root])
        return {VARIABLE: arguments, "PYTHONPATH": os.pathsep.join(dict.fromkeys(path))}

    def start(self) -> None:
        """Python has no audit event for variables, `stat` or a module's source, so wrap those."""
        variables: Any = type(os.environ)
        lookup, iterate, stat = variables.__getitem__, variables.__iter__, os.stat
        get_code = SourceFileLoader.get_code

        def watched_lookup(environ: Any, name: Any) -> Any:
            if not self.skips_variables():
                self._on_event("variable", (name,))
            return lookup(environ, name)

        def watched_iterate(environ: Any) -> Any:
            self._on_event("all variables", ())
            return iterate(environ)

        class WatchedStat:  # a function would become a method of the pathlib of Python 3.10
            def __call__(_, path: Any, **options: Any) -> os.stat_result:
                self._on_event("stat", (path,))
                return stat(path, **options)

        def watched_get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
            """Python trusts bytecode of the same size and second, as an edit from 1 to 5 can be."""
            self._on_event("import", (name, loader.path))
            if is_installed(loader.path):
                return get_code(loader, name)
            return loader.source_to_code(loader.get_data(loader.path), loader.path)

        variables.__getitem__, variables.__iter__ = watched_lookup, watched_iterate
        SourceFileLoader.get_code = watched_get_code  # type: ignore[method-assign, assignment]
        os.stat = WatchedStat()
        for functions in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
            if stat in functions:
                functions.add(os.stat)
        sys.addaudithook(self._on_event)

    @contextmanager
    def paused(self) -> Iterator[None]:
        was_paused, self._thread.paused = getattr(self._thread, "paused", False), True
        try:
            yield
        finally:
            self._thread.paused = was_paused

    def note(self, kind: str, name: str, describe: Callable[[str], Any] | None = None) -> None:
        if (kind, name) not in self._noted:
            _append(self._notes, [kind, name, describe and describe(name)])
            self._noted.add((kind, name))

    def _note_read(self, kind: str, path: str, describe: Callable[[str], Any]) -> None:
        """Note each version of a file or a listing that is read. A later run may find another."""
        versions = self._versions.setdefault((kind, path), set())
        changed = changed_at(path) if os.path.exists(path) else None
        if versions and (changed == self._changed_at[kind, path] or len(versions) > MOST_VERSIONS):
            return
        self._changed_at[kind, path] = changed
        content = found = describe(path)
        if kind == "file" and found:
            content = found.get("text", found.get("hash", changed))
        if (version := hash(repr(content))) not in versions:
            versions.add(version)
            _append(self._notes, [kind, path, found])

    def note_written(self, kind: str, path: str) -> None:
        """`kind` is "made" for what is new, and otherwise says how it was changed."""
        if (kind, path) in self._noted:
            return
        self.note(kind, path)
        if path.startswith(self._root + os.sep):
            path = path[len(self._root) + 1 :]  # as a copy of the project would name it
        elif path.startswith(os.environ.get("TMPDIR", "/tmp")):
            return
        os.makedirs(os.path.dirname(self._journal), exist_ok=True)
        _append(self._journal, [kind, path])

    def note_process(self, words: Sequence[str], variables: Mapping[str, str]) -> None:
        """Note a process that is about to start, unless it will take notes itself."""
        if _is_watched(words, variables) or HARMLESS_PROGRAMS.fullmatch(os.path.basename(words[0])):
            return
        if not self._has_listed_project:
            self._has_listed_project = True
            self.note("project", self._root, files_of_project)
        self.note("process", json.dumps(words))

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        handle = HANDLERS.get(event)
        if handle and not getattr(self._thread, "paused", False):
            caller = sys._getframe().f_back
            if caller and caller.f_globals is globals():  # one of the wrappers in `start`
                caller = caller.f_back
            # The call itself will say what is wrong, and a helper process may outlive the notes.
            with self.paused(), suppress(OSError, TypeError, ValueError):
                handle(self, caller, *arguments)

    def _on_import(self, caller: FrameType, name: str, file: str | None, *_: Any) -> None:
        if not file:
            return
        path = os.path.abspath(file)
        before, packages, inside = path.rpartition("-packages" + os.sep)
        if before.endswith(("site", "dist")):
            self.note("package", before + packages + inside.split(os.sep)[0].partition(".")[0])
        elif not is_installed(path):
            self._note_read("file", path, describe_file)

    def _on_open(self, caller: FrameType, given: Any, mode: Any, flags: int) -> None:
        path = _users_path(given)
        if not path or os.path.isdir(path):
            return
        is_replaced = flags & (os.O_TRUNC | os.O_EXCL)
        if not is_replaced and not flags & os.O_WRONLY:
            self._on_read(caller, path)
        if flags & (os.O_WRONLY | os.O_RDWR):
            self._on_write(path, "replaced" if is_replaced else "changed")

    def _on_read(self, caller: FrameType, path: str) -> None:
        if not _is_housekeeping(caller):
            self._note_read("file", path, describe_file)

    def _on_write(self, given: Any, how: str) -> None:
        path = _users_path(given)
        if path and not os.path.lexists(path):
            self.note_written("made", path)
        elif path and not os.path.isdir(path):
            self.note_written(how, path)

    def _on_file_by_name(self, caller: FrameType, given: Any) -> None:
        """It may be none: a library of the system's, say, or a database in memory."""
        path = _users_path(given)
        if path and os.path.isfile(path):
            self._on_read(caller, path)

    def _on_database(self, caller: FrameType, given: Any) -> None:
        self._on_file_by_name(caller, re.sub(r"^file:|\?.*", "", os.fsdecode(given)))

    def _on_stat(self, caller: FrameType, given: Any) -> None:
        """A script that asks for a file's time may rebuild a cache from it."""
        if _asking_user(caller, STAT_HELPERS):
            self._on_file_by_name(caller, given)

    def _on_listing(self, caller: FrameType, given: Any) -> None:
        path = _users_path("." if given is None else given)
        if path and not _is_housekeeping(caller):
            self._note_read("listing", path, _names_in)

    def _on_variable(self, caller: FrameType, name: Any) -> None:
        if not isinstance(name, str) or caller.f_code.co_name in ("copy", "__iter__"):
            return
        if not _asking_user(caller, VARIABLE_HELPERS):
            self.note("library variable", name)
        elif ("all variables", _place(caller)) not in self._noted:  # as `dict(os.environ)` asks
            self.note("variable", name)

    def _on_all_variables(self, caller: FrameType) -> None:
        if user := _asking_user(caller, VARIABLE_HELPERS):
            self.note("all variables", _place(user))

    def _on_process(self, caller: FrameType, words: Any, variables: Any = None) -> None:
        if not _is_housekeeping(caller):
            words = [words] if isinstance(words, (str, bytes)) else words
            variables = os.environ if variables is None else variables
            self.note_process([os.fsdecode(word) for word in words], variables)


# Each is called with the watcher, the frame that caused the event, and the event's arguments.
HANDLERS: dict[str, Callable[..., None]] = {
    "import": Watcher._on_import,
    "cpython.run_file": lambda self, caller, file: self._on_import(caller, "__main__", file),
    "open": Watcher._on_open,
    "ctypes.dlopen": Watcher._on_file_by_name,
    "sqlite3.connect": Watcher._on_database,
    "stat": Watcher._on_stat,
    "os.listdir": Watcher._on_listing,
    "os.scandir": Watcher._on_listing,
    "os.mkdir": lambda self, caller, path, *_: self._on_write(path, "changed"),
    "os.rename": lambda self, caller, old, new, *_: self._on_write(new, "replaced"),
    "variable": Watcher._on_variable,
    "all variables": Watcher._on_all_variables,
    "subprocess.Popen": lambda self, caller, _, words, __, env: self._on_process(
        caller, words, env
    ),
    "os.posix_spawn": lambda self, caller, _, words, env: self._on_process(caller, words, env),
    "os.exec": lambda self, caller, _, words, env: self._on_process(caller, words, env),
    "os.system": lambda self, caller, line: self._on_process(caller, ["sh", "-c", line]),
}


def describe_file(path: str) -> dict[str, Any] | None:
    """Return what tells a file as it is now from any later version, or None if it is missing."""
    if not os.path.isfile(path):
        return None
    description: dict[str, Any] = {"changed": changed_at(path)}
    if os.path.getsize(path) < SMALL_BYTES:
        with open(path, "rb") as file:
            content = file.read()
        if path.endswith(TEXT_ENDINGS):
            description["text"] = content.decode("latin-1")  # which keeps every byte
        else:
            description["hash"] = hashlib.sha256(content).hexdigest()
    return description


def _names_in(folder: str) -> list[str]:
    return os.listdir(folder) if os.path.isdir(folder) else []


def changed_at(path: str | os.PathLike[str]) -> float:
    """A copy can be given an old mtime, but no old ctime. On Windows, that is when it was made."""
    status = os.stat(path)
    return status.st_mtime if os.name == "nt" else status.st_ctime


def files_of_project(root: str) -> list[str]:
    """List the files that git would track. Outside git, list all that are not hidden."""
    import subprocess

    names, seen = ["."], set()
    with suppress(OSError):
        command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
        if listed := subprocess.run(command, cwd=root, capture_output=True).stdout:
            names = os.fsdecode(listed).split("\0")[:-1]
    paths = [os.path.normpath(os.path.join(root, name)) for name in names]
    for top in list(filter(os.path.isdir, paths)):  # git names only the top of a submodule
        for parent, folders, files in os.walk(top, followlinks=True):
            if "pyvenv.cfg" in files or "conda-meta" in folders or os.path.realpath(parent) in seen:
                folders[:] = files[:] = []
            seen.add(os.path.realpath(parent))
            folders[:] = [name for name in folders if not name.startswith(".")]
            paths += [os.path.join(parent, name) for name in files if not name.startswith(".")]
    return [path for path in paths if _users_path(path) and os.path.isfile(path)]


def _is_watched(words: Sequence[str], variables: Mapping[str, str]) -> bool:
    """Say whether that command is a Python which will import this file."""
    import shutil

    if not variables.get(VARIABLE) or HERE not in variables.get("PYTHONPATH", ""):
        return False
    if os.path.basename(words[0]) == "env":
        words = [word for word in words[1:] if not re.match(r"(?!PYTHONPATH)\w+=", word)] or ["env"]
    if re.fullmatch(r"python[\d.]*(\.exe)?", os.path.basename(words[0])):
        return not any(re.fullmatch(r"-[a-zA-Z]*[EIS][a-zA-Z]*", word) for word in words[1:4])
    with suppress(OSError), open(shutil.which(words[0]) or "", "rb") as program:
        return bool(re.fullmatch(rb"#!.*python[\d.]*\s*", program.readline(500)))
    return False


def _append(file: str, note: list[Any]) -> None:
    with open(file, "ab", buffering=0) as notes:  # one write, so that processes cannot mix lines
        notes.write(json.dumps(note).encode() + b"\n")


def _users_path(given: Any) -> str | None:
    """Links stay as they are, so that one which is pointed elsewhere counts as a change."""
    if isinstance(given, int):  # a file that is open already
        return None
    path = os.path.abspath(os.fsdecode(given))
    return None if is_installed(path) or "__pycache__" in path else path


def _place(frame: FrameType) -> str:
    return f"{frame.f_code.co_filename}:{frame.f_code.co_firstlineno}:{frame.f_lasti}"


def _is_users(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    return not file.startswith("<frozen") and not is_installed(file)


def _asking_user(frame: FrameType | None, helpers: Sequence[str]) -> FrameType | None:
    """Return the frame of the user's code, if only those helpers lie between it and the event."""
    while frame and frame.f_code.co_name in helpers and not _is_users(frame):
        frame = frame.f_back
    return frame if frame and _is_users(frame) else None


def _is_housekeeping(frame: FrameType | None) -> bool:
    """Say whether Python's own machinery is at work, or an installed package as it is imported."""
    if frame is None or frame.f_code.co_name == "_fill_cache":  # an import lists a folder
        return True
    while frame and not _is_users(frame):
        module = str(frame.f_globals.get("__name__"))
        if MACHINERY.match(module) or (frame.f_code.co_name == "<module>" and module != "__main__"):
            return True
        frame = frame.f_back
    return False


def _give_way() -> None:
    """Import the sitecustomize that Python would have imported, if there is one."""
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
    if os.environ.get(VARIABLE) and hasattr(sys, "addaudithook"):
        Watcher(*json.loads(os.environ[VARIABLE])).start()
    _give_way()
