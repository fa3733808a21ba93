"""One logged quantity over a run's steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppo_anneal.analysis.results import FINAL_SHARE, mean_over_stretches

MOST_POINTS = 2000  # that are kept of a curve


@dataclass(frozen=True, eq=False)
class Series:
    """Each value stands for the steps since the one before it. Steps never fall."""

    name: str  # its tag or column
    steps: np.ndarray
    values: np.ndarray

    @classmethod
    def as_logged(cls, name: str, steps: np.ndarray, values: np.ndarray) -> "Series":
        """Where steps fall, the run went on from a checkpoint, and what it had lost is left out."""
        lowest_to_come = np.minimum.accumulate(steps[::-1])[::-1]
        kept = steps <= lowest_to_come
        return cls(name, steps[kept], values[kept])

    @property
    def end(self) -> float:
        return float(self.steps[-1])

    def finite(self) -> "Series":
        """Scripts log NaN where no episode has ended."""
        kept = np.isfinite(self.values)
        return Series(self.name, self.steps[kept], self.values[kept])

    @property
    def ends_undefined(self) -> bool:
        """Whether it has points in its last tenth, and none of them is finite."""
        last = self.values[self.steps >= self.end * (1 - FINAL_SHARE)]
        return not np.isfinite(last).any()

    def thinned(self) -> "Series":
        """With the same area over each stretch of steps, in at most `MOST_POINTS`."""
        if len(self.steps) <= MOST_POINTS or self.end <= 0:
            return self
        steps = np.unique(np.ceil(np.linspace(0, self.end, MOST_POINTS + 1)[1:]))
        return Series(self.name, steps, mean_over_stretches(self.steps, self.values, steps))

    def up_to(self, end: float) -> "Series":
        if end >= self.end:
            return self
        before = int(np.searchsorted(self.steps, end))
        through = int(np.searchsorted(self.steps, self.steps[before], side="right"))
        steps = np.minimum(self.steps[:through], end)
        return Series(self.name, steps, self.values[:through])

    def value_near(self, end: float) -> float | None:
        """Its value closest to that step, if that is within a tenth of the steps.

        Ends are inexact: a Monitor file lacks the steps of episodes that were still running.
        """
        distance = np.abs(self.steps - end)
        near = np.flatnonzero(distance <= end * FINAL_SHARE)
        if not len(near):
            return None
        return float(self.values[near[distance[near] == distance[near].min()][-1]])

    def rows(self) -> list[dict[str, Any]]:
        """As training telemetry."""
        points = zip(self.steps.tolist(), self.values.tolist(), strict=True)
        return [
            {"update": update, "step": round(step), "train/episode_return": value, "diverged": None}
            for update, (step, value) in enumerate(points)
        ]


@dataclass
class Found:
    """What one kind of file holds of the names that were asked for."""

    series: dict[str, Series]
    names: Sequence[str]  # all that it holds
    notes: list[str]
