"""Choose the candidates that a search tries on one task, and its winners, by a model of the scores.

Constants and schedules share the model, so each kind learns from the other's runs. No proposal
depends on the budget or the workers, so a larger search begins with the runs of a smaller one.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, cycle, islice
from typing import Any

import numpy as np
from scipy.stats import qmc

from ppo_anneal.analysis.score_model import ScoreModel
from ppo_anneal.study.space import Space

SPREAD_FIRST = 8  # runs that cover the ranges evenly, before any is guided by scores
SPREAD_POINTS = 256  # among which those are the first that are valid
SPREAD_WIDTH = 0.85  # of each range, for those first runs, since its ends are seldom the best
# A round chooses among points anywhere, points near the leaders, and the leaders themselves.
POINTS_ANYWHERE, POINTS_NEARBY, LEADERS = 50, 150, 5
NEARBY = 0.15  # of each range
MOST_CANDIDATES = 300  # past these, runs go to the same candidates, so the model stays quick
# A proposal is judged by so many standard errors above its estimate, and a winner by so many below.
OPTIMISM, CAUTION = 1.5, 0.5


@dataclass(eq=False)
class Candidate:
    point: np.ndarray
    scheduled: bool
    settings: dict[str, Any]  # dotted
    scores: list[float] = field(default_factory=list)  # higher is better, and NaN has failed
    failure: str | None = None  # why its first failed run did
    is_void: bool = False  # whether the trainer ignored its schedules, so that it shows nothing
    estimate: float = math.nan  # of its true mean, from all the runs near it

    @property
    def failed_share(self) -> float:
        return float(np.isnan(self.scores).mean()) if self.failure else 0.0


class Tuner:
    def __init__(
        self, space: Space, start: np.ndarray, is_valid: Callable[[Mapping[str, Any]], bool]
    ) -> None:
        """`start` is the point of the user's settings. Invalid settings are never proposed."""
        self.space, self._start, self._is_valid = space, start, is_valid
        self.known: list[Candidate] = []  # runs that existed, which teach but cannot win
        self._proposed: dict[str, Candidate | None] = {}  # by their settings; None if invalid
        self._ranking: list[Candidate] = []  # best first
        self._model: ScoreModel | None = None
        self._all_tie = True  # then nothing says where to look, as when no run has learned
        self._generator = np.random.default_rng(0)

    @property
    def candidates(self) -> list[Candidate]:
        return [each for each in self._proposed.values() if each and each.scores]

    def runs(self, scheduled: bool) -> int:
        return sum(len(each.scores) for each in self.candidates if each.scheduled == scheduled)

    def leader(self, scheduled: bool) -> Candidate | None:
        """Return the best candidate of that kind, or None if all its runs have failed."""
        for each in self._ranking:
            if each.scheduled == scheduled and each.failed_share < 1 and each not in self.known:
                return each
        return None

    def learn(self) -> None:
        """Fit the model to the runs so far, and rank the candidates by it."""
        tried = [each for each in (*self.known, *self.candidates) if not each.is_void]
        finished = [score for each in tried for score in each.scores if not math.isnan(score)]
        if not finished:
            return
        # A candidate that has ever failed counts as worse than every run.
        failed = min(finished) - (np.std(finished) or 1) / 2
        scores = [np.where(bool(each.failure), failed, each.scores) for each in tried]
        points, scheduled = np.array([c.point for c in tried]), [c.scheduled for c in tried]
        places = self.space.places(points, np.array(scheduled))
        self._model = ScoreModel(places, scores, len(self.space.tunables))
        self._all_tie = min(finished) == max(finished)
        for each, estimate in zip(tried, self._model.estimates().tolist(), strict=True):
            each.estimate = estimate
        means, covariance = self._model.predict(places)
        cautious = means - CAUTION * _errors(covariance)
        best_first = [tried[index] for index in np.argsort(-cautious, kind="stable")]
        self._ranking = sorted(best_first, key=lambda each: each.failed_share)

    def propose(self, count: int, scheduled: bool) -> list[Candidate]:
        """Return the candidate for each of the next runs. One that recurs gets another seed."""
        runs, guided = self.runs(scheduled), []
        if self._model and (scheduled or (runs >= SPREAD_FIRST and not self._all_tie)):
            guided = list(islice(self._most_promising(self._model, scheduled), count))
        return guided or list(islice(cycle(self.spread(scheduled)), runs, runs + count))

    def spread(self, scheduled: bool) -> Iterator[Candidate]:
        """Yield the user's settings, unless they have runs, and then Sobol points."""
        even = qmc.Sobol(self.space.dimensions, seed=0).random(SPREAD_POINTS)
        even[:SPREAD_FIRST] = 0.5 + SPREAD_WIDTH * (even[:SPREAD_FIRST] - 0.5)
        is_tried = any(np.array_equal(each.point, self._start) for each in self.known)
        for point in chain([] if is_tried else [self._start], even):
            if candidate := self._candidate_at(point, scheduled):
                yield candidate

    def _candidate_at(self, point: np.ndarray, scheduled: bool) -> Candidate | None:
        settings = self.space.settings(point, scheduled)
        if (key := repr(settings)) not in self._proposed:
            is_valid = self._is_valid(settings)
            self._proposed[key] = Candidate(point, scheduled, settings) if is_valid else None
        return self._proposed[key]

    def _most_promising(self, model: ScoreModel, scheduled: bool) -> Iterator[Candidate]:
        """Yield the candidates that may well be best, each as if those before it had been run."""
        points = self._points_to_consider(scheduled)
        means, covariance = model.predict(
            self.space.places(points, np.full(len(points), scheduled))
        )
        while np.isfinite(means).any():
            best = np.argmax(means + OPTIMISM * _errors(covariance))
            candidate = self._candidate_at(points[best], scheduled)
            if not candidate or candidate.failure:
                means[best] = -np.inf
                continue
            yield candidate
            shared = covariance[best].copy()
            covariance -= np.outer(shared, shared / (shared[best] + model.noise_variance))

    def _points_to_consider(self, scheduled: bool) -> np.ndarray:
        generator, dimensions = self._generator, self.space.dimensions
        same_kind = [each.point for each in self._ranking if each.scheduled == scheduled]
        if len(same_kind) >= MOST_CANDIDATES:
            return np.array(same_kind)
        leaders = same_kind[:LEADERS]
        parents = list(leaders)
        if scheduled:  # a schedule may also start where a good constant is, and end anywhere
            starts = len(self.space.tunables)
            constants = [each for each in self._ranking if not each.scheduled][:LEADERS]
            for each in constants:
                parents.append(np.append(each.point[:starts], generator.random(starts + 2)))
        widths = NEARBY * generator.lognormal(0, 0.5, (POINTS_NEARBY, 1))
        steps = widths * generator.normal(size=(POINTS_NEARBY, dimensions))
        nearby = generator.choice(parents, POINTS_NEARBY) + steps
        anywhere = generator.random((POINTS_ANYWHERE, dimensions))
        return np.vstack([*leaders, nearby.clip(0, 1), anywhere])


def _errors(covariance: np.ndarray) -> np.ndarray:
    return np.asarray(np.sqrt(np.diag(covariance).clip(min=0)))
