"""Where results live, and how they are written. No output holds a time or a run id."""

import csv
import json
import os
import statistics
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import IO, Any

from ppo_anneal.settings.errors import InputError, RunError
from ppo_anneal.settings.project import Arm
from ppo_anneal.settings.run import STEPS, Step

Row = dict[str, Any]
MANIFEST_VERSION = 1
OUTPUT_FOLDERS = ("models/pretrained", "models/ppo", *(f"data/{step}" for step in STEPS))


@dataclass(frozen=True)
class Places:
    """One arm's folders."""

    models: Path
    data: Path

    @classmethod
    def of(cls, root: Path, arm: Arm) -> "Places":
        inner = Path("ablation", arm.study, arm.name) if arm.study else Path()
        return cls(root / "models" / inner, root / "data" / inner)

    def checkpoint(self, step: Step, seed: int) -> Path:
        return self.models / ("pretrained" if step == "pretrain" else "ppo") / f"seed_{seed}.pt"

    def table(self, step: Step) -> Path:
        return self.data / step / ("episodes.csv" if step == "evaluate" else "telemetry.csv")

    def manifest(self, step: Step) -> Path:
        """Says which settings, seeds and code made the step's outputs. It is written last."""
        return self.data / step / "run.json"

    def read_manifest(self, step: Step) -> dict[str, Any]:
        path = self.manifest(step)
        try:
            manifest = json.loads(read_output(path))
        except ValueError:
            raise InputError(f"{path} is damaged: run `dvc checkout` or `dvc repro`") from None
        if manifest.get("version") != MANIFEST_VERSION:
            raise InputError(f"{path} was written by a newer ppo-anneal: upgrade it")
        return manifest

    def read_rows(self, step: Step) -> list[Row]:
        lines = read_output(self.table(step)).decode().splitlines()
        return [{name: _parse(text) for name, text in row.items()} for row in csv.DictReader(lines)]


def _parse(text: str) -> Any:
    with suppress(ValueError):
        return float(text)
    return {"": None, "True": True, "False": False}.get(text, text)


def read_output(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        raise InputError(f"{path} is missing: run `dvc repro`, or `dvc pull`") from None


@contextmanager
def atomic(path: Path, mode: str = "w") -> Iterator[IO[Any]]:
    """A file that replaces `path` only once it is complete and on disk."""
    partial = path.with_name(f".{path.name}.partial")
    text: dict[str, Any] = {} if "b" in mode else {"encoding": "utf-8", "newline": ""}
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open(mode, **text) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise RunError(f"cannot write {path}: {error.strerror}") from None
    finally:
        with suppress(OSError):
            partial.unlink()


def write_json(path: Path, content: Any) -> None:
    with atomic(path) as file:
        file.write(json.dumps(content, indent=2, allow_nan=False) + "\n")


def write_csv(path: Path, rows: Iterable[Row], columns_if_empty: Sequence[str] = ()) -> None:
    rows = iter(rows)
    first = next(rows, None)
    with atomic(path) as file:
        writer = csv.DictWriter(file, list(first or columns_if_empty), lineterminator="\n")
        writer.writeheader()
        writer.writerows(map(_inert, chain([first], rows)) if first else ())


def _inert(row: Row) -> Row:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    return {
        name: f"'{value}"
        if isinstance(value, str) and value.startswith(tuple("=+-@\t\r"))
        else value
        for name, value in row.items()
    }


def mean_over_seeds(rows: Sequence[Row]) -> Row:
    """One update's rows as one. Values on which all seeds agree, like schedules, stay exact."""
    means = {}
    for name in rows[0]:
        if name not in ("seed", "diverged"):
            values = [row[name] for row in rows if row[name] is not None]
            means[name] = (
                statistics.fmean(values) if len(set(values)) > 1 else next(iter(values), None)
            )
    return means


def evaluation_metrics(episodes: Sequence[Row]) -> dict[str, float]:
    by_seed: dict[int, list[float]] = {}
    for episode in episodes:
        by_seed.setdefault(episode["seed"], []).append(episode["return"])
    means = [statistics.fmean(returns) for returns in by_seed.values()]
    return {
        "return_mean": statistics.fmean(means),
        "return_std": statistics.stdev(means) if len(means) > 1 else 0.0,
        "return_worst_seed": min(means),
        "length_mean": statistics.fmean(episode["length"] for episode in episodes),
        "capped_share": statistics.fmean(episode["capped"] for episode in episodes),
    }
