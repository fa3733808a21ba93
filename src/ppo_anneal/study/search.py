"""Search for the best constant and the best schedule, on seeds that never judge."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import ValidationError

from ppo_anneal.analysis.results import ArmResult
from ppo_anneal.analysis.scores import Score, score_arms
from ppo_anneal.analysis.study_result import declared_score, metric_for
from ppo_anneal.analysis.table import Row
from ppo_anneal.config.project import BEST_CONSTANT, BEST_SCHEDULE, MAX_SEEDS, Arm, Study
from ppo_anneal.config.run_config import PHASES, Phase
from ppo_anneal.errors import InputError
from ppo_anneal.runner.protocol import Trainer
from ppo_anneal.study.space import Space
from ppo_anneal.study.study_arms import Runner
from ppo_anneal.study.tuner import RACE_SEEDS, SPREAD_POINTS, Candidate, Tuner

FIRST_TUNING_SEED, TUNING_SEEDS = 2**30, RACE_SEEDS + 100_000


class Side:
    """The search for one task's best constants, or for its best schedules."""

    def __init__(self, study: Study, own: Arm, scheduled: bool, trainer: Trainer) -> None:
        """`own` has the user's settings for the task, at the length that is tuned."""
        assert study.options.search
        self._study, self._trainer, self.own, self.scheduled = study, trainer, own, scheduled
        self.name = BEST_SCHEDULE if scheduled else BEST_CONSTANT
        self.space = Space(study.tunables(own.task), scheduled)
        self.tuner = Tuner(
            self.space, study.options.search.budget, lambda settings: not self.problem(settings)
        )

    def arm_with(self, settings: Mapping[str, Any]) -> Arm:
        """The user's own schedules go on, but for those of the settings that are searched."""
        searched = {each.name for each in self.space.tunables}
        config = self.own.config.without_schedules(searched & set(self.own.config.schedulable()))
        config = self._trainer.resolve(config.with_settings(settings), self.own.config)
        return replace(self.own, name=self.name, config=config, may_fail=True)

    def problem(self, settings: Mapping[str, Any]) -> str | None:
        """Why these settings cannot be trained together."""
        try:
            arm = self.arm_with(settings)
            found = arm.config.contradictions() or self._trainer.problems(arm, self._study)
            return next(iter(found), None)
        except ValidationError as error:
            return error.errors()[0]["msg"].removeprefix("Value error, ")
        except InputError as error:
            return str(error)

    def winner(self) -> Arm:
        """The user's own settings stand in if every candidate failed."""
        if self.tuner.leader:
            return self.arm_with(self.tuner.leader.settings)
        return replace(self.own, name=self.name)

    def rows(self, sign: int) -> Iterator[Row]:
        for candidate in self.tuner.candidates:
            yield {
                "task": self.own.task,
                "side": "schedule" if self.scheduled else "constant",
                "chosen": candidate is self.tuner.leader,
                "seeds": len(candidate.scores),
                "score": None if candidate.failed_share else sign * candidate.mean,
                "failure": candidate.failure,
                **candidate.settings,
            }


def sides_of(study: Study, trainer: Trainer) -> list[Side]:
    sides = []
    for own in study.tuned_on:
        sides.append(Side(study, own, False, trainer))
        if study.search_sides == 2:
            sides.append(Side(study, own, True, trainer))
    return sides


def search_problems(study: Study, trainer: Trainer) -> Iterator[str]:
    """Before any work: each side must have some candidate that can be trained."""
    for side in sides_of(study, trainer):
        draws = side.space.spread(SPREAD_POINTS)
        if all(side.problem(side.space.settings(draw)) for draw in draws):
            yield (
                f"ablation.studies.{study.name}.search.ranges holds no settings that can be"
                f" trained: {side.problem(side.space.settings(draws[0]))}"
            )
            return


def run_search(runner: Runner, study: Study) -> tuple[list[Arm], list[Row]]:
    """Each task's winners at each length, and a row for every candidate. If every candidate
    failed there are no winners. All sides advance together."""
    sides = sides_of(study, runner.trainer)
    first_seed = first_tuning_seed(study.arms[0].seeds)
    phases: Sequence[Phase] = PHASES
    runs = {side: side.tuner.run() for side in sides}
    wanted = {side: next(run) for side, run in runs.items()}
    began, done, total = time.monotonic(), 0, sum(side.tuner.budget for side in sides)
    sign = 1
    while wanted:
        asked = [(side, *each) for side in wanted for each in wanted[side]]
        results = runner.try_out(
            [
                replace(side.arm_with(candidate.settings), seeds=(first_seed + seed,))
                for side, candidate, seed in asked
            ],
            phases,
        )
        score = _declared_score(results, study, runner.trainer)
        if score:
            sign = 1 if score.higher_is_better else -1
            phases = PHASES if score.needs_evaluation else PHASES[:2]
        scores: dict[Side, list[float]] = {side: [] for side in wanted}
        for (side, candidate, _), result in zip(asked, results, strict=True):
            scores[side].append(sign * _score_of(candidate, result, score))
        for side in scores:
            try:
                wanted[side] = runs[side].send(scores[side])
            except StopIteration:
                del wanted[side]
        done += len(asked)
        note = _leaders(sides, sign)
        if wanted:
            note += (
                f" so far, about {(time.monotonic() - began) * (total - done) / done:.0f} s left"
            )
        else:
            note, total = f"{note} on the tuning seeds", done
        runner.show_search(study.name, done, total, note)

    rows = [row for side in sides for row in side.rows(sign)]
    if not any(side.tuner.leader for side in sides):
        return [], rows
    return [arm for side in sides for arm in study.at_each_length(side.winner())], rows


def first_tuning_seed(study_seeds: Sequence[int]) -> int:
    """Tuning seeds are below 2**32, as other trainers need, and are never any that judge."""
    judging = np.array([*study_seeds, max(study_seeds) + MAX_SEEDS])
    first = FIRST_TUNING_SEED
    while ((judging >= first) & (judging < first + TUNING_SEEDS)).any():
        first += TUNING_SEEDS
    return first


def _declared_score(results: Sequence[ArmResult], study: Study, trainer: Trainer) -> Score | None:
    """None if all have failed, since then nothing says which scores a trainer gives."""
    finished = [result for result in results if not result.diverged.any()]
    if not finished:
        return None
    metric = metric_for(finished, study.metric)
    return declared_score(trainer.diagnostics.scores(finished, metric), metric)


def _score_of(candidate: Candidate, result: ArmResult, score: Score | None) -> float:
    """Of a candidate on one seed. If that failed it is NaN, and the candidate notes why."""
    if divergence := result.runs[0].divergence:
        candidate.failure = candidate.failure or divergence[1]
        return math.nan
    assert score
    value = float(score_arms([result], score, [result], 1)[0][0])
    if not math.isfinite(value):
        candidate.failure = candidate.failure or "its score is undefined"
    return value


def _leaders(sides: Sequence[Side], sign: int) -> str:
    parts = []
    for side in sides[:4]:
        name = f"{side.name} on {side.own.task}" if side.own.task else side.name
        leader = side.tuner.leader
        parts.append(f"{name} {sign * leader.mean:.4g}" if leader else f"no {name}")
    return ", ".join(parts)
