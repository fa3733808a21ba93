"""A study's table of runs, while arms and seeds are added to it."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain, count, islice
from typing import Protocol

from ppo_anneal.analysis.results import ArmResult
from ppo_anneal.analysis.study_scores import StudyScores
from ppo_anneal.analysis.table import Row
from ppo_anneal.config.project import Arm, Study
from ppo_anneal.config.run_config import Phase
from ppo_anneal.runner.protocol import Trainer
from ppo_anneal.study.logged_arms import read_logged_arms

Key = tuple[str | None, str]  # an arm's task and name


class Runner(Protocol):
    """All that a study needs from the world."""

    @property
    def trainer(self) -> Trainer: ...

    @property
    def stopped(self) -> bool:
        """Whether it will train nothing more. Its results may then lack some runs."""

    @property
    def seconds_left(self) -> float:
        """The time until `max_hours` have passed, which is infinite without that."""

    @property
    def runs_at_once(self) -> int: ...

    def expected_seconds(self, arm: Arm) -> float | None:
        """Estimate how long one of the arm's runs takes, if anything says so."""

    def train(self, arms: Sequence[Arm]) -> list[ArmResult]:
        """Train runs that become part of the study's outputs."""

    def try_out(self, arms: Sequence[Arm], phases: Sequence[Phase]) -> list[ArmResult]:
        """Train runs that only guide a search."""

    def show_search(self, study: str, done: int, total: int, note: str) -> None: ...


class StudyArms:
    """This is the study's table of runs. It trains those that are missing, within the budget."""

    def __init__(
        self,
        study: Study,
        runner: Runner,
        results: Iterable[ArmResult] = (),
        candidates: Sequence[Row] = (),
    ) -> None:
        """`results` and a search's `candidates` are those that an earlier stage has left."""
        self.study, self.runner, self.candidates = study, runner, candidates
        self.results: dict[Key, ArmResult] = {(each.arm.task, each.name): each for each in results}
        self.logged, self.remarks = read_logged_arms(study)
        # Logs that have settings serve each arm with those settings.
        for logged in list(self.logged.values()):
            for arm in study.arms:
                if arm.config == logged.config:
                    self.logged.setdefault(arm.name, ArmResult(arm, ()).with_runs(logged.runs))

    def result(self, arm: Arm) -> ArmResult:
        return self.results[arm.task, arm.name]

    def everything(self) -> list[ArmResult]:
        """Return each arm with all its runs, whether they were trained here or existed."""
        results = dict(self.results)
        for name, logged in self.logged.items():
            trained = results.get((None, name))
            results[None, name] = trained.with_more_seeds(logged) if trained else logged
        baselines = {arm.task: arm.config for arm in reversed(self.study.arms)}
        for arm in self.study.arms:
            result = results.get((arm.task, arm.name))
            if result and self.runner.trainer.rewards_differ(arm.config, baselines[arm.task]):
                facts = {**result.facts, "rewards_differ": True}
                results[arm.task, arm.name] = replace(result, facts=facts)
        return list(results.values())

    def scores(self) -> StudyScores:
        return StudyScores(self.study, self.everything(), self.runner.trainer.diagnostics)

    def _paid_for(self) -> set[tuple[str, int]]:
        """Arms that have the same settings share their runs, which count once."""
        paid: set[tuple[str, int]] = set()
        for result in self.results.values():
            settings = repr(result.config)
            paid |= {(settings, seed) for seed in result.seeds}
        return paid

    def runs_left(self) -> float:
        """Return how many more runs `max_runs` allows."""
        if not self.study.options.max_runs:
            return math.inf
        searched = sum(row["seeds"] for row in self.candidates)
        return self.study.options.max_runs - searched - len(self._paid_for())

    def train(self, arms: Iterable[Arm]) -> bool:
        """Train the seeds that are missing, as far as the budget goes. It says whether any was."""
        wanted = self._within_budget([self._missing(arm) for arm in arms])
        if not (wanted := [arm for arm in wanted if arm.seeds]):
            return False
        for result in self.runner.train(wanted):
            key = (result.arm.task, result.name)
            known = self.results.get(key)
            self.results[key] = known.with_more_seeds(result) if known else result
        return True

    def _missing(self, arm: Arm) -> Arm:
        """Runs that exist take the place of an arm's first seeds."""
        known = self.results.get((arm.task, arm.name))
        done = set(known.seeds if known else ())
        done |= set(islice(self._all_seeds(), self._logged_runs(arm.name)))
        seeds = tuple(seed for seed in arm.seeds if seed not in done)
        return replace(arm, seeds=seeds, may_fail=self.study.is_tuned(arm.control_of or arm.name))

    def _within_budget(self, arms: Sequence[Arm]) -> list[Arm]:
        """Go seed by seed across the arms, until `max_runs` is used up."""
        if (left := self.runs_left()) == math.inf:
            return list(arms)
        paid, settings = self._paid_for(), [repr(arm.config) for arm in arms]
        kept: list[list[int]] = [[] for _ in arms]
        for seed, index in sorted((s, index) for index, arm in enumerate(arms) for s in arm.seeds):
            if (settings[index], seed) not in paid and left > 0:
                paid.add((settings[index], seed))
                left -= 1
            if (settings[index], seed) in paid:
                kept[index].append(seed)
        return [replace(arm, seeds=tuple(seeds)) for arm, seeds in zip(arms, kept, strict=True)]

    def _all_seeds(self) -> Iterable[int]:
        """Yield the study's own seeds, and then the numbers that follow the largest."""
        return chain(self.study.seeds, count(max(self.study.seeds) + 1))

    def _logged_runs(self, name: str) -> int:
        return len(self.logged[name].runs) if name in self.logged else 0

    def arm(self, key: Key) -> Arm:
        """Return that arm as workers need it, with the study's first seeds."""
        task, name = key
        declared = {arm.name: arm for arm in self.study.arms if arm.task == task}
        arm = self.results[key].arm if key in self.results else declared[name]
        # Files hold no setting that changes no result, such as a timeout, but workers need those.
        origin = declared.get(arm.control_of or name, next(iter(declared.values()))).config
        config = arm.config.with_settings({k: origin.value_of(k) for k in origin.no_effect})
        return replace(arm, config=config, seeds=self.study.seeds)

    def with_added_seeds(self, key: Key, added: int) -> Arm:
        """Return that arm with the next seeds that it lacks."""
        trained = len(self.results[key].seeds) if key in self.results else 0
        seeds = tuple(islice(self._all_seeds(), self._logged_runs(key[1]) + trained + added))
        arm = self._missing(replace(self.arm(key), seeds=seeds))
        return replace(arm, seeds=arm.seeds[:added])
