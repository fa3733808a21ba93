"""Work out what a run depends on, from the notes that `watcher/sitecustomize.py` takes.

A file that the run has made is no input, but one that it read first and rewrote later is. If it
starts a process that takes no notes, the whole project counts. An input that a worker has read in
two versions is `EDITED` from then on, since a module may have kept either for later runs.
"""

import json
import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from ppo_anneal.outputs.layout import OUTPUTS
from ppo_anneal.runner import project_files
from ppo_anneal.runner.digests import files_in
from ppo_anneal.runner.input_names import (
    EDITED,
    MISSING,
    PROJECT,
    current_digest,
    is_installed,
    listing_digest,
    name_of_path,
    package_names,
    text_digest,
    variable_digest,
)
from ppo_anneal.runner.watcher.sitecustomize import VARIABLE, Watcher, changed_at, files_of_project
from ppo_anneal.runner.workers.activity import ACTIVITY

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
# Variables that we, DVC or a shell set, so that a run finds other values than its job has.
SET_FOR_RUNS = re.compile(
    r"PPO_ANNEAL_.*|DVC_.*|CUDA_VISIBLE_DEVICES|.*_(NUM|MAXIMUM)_THREADS|MALLOC_.*"
    r"|PYTHON(PATH|HASHSEED|UNBUFFERED)|PYGAME_HIDE_SUPPORT_PROMPT|(OLD)?PWD|SHLVL|_"
)
SYSTEM_PROGRAMS = ("/usr/bin/", "/bin/")
CLOCK_SECONDS = 0.01  # a file's times come from a coarser clock than `time.time`


