"""A study's arms and their results, while more arms and seeds are added."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Protocol

from ppo_anneal.analysis.results import ArmResult
from ppo_anneal.analysis.score_table import Key
from ppo_anneal.analysis.study_result import StudyResult
from ppo_anneal.analysis.table import Row
from ppo_anneal.config.project import BEST_CONSTANT, BEST_SCHEDULE, Arm, Study
from ppo_anneal.config.run_config import Phase
from ppo_anneal.runner.protocol import Trainer


class Runner(Protocol):
    """All that a study needs from the world."""

    @property
    def trainer(self) -> Trainer: ...

    def train(self, arms: Sequence[Arm]) -> list[ArmResult]:
        """These become part of the study's outputs."""

    def try_out(self, arms: Sequence[Arm], phases: Sequence[Phase]) -> list[ArmResult]:
        """These only guide a search."""

    def show_search(self, study: str, done: int, total: int, note: str) -> None: ...


class StudyArms:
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

    def result(self, arm: Arm) -> ArmResult:
        return self.results[arm.task, arm.name]

    def train(self, arms: Iterable[Arm]) -> bool:
        """Train the seeds that are missing. False if none was."""
        wanted = []
        for arm in arms:
            known = self.results.get((arm.task, arm.name))
            if missing := tuple(seed for seed in arm.seeds if not known or seed not in known.seeds):
                wanted.append(replace(arm, seeds=missing, may_fail=self._is_from_search(arm)))
        if not wanted:
            return False
        for result in self.runner.train(wanted):
            key = (result.arm.task, result.name)
            self.results[key] = (
                self.results[key].with_more_seeds(result) if key in self.results else result
            )
        return True

    def _is_from_search(self, arm: Arm) -> bool:
        is_winner = (arm.control_of or arm.name) in (BEST_CONSTANT, BEST_SCHEDULE)
        return is_winner and bool(self.study.options.search)

    def with_seeds(self, key: Key, count: int) -> Arm:
        """That arm on the study's own seeds, and then on the numbers that follow the largest."""
        first = self.study.arms[0].seeds
        added = range(max(first) + 1, max(first) + 1 + count - len(first))
        arm = self.results[key].arm
        declared = [each for each in self.study.arms if each.task == arm.task]
        origin = next(
            (each for each in declared if each.name == (arm.control_of or arm.name)), declared[0]
        )
        # Files hold no setting that changes no result, such as a timeout, but workers need those.
        unkept = {name: origin.config.dotted()[name] for name in origin.config.no_effect}
        return replace(arm, config=arm.config.with_settings(unkept), seeds=(*first, *added))

    def analyse(self) -> StudyResult:
        return analyse(
            self.study, list(self.results.values()), self.runner.trainer, self.candidates
        )


def analyse(
    study: Study, members: Sequence[ArmResult], trainer: Trainer, candidates: Sequence[Row] = ()
) -> StudyResult:
    other_rewards = []
    for arm in study.arms:
        baseline = next(each for each in study.arms if each.task == arm.task)
        if trainer.rewards_differ(arm.config, baseline.config):
            other_rewards.append((arm.task, arm.name))
    return StudyResult(study, members, trainer.diagnostics, other_rewards, candidates)
