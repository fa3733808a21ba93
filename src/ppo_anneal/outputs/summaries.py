"""Summaries over seeds, for `curves.csv`, `metrics.json` and MLflow alike."""

import statistics
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from ppo_anneal.analysis.results import ArmResult, mean
from ppo_anneal.analysis.table import Row
from ppo_anneal.config.run_config import Phase


class MeanOverSeeds:
    """This averages rows that come in any order. A value that all seeds share stays exact."""

    def __init__(self) -> None:
        self._values: dict[int, dict[str, array[float]]] = {}
        self.seeds: Counter[int] = Counter()  # how many have reached each update

    def add(self, row: Row) -> None:
        update = int(row["update"])
        columns = self._values.setdefault(update, {})
        for name, value in row.items():
            if name not in ("seed", "diverged"):
                values = columns.setdefault(name, array("d"))
                if value is not None:
                    values.append(value)
        self.seeds[update] += 1

    def pop(self, update: int) -> Row:
        del self.seeds[update]
        means = {name: _mean(values) for name, values in self._values.pop(update).items()}
        return means | {name: int(means[name] or 0) for name in ("update", "step")}


def mean_rows(result: ArmResult, phase: Phase) -> list[Row]:
    """Return the phase's curves as means over the seeds. Uneven rows first go on an even grid."""
    if phase != "train" or result.has_even_rows:
        means = MeanOverSeeds()
        for row in result.rows(phase):
            means.add(row)
        return [means.pop(update) for update in sorted(means.seeds)]
    names = [name for name in result.column_names(phase) if "/" in name]
    curves = {name: mean(result.curves(name), 0) for name in names}
    return [
        {"update": point, "step": round(step)}
        | {
            name: None if np.isnan(curve[point]) else float(curve[point])
            for name, curve in curves.items()
        }
        for point, step in enumerate(result.steps.tolist())
    ]


def _mean(values: Any) -> float | None:
    return statistics.fmean(values) if len(set(values)) > 1 else next(iter(values), None)


class EvaluationMetrics:
    """This sums up the rows of `episodes.csv`: first within each seed, and then over the seeds."""

    def __init__(self, episodes: Iterable[Row]) -> None:
        self._columns: dict[str, dict[int, array[float]]] = defaultdict(
            lambda: defaultdict(lambda: array("d"))
        )
        for episode in episodes:
            for name, value in episode.items():
                if value is not None and name not in ("seed", "episode"):
                    self._columns[name][int(episode["seed"])].append(value)

    def read(self, seed: int | None = None) -> dict[str, float]:
        """Return the metrics of one seed, or else of all the seeds."""
        metrics = {}
        for name, by_seed in self._columns.items():
            means = [
                statistics.fmean(values) for each, values in by_seed.items() if seed in (None, each)
            ]
            if not means:
                continue
            kind = "share" if name in ("capped", "sampled") else "mean"
            metrics[f"{name}_{kind}"] = statistics.fmean(means)
            if name == "return":
                metrics["return_std"] = statistics.stdev(means) if len(means) > 1 else 0.0
                metrics["return_worst_seed"] = min(means)
        return metrics
