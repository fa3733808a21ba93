"""The files and folders that an environment's arguments name, and so may read."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ppo_anneal.runner.digests import files_in

# A word in kwargs may equal one of these by chance, and they change with every run.
OURS = ("models", "runs", "src", "stages", "mlartifacts", "mlflow.db", "params.yaml")
OUR_DATA = ("pretrain", "train", "evaluate", "ablation", "controls", "report", "inputs")


def named_files(texts: Iterable[str], listed: Iterable[str], root: Path) -> dict[str, list[Path]]:
    """The files that each of `texts` stands for, if it is a path.

    `listed` is `env.files`, in which `!path` leaves out one that the environment writes.
    """
    project, found = root.resolve(), dict[str, list[Path]]()
    left_out = [(root / name[1:]).resolve() for name in listed if name.startswith("!")]
    left_out += [project / "data" / name for name in (*OUR_DATA, "verdict.json")]
    for text in texts:
        with suppress(OSError, ValueError):
            path = (root / text).resolve()
            holds_outputs = project.is_relative_to(path) or path in (project / n for n in OURS)
            if path.exists() and not holds_outputs:
                found[text] = [*_files(path, left_out)]
    for name in (name for name in listed if not name.startswith("!")):
        found[name] = [*_files((root / name).resolve(), [])]
    return {name: files for name, files in sorted(found.items()) if files}


def texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from texts_in(item)
    elif isinstance(value, str | Path):
        yield str(value)


def _files(path: Path, left_out: list[Path]) -> Iterator[Path]:
    for file in files_in(path) if path.is_dir() else [path]:
        if file.is_file() and not any(map(file.is_relative_to, left_out)):
            yield file