class Record:
    """The inputs of a process and of all that it starts."""

    def __init__(self, notes: Path) -> None:
        self._root, self._notes, self._position = Path.cwd(), notes, 0
        self.watcher = Watcher(str(notes), str(project_files.journal()), str(self._root))
        self.began = time.time() - CLOCK_SECONDS
        self.known_packages = set(PLUMBING)  # which need not be recorded
        self._environment = dict(os.environ)  # what the run sets itself is no input
        self._digests: dict[str, str] = {}  # as they were when read
        self._read: dict[Path, str] = {}  # the names of the files among those
        self._listings: dict[Path, list[str]] = {}  # as they were first read
        self._came_or_went: dict[Path, set[str]] = {}  # the names in which later listings differed
        self._made: set[Path] = set()  # or replaced whole
        self._changed: set[Path] = set()
        self._ignored: set[Path] = set()
        self._ignored_variables: set[str] = set()
        # Some variables count only if the user's code or settings name them.
        self._words: set[str] = set()
        self._quoted_words: set[str] = set()
        self._library_variables: set[str] = set()
        self._reads_all_variables = False
        self._processes: list[list[str]] = []  # the commands of those that take no notes
        self._project_before: set[Path] | None = None  # its files as the first of those started

    def ignore_listed(self, listed: Sequence[str]) -> None:
        """Leave out whatever the user's `files` has after a `!`."""
        for name in listed:
            if name.startswith("!"):
                self.ignore(name[1:])

    def ignore(self, name: str) -> None:
        """Leave out a file, a folder, or `$NAME`."""
        if name.startswith("$"):
            self._ignored_variables.add(name[1:])
        else:
            self._ignored.add(_absolute(name))

    def begin_run(self) -> None:
        self._take_notes()  # an earlier run may have failed, and left them unread
        self.began = time.time() - CLOCK_SECONDS

    def add_named(self, texts: Sequence[str], folders_too: bool) -> None:
        """C code opens files unseen. So a path among these settings counts as read, unless Python
        was seen to use it, or it was written meanwhile."""
        self._take_notes()
        self._words.update(re.findall(r"\w+", " ".join(texts)))
        for text in texts:
            with suppress(OSError, ValueError):
                path = _absolute(text)
                files = [path] if path.is_file() else []
                if folders_too and path.is_dir() and not self._may_be_chance(path):
                    files = files_in(path)
                if not files or self._is_ignored(path) or path == self._root / "params.yaml":
                    continue
                used = (*self._read, *self._listings, *self._made, *self._changed)
                is_seen = any(each.is_relative_to(path) for each in used)
                name = self._name("tree", path)
                if name in self._digests or (not is_seen and all(map(self._is_old_file, files))):
                    self._add(name, current_digest(name))

    def _may_be_chance(self, folder: Path) -> bool:
        """Say whether it is a folder of ours, which a word in the settings may equal by chance."""
        ours = [*OUTPUTS, "data", "models", "runs", "src", "stages", "mlartifacts"]
        return self._root.is_relative_to(folder) or folder in [self._root / name for name in ours]

    def reads(self) -> dict[str, str]:
        """Return the digest of each input so far, by its name in `input_names`."""
        self._take_notes()
        reads, variables = dict(self._digests), self._library_variables & self._words
        if self._reads_all_variables:
            variables |= {
                word for word in self._quoted_words if word.isupper() or word in self._environment
            }
        for folder, names in self._listings.items():
            is_scratch = folder in self._made and not folder.is_relative_to(self._root)
            if not is_scratch and folder != Path(tempfile.gettempdir()):
                is_edited = project_files.users_names(folder, self._came_or_went.get(folder, ()))
                digest = EDITED if is_edited else listing_digest(folder, names)
                reads[self._name("listing", folder)] = digest
        if self._project_before is not None:
            files, named_variables = self._unseen(self._project_before)
            reads |= {PROJECT: MISSING, **dict(map(self._unseen_read, files))}
            variables |= named_variables
        return dict(sorted((reads | self._variable_reads(variables)).items()))

    def _take_notes(self) -> None:
        with suppress(FileNotFoundError), self._notes.open("rb") as file:
            file.seek(self._position)
            while (line := file.readline()).endswith(b"\n"):
                self._position += len(line)
                self._take(*json.loads(line))

    def _take(self, kind: str, text: str, detail: Any) -> None:
        if kind == "variable":
            self._digests |= self._variable_reads([text])
        elif kind == "library variable":
            self._library_variables.add(text)
        elif kind == "all variables":
            self._reads_all_variables = True
        elif kind == "process":
            self._processes.append(json.loads(text))
        elif kind == "project":
            if self._project_before is None:
                self._project_before = set(map(Path, detail))
        elif kind == "package":
            if Path(text).name not in self.known_packages:
                names = set(package_names(Path(text))) - self._digests.keys()
                self._digests |= {name: current_digest(name) for name in names}
        elif not self._is_ignored(Path(text)):
            self._take_path(kind, Path(text), detail)

    def _take_path(self, kind: str, path: Path, detail: Any) -> None:
        if kind == "listing":
            first = self._listings.setdefault(path, detail)
            if path not in self._made:
                self._came_or_went.setdefault(path, set()).update(set(first) ^ set(detail))
        elif kind == "changed":
            self._changed.add(path)
        elif kind != "file":
            self._made.add(path)
            if kind == "made" and path in self._read:  # it was looked for, and found missing
                del self._digests[self._read.pop(path)]
        elif path in self._read or path not in self._made:
            self._take_file(path, detail)

    def _take_file(self, path: Path, found: Mapping[str, Any] | None) -> None:
        """Record a read. `found` describes the file as it was then, since it may have changed."""
        is_fresh = found and found["changed"] >= self.began and path.suffix != ".py"
        # A Python that has just written it may be another run's, so that it still is an input.
        if is_fresh and path not in self._read and path not in project_files.written().by_python:
            self._made.add(path)  # by C code, as in torch.save, or by an unwatched process
            self._tell_other_runs("replaced unseen", path)
            return
        name = self._read[path] = self._name("file", path)
        if not found:
            self._add(name, MISSING)
        elif "text" in found:
            self._add(name, text_digest(path.suffix, found["text"].encode("latin-1")))
            self._words.update(re.findall(r"\w+", found["text"]))
            self._quoted_words.update(re.findall(r"""["']([A-Za-z_]\w*)["']""", found["text"]))
        elif "hash" in found:
            self._add(name, found["hash"][:24])
        else:
            is_same = path.is_file() and changed_at(path) == found["changed"]
            self._add(name, current_digest(name) if is_same else EDITED)

    def _add(self, name: str, digest: str) -> None:
        if self._digests.setdefault(name, digest) != digest:
            self._digests[name] = EDITED

    def _unseen(self, before: set[Path]) -> tuple[list[Path], set[str]]:
        """Return the files and variables that the unwatched processes may have read."""
        present = project_files.possible_inputs(map(Path, files_of_project(str(self._root))))
        old_folders = {folder for path in before for folder in path.parents} | {self._root}
        for path in set(present) - before:
            if new := [each for each in path.parents if each not in old_folders][-1:]:
                self._tell_other_runs("made folder", new[0])
            elif path.suffix not in (".py", ".sh"):
                self._tell_other_runs("made unseen", path)
        scripts = [str(path) for path in present if path.suffix == ".sh"]
        words = [word for command in self._processes for word in command]
        named, variables = project_files.named_by_shell([*words, *scripts])
        named |= {_absolute(shutil.which(command[0]) or ".") for command in self._processes}
        files = [path for path in named - set(present) if self._is_old_file(path)]
        files = [path for path in files if not str(path).startswith(SYSTEM_PROGRAMS)]
        files = project_files.possible_inputs([*present, *files])
        return [path for path in files if not self._is_left_out(path)], variables

    def _unseen_read(self, path: Path) -> tuple[str, str]:
        name = self._name("unseen", path)
        if self._is_old_file(path):
            return name, current_digest(name)
        return name, self._digests.get(self._read.get(path, ""), EDITED)

    def _is_old_file(self, path: Path) -> bool:
        return path.is_file() and changed_at(path) < self.began

    def _variable_reads(self, names: Iterable[str]) -> dict[str, str]:
        return {
            f"variable:{name}": variable_digest(self._environment.get(name))
            for name in names
            if name not in self._ignored_variables and not SET_FOR_RUNS.fullmatch(name)
        }

    def _tell_other_runs(self, kind: str, path: Path) -> None:
        with suppress(OSError):  # a project that cannot be written to has nothing to tell
            self.watcher.note_written(kind, str(path))

    def _is_ignored(self, path: Path) -> bool:
        return is_installed(str(path)) or self._is_left_out(path)

    def _is_left_out(self, path: Path) -> bool:
        return not self._ignored.isdisjoint((path, *path.parents))

    def _name(self, kind: str, path: Path) -> str:
        return name_of_path(kind, path)


