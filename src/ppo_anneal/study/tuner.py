"""Tune on a budget of runs: propose candidates, then race the best on further seeds.

It knows no run. It yields what it wants scored, and is sent the scores: higher is better, and
NaN is a run that failed.
"""

import math
import warnings
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import optuna
from scipy.stats import rankdata
from sklearn.ensemble import ExtraTreesRegressor

from ppo_anneal.study.space import Draw, Space

PROPOSING_SHARE = 5 / 8  # of the budget; the race gets the rest
BATCH = 8  # proposals at a time. It is fixed, so that results do not depend on the workers.
SPREAD_FIRST = 16  # proposals that cover the space evenly, before any is guided by scores
SPREAD_POINTS = 256  # among which those are the first that are valid
REDRAWS = 20  # of a proposal that is invalid, before a Sobol point takes its place
RACE_SEEDS = 1_000_000  # the number of the first; those before it are for proposals
TREES = 48
NEIGHBOURS = 6  # the fewest candidates in a leaf of the forest
NEIGHBOURS_WEIGHT = 6  # they count as much as this many seeds of a candidate's own


@dataclass(eq=False)
class Candidate:
    draw: Draw
    settings: dict[str, Any]  # dotted
    scores: dict[int, float] = field(default_factory=dict)  # by the number of the tuning seed
    nearby: float = math.nan  # the mean score of proposals like it
    failure: str | None = None  # why its first failed run did

    @property
    def failed_share(self) -> float:
        return float(np.isnan(list(self.scores.values())).mean())

    @property
    def mean(self) -> float:
        """Over the seeds that did not fail."""
        known = [score for score in self.scores.values() if not math.isnan(score)]
        return float(np.mean(known)) if known else math.nan

    @property
    def estimate(self) -> float:
        """Its own few seeds may all have been lucky. Where seeds sometimes end badly, those of its
        neighbours show it."""
        if math.isnan(self.mean):
            return -math.inf
        if math.isnan(self.nearby):
            return self.mean
        weights = (len(self.scores), NEIGHBOURS_WEIGHT)
        return float(np.average((self.mean, self.nearby), weights=weights))


Wanted = list[tuple[Candidate, int]]  # each with the number of a tuning seed
Tuning = Generator[Wanted, list[float], None]


class Tuner:
    """One side of a search: constants, or schedules."""

    def __init__(
        self, space: Space, budget: int, is_valid: Callable[[Mapping[str, Any]], bool]
    ) -> None:
        """Settings that are not valid are never asked for, and cost none of the budget."""
        self.space, self.budget, self._is_valid = space, budget, is_valid
        self.candidates: list[Candidate] = []  # as they were proposed
        self.ranking: list[Candidate] = []  # best first

    @property
    def leader(self) -> Candidate | None:
        """None if every run has failed."""
        if self.ranking and self.ranking[0].failed_share < 1:
            return self.ranking[0]
        return None

    def run(self) -> Tuning:
        """Proposals do not depend on the budget, so a larger one starts with those of a smaller."""
        race = int(self.budget * (1 - PROPOSING_SHARE)) // 2 * 2  # its last round has a pair
        yield from self._propose(self.budget - race)
        if self.leader:
            yield from self._race(race)

    def _propose(self, count: int) -> Tuning:
        """Sobol points first, then Optuna's tree-structured Parzen estimator. One seed each."""
        spread = [
            draw
            for draw in self.space.spread(SPREAD_POINTS)
            if self._is_valid(self.space.settings(draw))
        ]
        known: dict[str, Candidate] = {}
        for first in range(0, count, BATCH):
            numbers, study, batch = range(first, min(first + BATCH, count)), self._study(first), []
            for number in numbers:
                draw = spread[number % len(spread)]
                if number >= SPREAD_FIRST and self.leader:
                    draw = self._ask(study) or draw
                settings = self.space.settings(draw)
                # One that is proposed again gets one more seed.
                batch.append(known.setdefault(repr(settings), Candidate(draw, settings)))
            yield from self._score(list(zip(batch, numbers, strict=True)))
            self.candidates = list(known.values())
            self._look_at_neighbours()
            self.ranking = sorted(self.candidates, key=_best_first)

    def _study(self, seed: int) -> optuna.Study:
        """It is told today's estimates. From single scores it would seek the best that a seed can
        do, and never mind how often one ends badly."""
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # some of these options are marked as experimental
            sampler = optuna.samplers.TPESampler(
                seed=seed, n_startup_trials=0, multivariate=True, constant_liar=True
            )
        study = optuna.create_study(direction="maximize", sampler=sampler)
        for place, each in enumerate(self.ranking):
            study.add_trial(
                optuna.create_trial(
                    params=dict(each.draw), distributions=self.space.axes, value=-place
                )
            )
        return study

    def _ask(self, study: optuna.Study) -> Draw | None:
        """None if it finds nothing valid."""
        for _ in range(REDRAWS):
            trial = study.ask(self.space.axes)
            if self._is_valid(self.space.settings(trial.params)):
                return trial.params
            study.tell(trial, -math.inf)
        return None

    def _look_at_neighbours(self) -> None:
        """A forest decides which candidates are alike, by the settings that matter."""
        means = np.array([each.mean for each in self.candidates])
        if len(means) < 4 * NEIGHBOURS or np.isnan(means).all():
            return
        means[[each.failed_share > 0 for each in self.candidates]] = np.nanmin(means)
        draws = [[each.draw[name] for name in self.space.axes] for each in self.candidates]
        places = rankdata(draws, axis=0)  # so that no axis needs a scale
        forest = ExtraTreesRegressor(TREES, min_samples_leaf=NEIGHBOURS, random_state=0)
        nearby = forest.fit(places, means).predict(places)
        for candidate, mean in zip(self.candidates, nearby.tolist(), strict=True):
            candidate.nearby = mean

    def _race(self, budget: int) -> Tuning:
        """Successive halving over shared seeds. A shorter run would be another schedule."""
        racers = min(2 ** max(1, int(math.log2(self.budget / 16))), len(self.ranking))
        next_seed = RACE_SEEDS
        for rounds_left in range(math.ceil(math.log2(racers)), 0, -1):
            leaders = self.ranking[:racers]
            seeds = range(next_seed, next_seed + budget // rounds_left // racers)
            yield from self._score([(each, seed) for each in leaders for seed in seeds])
            self.ranking[:racers] = sorted(leaders, key=_best_first)
            self.ranking.sort(key=lambda each: each.failed_share)  # others take their places
            budget, next_seed = budget - len(seeds) * racers, seeds.stop
            racers = math.ceil(racers / 2)

    def _score(self, wanted: Wanted) -> Tuning:
        if not wanted:
            return
        scores = yield wanted
        for (candidate, seed), score in zip(wanted, scores, strict=True):
            candidate.scores[seed] = score if math.isfinite(score) else math.nan


def _best_first(candidate: Candidate) -> tuple[float, float]:
    return candidate.failed_share, -candidate.estimate
