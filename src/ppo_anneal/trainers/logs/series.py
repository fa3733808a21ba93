"""One logged quantity over a run's steps."""

from dataclasses import dataclass

import numpy as np

from ppo_anneal.analysis.results import FINAL_SHARE

MOST_POINTS = 2000  # that are kept of a curve


@dataclass(frozen=True, eq=False)
class Series:
    """A curve whose points are joined by straight lines. Its steps never fall."""

    name: str  # its tag or column
    steps: np.ndarray
    values: np.ndarray

    @classmethod
    def as_logged(cls, name: str, steps: np.ndarray, values: np.ndarray) -> "Series":
        """NaN is no point. Where steps fall, the points that were trained again are dropped."""
        logged = cls(name, steps, values).where(~np.isnan(values))
        return logged.where(logged.steps <= np.minimum.accumulate(logged.steps[::-1])[::-1])

    def __len__(self) -> int:
        return len(self.steps)

    @property
    def start(self) -> float:
        return float(self.steps[0])

    @property
    def end(self) -> float:
        return float(self.steps[-1])

    @property
    def longest_gap(self) -> float:
        return float(np.diff(self.steps).max(initial=0))

    @property
    def ends_undefined(self) -> bool:
        """No point of its last tenth is finite. Before that, NaN may mean that no episode ended."""
        return not np.isfinite(self.values[self.steps >= self.end * (1 - FINAL_SHARE)]).any()

    def where(self, is_kept: np.ndarray) -> "Series":
        if is_kept.all():
            return self
        return Series(self.name, self.steps[is_kept], self.values[is_kept])

    def finite(self) -> "Series":
        return self.where(np.isfinite(self.values))

    def followed_by(self, later: "Series", start: float, offset: float) -> "Series":
        """Join a sitting that began at `start`, and whose steps are moved by `offset`."""
        kept = self.where(self.steps < start + offset)  # the rest was lost, and trained again
        steps = np.concatenate([kept.steps, later.steps + offset])
        return Series.as_logged(self.name, steps, np.concatenate([kept.values, later.values]))

    def thinned(self) -> "Series":
        """Return a curve with the same area, one point at a step, and `MOST_POINTS` at most."""
        firsts = np.flatnonzero(np.diff(self.steps, prepend=-np.inf))
        steps = self.steps[firsts]
        values = np.add.reduceat(self.values, firsts) / np.diff(firsts, append=len(self))
        if len(steps) <= MOST_POINTS:
            return Series(self.name, steps, values)
        edges = np.linspace(steps[0], steps[-1], MOST_POINTS - 1)
        corners = np.sort(np.r_[steps, edges], kind="stable")
        heights = np.interp(corners, steps, values)
        areas = np.diff(corners) * (heights[1:] + heights[:-1]) / 2
        means = np.add.reduceat(areas, np.searchsorted(corners, edges[:-1])) / np.diff(edges)
        middles = (edges[1:] + edges[:-1]) / 2
        return Series(self.name, np.r_[steps[0], middles, steps[-1]], np.pad(means, 1, "edge"))

    def between(self, start: float, end: float) -> "Series":
        """Return that part of it, with a point at both ends."""
        steps = np.union1d(self.steps[(self.steps > start) & (self.steps < end)], [start, end])
        return Series(self.name, steps, np.interp(steps, self.steps, self.values))