class CommandRecord(Record):
    """The inputs of one run of a command, which must be started with `variables`."""

    def __init__(self, notes: Path, arguments: Sequence[str], listed: Sequence[str]) -> None:
        super().__init__(notes)
        self.ignore_listed(listed)
        self._arguments, self.variables = arguments, self.watcher.variables()
        self.watcher.note_process(arguments, self.variables)

    def reads_outside(self, own: Iterable[Path]) -> dict[str, str]:
        """Return what the ended command has read, apart from its `own` folder and logs."""
        for path in own:
            self.ignore(str(path))
        values = [word.partition("=")[2] for word in self._arguments]
        self.add_named([*self._arguments[1:], *values], folders_too=False)
        return self.reads()

    def _name(self, kind: str, path: Path) -> str:
        """Name a file by its path, since the command does not share our import path."""
        name = name_of_path(kind, path)
        return f"{kind}:{path}" if name.startswith("imported:") else name


class Recorder:
    """The record of this process. Until `start`, which only a worker calls, there is none.

    It covers the whole process, since a module keeps what it read for later runs. So a process
    serves only runs that read the same things as they start.
    """

    def __init__(self) -> None:
        self.record: Record | None = None
        self.child_reads: dict[str, str] = {}  # those of the command of the latest run, if any

    def start(self, notes: Path) -> None:
        self.record = record = Record(notes)
        record.known_packages |= sys.modules.keys() - {"numpy"}
        if numpy := sys.modules.get("numpy"):
            record.watcher.note("package", numpy.__path__[0])
        os.environ.update(record.watcher.variables())
        record.watcher.skips_variables = lambda: ACTIVITY.is_stepping  # the probe shows those
        record.watcher.start()

    def ignore(self, name: str) -> None:
        if self.record:
            self.record.ignore(name)

    def paused(self) -> AbstractContextManager[None]:
        return self.record.watcher.paused() if self.record else nullcontext()

    @contextmanager
    def importing_our_own(self) -> Iterator[None]:
        """Pause for work of ours, whose packages are in the key, and for what it starts."""
        if not self.record:
            yield
            return
        before = set(sys.modules)
        with self.paused():
            watching = os.environ.pop(VARIABLE, "")  # an empty one starts no watcher
            try:
                yield
            finally:
                os.environ[VARIABLE] = watching
        self.record.known_packages |= sys.modules.keys() - before

    @contextmanager
    def naming(self, settings: Any, folders_too: bool) -> Iterator[None]:
        """Wrap a call of the user's code that is given these settings. See `Record.add_named`."""
        if self.record:
            with self.paused():
                self.record.begin_run()
        yield
        if self.record:
            with self.paused():
                self.record.add_named(list(_texts_in(settings)), folders_too)

    def reads(self) -> dict[str, str]:
        if not self.record:
            return {}
        with self.paused():
            return self.record.reads() | self.child_reads


RECORDER = Recorder()


def _absolute(path: str) -> Path:
    """Make it absolute without following links, so that one pointed elsewhere is a change."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from _texts_in(item)
    elif isinstance(value, str | Path):
        yield str(value)
