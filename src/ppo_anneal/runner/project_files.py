"""Tell the user's files from those that we and the runs write, which are no inputs."""

import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from ppo_anneal.outputs.layout import OUTPUTS, REPORT
from ppo_anneal.runner.workspace import STATE, home_folder

# What we, DVC and MLflow keep in a project's root. The settings count by their values instead.
OURS = re.compile(
    r"runs|mlartifacts|mlflow\.db.*|dvc[._].*|\.dvc.*|\.git.*|\.ppo-anneal|params\.yaml"
)
# These change while a study goes on, and a program is not taken to read them unless it is seen to.
NOTES_AND_LOGS = (".md", ".rst", ".ipynb", ".log", ".out", ".err")


class Written(NamedTuple):
    """What the runs of this project have written, by absolute path."""

    made: set[Path]  # the files and folders that were not there before
    files: set[Path]  # those, and all that they have changed
    by_python: set[Path]  # those of them that a watcher saw being written
    folders: set[Path]  # those that unwatched processes have made, with whatever comes into them


def journal() -> Path:
    """Return the file to which every run adds what it writes, as it goes."""
    return (home_folder() / STATE / "written").absolute()


def written() -> Written:
    try:
        return _read_journal(journal(), journal().stat().st_size, Path.cwd())
    except OSError:
        return Written(set(), set(), set(), set())


@lru_cache(maxsize=1)
def _read_journal(file: Path, size: int, root: Path) -> Written:
    found = Written(set(), set(), set(), set())
    for line in set(file.read_bytes().splitlines()):
        with suppress(ValueError):  # a full disk may have cut a line
            kind, name = json.loads(line)
            found.files.add(root / name)
            if kind.startswith("made"):
                found.made.add(root / name)
            if kind in ("made", "replaced", "changed"):
                found.by_python.add(root / name)
            if kind == "made folder":
                found.folders.add(root / name)
    return found


def possible_inputs(paths: Iterable[Path]) -> list[Path]:
    """Return those of these absolute paths that a program which we cannot watch may depend on."""
    root, by_runs, has_outputs = Path.cwd(), written(), lru_cache(None)(_has_outputs)
    # What a script that calls us sends to workers counts by its code, and the rest is settings.
    caller = Path(getattr(sys.modules["__main__"], "__file__", None) or "").absolute()

    def is_possible(path: Path) -> bool:
        if path in by_runs.files or not by_runs.folders.isdisjoint(path.parents):
            return False
        if root not in path.parents:
            return True
        if path == caller or path.suffix in NOTES_AND_LOGS:
            return False
        return not OURS.fullmatch(path.relative_to(root).parts[0]) and not any(
            path.is_relative_to(folder / output)
            for folder in filter(has_outputs, path.parents)
            for output in (*OUTPUTS, "settings.json")
        )

    return list(filter(is_possible, paths))


def users_names(folder: Path, names: Iterable[str]) -> list[str]:
    """Return those of a folder's names that neither we nor a run have put there."""
    folder, made = folder.absolute(), written().made
    names = [name for name in names if not name.startswith(".") and name != "__pycache__"]
    if folder == Path.cwd():
        names = [name for name in names if not OURS.fullmatch(name)]
        names = [name for name in names if name not in ("data", "models")]
        names = [name for name in names if not _has_outputs(folder / name)]
    return sorted(name for name in names if folder / name not in made)


def _has_outputs(folder: Path) -> bool:
    with suppress(OSError):
        if (folder / "stages/ablate.py").exists() or (folder / REPORT / "summary.json").exists():
            return True
        return b'"ablation"' in (folder / "settings.json").read_bytes()
    return False


def is_left_out(name: str, listed: Sequence[str]) -> bool:
    """Say whether `env.files` or `trainer.files` lists that input after a `!`."""
    kind, _, text = name.partition(":")
    if kind == "variable":
        return f"!${text}" in listed
    places = [Path(entry[1:]).absolute() for entry in listed if entry.startswith("!")]
    return kind != "project" and any(map(Path(text).absolute().is_relative_to, places))


def named_by_shell(words: Sequence[str]) -> tuple[set[Path], set[str]]:
    """Return the files and the variables that a command names, itself or in its shell scripts."""
    files, variables = set[Path](), set[str]()
    waiting = [" ".join(words)]
    while waiting:
        text = waiting.pop()
        variables.update(re.findall(r"\$\{?([A-Za-z_]\w*)", text))
        for file in set(_files_in_text(text)) - files:
            files.add(file)
            if _is_shell_script(file):
                lines = file.read_text(errors="replace").splitlines()
                waiting.append("\n".join(line for line in lines if not re.match(r"\s*#", line)))
    return files, variables


def _files_in_text(text: str) -> Iterator[Path]:
    for line in text.splitlines():
        for word in re.findall(r"[^\s'\"=:;|&<>(){}`]+", line):
            path = Path(os.path.abspath(os.path.expanduser(word)))  # noqa: PTH100, PTH111
            if os.path.isfile(path):  # noqa: PTH113 (Path raises for a word that is too long)
                yield path
            elif "PYTHONPATH" in line and not Path.cwd().is_relative_to(path):
                yield from path.glob("**/*.py")


def _is_shell_script(file: Path) -> bool:
    with suppress(OSError), file.open("rb") as content:
        has_shebang = re.match(rb"#!.*\b(ba|da|k|z)?sh\b", content.readline(200))
        return bool(has_shebang) or file.name.endswith((".sh", ".bash", ".env"))
    return False
