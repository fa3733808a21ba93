"""What a command has read, from the notes of `watcher/sitecustomize.py`."""

import json
import os
import sys
import tempfile
from collections.abc import Iterable, Sequence
from functools import cache
from importlib import metadata
from pathlib import Path

from ppo_anneal.runner.input_names import current_digest, is_installed, name_of_path
from ppo_anneal.runner.reads import OURS, PLUMBING
from ppo_anneal.runner.workers.local import ENVIRONMENT

NOTES_VARIABLE = "PPO_ANNEAL_READS"
WATCHER = Path(__file__).parent / "watcher"
EDITED = "edited meanwhile"  # equals no digest


def watching(notes: Path) -> dict[str, str]:
    """The variables under which any Python writes its notes to that file."""
    path = [str(WATCHER), *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
    return {NOTES_VARIABLE: str(notes), "PYTHONPATH": os.pathsep.join(path)}


def reads_of(
    notes: Path, arguments: Sequence[str], own: Sequence[Path], listed: Sequence[str], began: float
) -> dict[str, str]:
    """Digests, by `input_names`. `own` holds the run's folder and logs, and `listed` is
    `trainer.files`. What a run writes is no input, and nor are the folders that hold it."""
    lines = notes.read_text(encoding="utf-8").splitlines() if notes.exists() else []
    noted = [json.loads(line) for line in lines if line.endswith("]")]
    left_out = [Path(name[1:]).absolute() for name in listed if name.startswith("!")]
    left_out += [path.absolute() for path in own]
    written = {Path(name) for kind, name, _ in noted if kind == "written"}
    above = {parent for path in (*written, *left_out) for parent in path.parents} - {Path.cwd()}
    written |= above | {Path(tempfile.gettempdir())}

    def is_input(path: Path) -> bool:
        return path not in written and not any(map(path.is_relative_to, left_out))

    reads = {}
    for kind, text, state in noted:
        if kind in ("file", "listing") and is_input(Path(text)):
            name = _name_of(kind, Path(text))
            if state and state != _state(Path(text)):
                reads[name] = EDITED
            reads.setdefault(name, current_digest(name))
        elif kind == "variable" and text not in ENVIRONMENT and f"!${text}" not in listed:
            reads[f"variable:{text}"] = current_digest(f"variable:{text}")
        elif kind == "package":
            reads |= _package_reads(Path(text))
    for path in filter(is_input, _files_named(arguments)):  # C code opens files unseen
        if path.stat().st_mtime < began:
            name = _name_of("file", path)
            reads.setdefault(name, current_digest(name))
    return reads


def _name_of(kind: str, path: Path) -> str:
    """Our own import path says nothing of where the command finds a file."""
    name = name_of_path(kind, path)
    return f"{kind}:{path}" if name.startswith("imported:") else name


def _state(path: Path) -> list[int] | None:
    return [path.stat().st_size, path.stat().st_mtime_ns] if path.is_file() else None


def _files_named(arguments: Iterable[str]) -> list[Path]:
    """Such as `level.xml` in `--level level.xml`, or in `--level=level.xml`."""
    texts = {text for word in arguments for text in (word, word.partition("=")[2])}
    files = [Path(text).absolute() for text in sorted(texts) if os.path.isfile(text)]
    ours = [Path.cwd() / name for name in OURS]
    return [path for path in files if path not in ours and not is_installed(str(path))]


@cache
def _package_reads(package: Path) -> dict[str, str]:
    """One in another Python is known by its installer's record, which an upgrade replaces."""
    if package.name in PLUMBING:
        return {}
    if str(package.parent) in sys.path:
        names = [f"package:{package.name}"]
    else:
        names = [
            _name_of("file", record) for record in _records(package.parent).get(package.name, [])
        ]
    return {name: current_digest(name) for name in names}


@cache
def _records(site_packages: Path) -> dict[str, list[Path]]:
    """The installer's lists of files, by each top-level module that they name."""
    records: dict[str, list[Path]] = {}
    for folder in sorted(site_packages.glob("*.dist-info")):
        lines = (metadata.Distribution.at(folder).read_text("RECORD") or "").splitlines()
        for top in {line.partition("/")[0].partition(".")[0] for line in lines}:
            records.setdefault(top, []).append(folder / "RECORD")
    return records
