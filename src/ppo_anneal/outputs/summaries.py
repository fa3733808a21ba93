"""Summaries over seeds, for `curves.csv`, `metrics.json` and MLflow alike."""

import statistics
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

from ppo_anneal.outputs.files import Row


class MeanOverSeeds:
    """Takes rows in any order. Values on which all seeds agree, like schedules, stay exact."""

    def __init__(self) -> None:
        self._values: dict[int, dict[str, array[float]]] = {}
        self.seeds: Counter[int] = Counter()  # how many have reached each update

    def add(self, row: Row) -> None:
        update = int(row["update"])
        if update not in self._values:
            self._values[update] = {
                name: array("d") for name in row if name not in ("seed", "diverged")
            }
        for name, values in self._values[update].items():
            if row[name] is not None:
                values.append(row[name])
        self.seeds[update] += 1

    def pop(self, update: int) -> Row:
        del self.seeds[update]
        means = {name: _mean(values) for name, values in self._values.pop(update).items()}
        return means | {name: int(means[name] or 0) for name in ("update", "step")}

    def pop_all(self) -> list[Row]:
        return [self.pop(update) for update in sorted(self._values)]


def _mean(values: Any) -> float | None:
    return statistics.fmean(values) if len(set(values)) > 1 else next(iter(values), None)


class EvaluationMetrics:
    """Takes the rows of `episodes.csv` one at a time."""

    def __init__(self, episodes: Iterable[Row] = ()) -> None:
        self._columns: dict[str, dict[int, array[float]]] = defaultdict(
            lambda: defaultdict(lambda: array("d"))
        )
        for episode in episodes:
            self.add(episode)

    def add(self, episode: Row) -> None:
        for name, value in episode.items():
            if value is not None and name not in ("seed", "episode"):
                self._columns[name][int(episode["seed"])].append(value)

    @property
    def seeds(self) -> list[int]:
        return list(self._columns["return"])

    def read(self, seed: int | None = None) -> dict[str, float]:
        """Of one seed, or of all."""
        means = {
            name: [
                statistics.fmean(by_seed[each])
                for each in (by_seed if seed is None else by_seed.keys() & {seed})
            ]
            for name, by_seed in self._columns.items()
        }
        returns = means.pop("return")
        return {
            "return_mean": statistics.fmean(returns),
            "return_std": statistics.stdev(returns) if len(returns) > 1 else 0.0,
            "return_worst_seed": min(returns),
        } | {
            f"{name}_{'share' if name == 'capped' else 'mean'}": statistics.fmean(values)
            for name, values in means.items()
            if values
        }
