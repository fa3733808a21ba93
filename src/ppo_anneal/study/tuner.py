"""Tune on a budget of learners: propose candidates, then race the best on further seeds.

It knows no learner. It yields what it wants scored, and is sent the scores, higher being better.
"""

import math
import warnings
from collections.abc import Generator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ppo_anneal.config.project import ADAPTIVE, Search

PROPOSING_SHARE = 5 / 8  # of the budget; the race gets the rest
BATCH = 8  # proposals at a time. It is fixed, so that results do not depend on the workers.
SPREAD_FIRST = 16  # proposals that cover the space evenly, before any is guided by scores
RACE_SEEDS = 1_000_000  # the number of the first; those before it are for proposals
SHAPES, WARMUPS = ("linear", "cosine", "geometric"), (0.0, 0.0, 0.1, 0.25)


@dataclass
class Candidate:
    settings: dict[str, Any]  # dotted
    scores: dict[int, float] = field(default_factory=dict)  # by the number of the tuning seed

    @property
    def mean(self) -> float:
        return float(np.mean(list(self.scores.values())))


Wanted = list[tuple[Candidate, int]]  # each with the number of a tuning seed


class Tuner:
    """One side of a search: constants, or schedules."""

    def __init__(self, search: Search, scheduled: bool, start_section: str) -> None:
        self.search, self.scheduled, self._start_section = search, scheduled, start_section
        self.candidates: list[Candidate] = []
        self.leaders: list[Candidate] = []  # those still in the race, best first
        self.axes = [name for name in search.ranges if name != ADAPTIVE]
        if not scheduled:
            return
        for name in list(self.axes):
            if name == "policy_lr" and ADAPTIVE in search.ranges:
                self.axes.append(ADAPTIVE)
            else:
                self.axes += [f"{name} {form}" for form in ("final", "shape", "warmup")]

    def run(self) -> Generator[Wanted, list[float], None]:
        """Proposals do not depend on the budget, so a larger one starts with those of a smaller."""
        race = int(self.search.budget * (1 - PROPOSING_SHARE)) // 2 * 2  # its last round has a pair
        proposals = self.search.budget - race
        yield from self._propose(proposals)
        yield from self._race(race)

    def settings_at(self, point: dict[str, float]) -> dict[str, Any]:
        """From a point of the unit cube."""
        search, settings = self.search, dict[str, Any]()
        for axis, position in point.items():
            name, _, form = axis.partition(" ")
            if axis == ADAPTIVE:
                floor, ceiling = search.ranges["policy_lr"]
                settings[f"schedule.{ADAPTIVE}"] = search.value_at(name, position)
                settings |= {
                    "schedule.policy_lr_floor": floor,
                    "schedule.policy_lr_ceiling": ceiling,
                }
            elif form in ("", "final"):
                key = f"schedule.{name}_final" if form else f"{self._start_section}.{name}"
                settings[key] = search.value_at(name, position)
            else:
                shapes = (
                    SHAPES if search.ranges[name][0] > 0 else SHAPES[:2]
                )  # geometric cannot touch 0
                choices: Any = shapes if form == "shape" else WARMUPS
                settings[f"schedule.{name}_{form}"] = choices[
                    min(int(position * len(choices)), len(choices) - 1)
                ]
        return settings

    def _propose(self, count: int) -> Generator[Wanted, list[float], None]:
        """Sobol points first, then Optuna's tree-structured Parzen estimator. One seed each."""
        import optuna
        from scipy.stats import qmc

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # some of these options are marked as experimental
            sampler = optuna.samplers.TPESampler(
                seed=0, n_startup_trials=0, multivariate=True, constant_liar=True
            )
        study = optuna.create_study(direction="maximize", sampler=sampler)
        for point in qmc.Sobol(len(self.axes), seed=0).random(SPREAD_FIRST).tolist():
            study.enqueue_trial(dict(zip(self.axes, point, strict=True)))
        space: Any = dict.fromkeys(self.axes, optuna.distributions.FloatDistribution(0, 1))
        for first in range(0, count, BATCH):
            trials = [study.ask(space) for _ in range(min(BATCH, count - first))]
            batch = [Candidate(self.settings_at(trial.params)) for trial in trials]
            # Near the optimum proposals repeat, so each has its own seed.
            yield from self._score([(each, first + index) for index, each in enumerate(batch)])
            for trial, candidate in zip(trials, batch, strict=True):
                study.tell(trial, candidate.mean)
            self.candidates += batch
            self.leaders = sorted(self.candidates, key=lambda each: -each.mean)

    def _race(self, budget: int) -> Generator[Wanted, list[float], None]:
        """Successive halving over shared seeds. A shorter run would be another schedule."""
        distinct = {repr(each.settings): each for each in reversed(self.leaders)}
        size = 2 ** max(1, int(math.log2(self.search.budget / 8)))
        self.leaders = [each for each in self.leaders if distinct[repr(each.settings)] is each][
            :size
        ]
        next_seed = RACE_SEEDS
        for rounds_left in range(math.ceil(math.log2(len(self.leaders))), 0, -1):
            seeds = range(next_seed, next_seed + budget // rounds_left // len(self.leaders))
            yield from self._score([(each, seed) for each in self.leaders for seed in seeds])
            budget, next_seed = budget - len(seeds) * len(self.leaders), seeds.stop
            self.leaders.sort(key=lambda each: -each.mean)
            del self.leaders[math.ceil(len(self.leaders) / 2) :]

    def _score(self, wanted: Wanted) -> Generator[Wanted, list[float], None]:
        scores = (yield wanted) if wanted else []
        for (candidate, seed), score in zip(wanted, scores, strict=True):
            candidate.scores[seed] = score if math.isfinite(score) else -math.inf
