"""Search for the best constant and the best schedule, on seeds that never judge."""

import math
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import numpy as np
from pydantic import ValidationError
from threadpoolctl import ThreadpoolController

from ppo_anneal.analysis.results import ArmResult
from ppo_anneal.analysis.scores import Score, declared_score, metric_for, score_arms
from ppo_anneal.analysis.table import Row
from ppo_anneal.config.project import BEST_CONSTANT, BEST_SCHEDULE, MAX_SEEDS, Arm, Study
from ppo_anneal.config.run_config import PHASES
from ppo_anneal.errors import InputError
from ppo_anneal.runner.progress import duration
from ppo_anneal.runner.protocol import Trainer
from ppo_anneal.study.search_plan import FEWEST_RUNS, plan_of
from ppo_anneal.study.space import Space
from ppo_anneal.study.study_arms import Runner
from ppo_anneal.study.tuner import SPREAD_FIRST, Candidate, Tuner

FIRST_TUNING_SEED, TUNING_SEEDS = 2**30, 1_100_000
# A round has at least so many runs, or else this share of the runs so far. Neither depends on the
# workers, so that the results do not.
SMALLEST_ROUND, ROUND_SHARE = 4, 1 / 6
CONFIRMING_TIME = 0.15  # the least share of `max_hours` that is left for judging
UNREAD_SCHEDULES = re.compile(r"never read the schedule of (.+?), so that")
# The model's matrices are small, and on one thread their sums do not depend on the machine's cores.
on_one_thread = ThreadpoolController().wrap(limits=1)


class TaskSearch:
    """The search on one task, which starts from the user's own settings for it."""

    def __init__(self, study: Study, own: Arm, trainer: Trainer) -> None:
        self._study, self._trainer, self.own, self.plan = study, trainer, own, plan_of(study)
        self.space = Space(study.tunables(own.task))
        self._searched = {each.name for each in self.space.tunables}
        # The user's own schedules go on, except those of the settings that are searched.
        self._base = own.config.without_schedules(self._searched & set(own.config.schedulable()))
        start = self.space.point_of(own.config)
        self.tuner = Tuner(self.space, start, lambda settings: not self.problem(settings))
        self._drop_refused_schedules()

    def _drop_refused_schedules(self) -> None:
        """A command takes the schedule of a setting only if it has a place for its end."""
        if constant := next(self.tuner.spread(scheduled=False), None):
            for each in self.space.tunables:
                end = {f"schedule.{each.name}_final": (each.low + each.high) / 2}
                if each.scheduled and self.problem(constant.settings | end):
                    self.space.movable.discard(each.name)

    def arm_with(self, settings: Mapping[str, Any], scheduled: bool = False) -> Arm:
        config = self._trainer.resolve(self._base.with_settings(settings), self.own.config)
        name = BEST_SCHEDULE if scheduled else BEST_CONSTANT
        return replace(self.own, name=name, config=config, may_fail=True)

    def problem(self, settings: Mapping[str, Any]) -> str | None:
        """Say why these settings cannot be trained together, if they cannot."""
        try:
            arm = self.arm_with(settings)
            found = arm.config.contradictions() or self._trainer.problems(arm, self._study)
            return next(iter(found), None)
        except ValidationError as error:
            return error.errors()[0]["msg"].removeprefix("Value error, ")
        except InputError as error:
            return str(error)

    def learn_from(self, result: ArmResult, score: Score | None) -> None:
        """Use runs that exist, if they are of constants that this search could have tried."""
        config, tunables = result.config, [each for each in self.space.tunables if not each.adapts]
        if self._study.declared_task(result.arm.task) != self.own.task:
            return
        if type(config) is not type(self._base):  # they are logs whose settings are not known
            return
        if set(config.changes_from(self._base)) - {each.key for each in tunables}:
            return
        positions = [each.position(config.value_of(each.key)) for each in tunables]
        if all(position is not None and 0 <= position <= 1 for position in positions):
            self.tuner.known.append(Candidate(self.space.point_of(config), False, {}))
            self.record(self.tuner.known[-1], result, score)

    def record(self, candidate: Candidate, result: ArmResult, score: Score | None) -> None:
        """Add a result's runs to a candidate. `score` is None as long as every run has failed."""
        for run in result.runs:
            gain = math.nan
            if score and not run.divergence:
                alone = result.with_runs([run])
                gain = _sign(score) * float(score_arms([alone], score, [alone], 1)[0][0])
            if not math.isfinite(gain):
                gain = math.nan
                candidate.failure = candidate.failure or run.note or "its score is undefined"
            if unread := UNREAD_SCHEDULES.search(run.note):
                self.space.movable -= set(unread[1].split(", "))
                candidate.is_void = True
            candidate.scores.append(gain)

    @on_one_thread
    def next_round(self) -> list[tuple[Candidate, int]]:
        """Return the candidates to run next, each with its run's number, or none at the end."""
        plan, tuner, scheduled = self.plan, self.tuner, self._is_turn_of_schedules()
        done, of_kind = tuner.runs(False) + tuner.runs(True), tuner.runs(scheduled)
        size = max(SMALLEST_ROUND, int(ROUND_SHARE * done)) if done else SPREAD_FIRST
        if scheduled and not tuner.leader(True):
            size = 1  # it shows whether the trainer reads the schedules
        elif scheduled and of_kind < plan.schedules_trial:
            size = min(size, plan.schedules_trial - of_kind)
        elif not scheduled and of_kind < plan.constants_first:
            size = min(size, plan.constants_first - of_kind)
        size = min(size, plan.runs - done, plan.of_one_kind - of_kind)
        proposed = tuner.propose(size, scheduled) if size > 0 else []
        return [(candidate, number) for number, candidate in enumerate(proposed, done)]

    def _is_turn_of_schedules(self) -> bool:
        plan, constants, schedules = self.plan, self.tuner.runs(False), self.tuner.runs(True)
        if not (plan.tries_schedules and self.space.movable) or constants < plan.constants_first:
            return False
        if schedules < plan.schedules_trial:
            return True
        constant, schedule = self.tuner.leader(False), self.tuner.leader(True)
        is_behind = not schedule or (constant and constant.estimate >= schedule.estimate)
        return schedules < constants and not (plan.is_thrifty and is_behind)

    def winners(self) -> list[Candidate]:
        """A schedule that has not had its trial is not worth the runs that would judge it."""
        found = [self.tuner.leader(False)]
        if self.tuner.runs(True) >= self.plan.schedules_trial:
            found.append(self.tuner.leader(True))
        return [each for each in found if each]

    def rows(self, sign: int) -> Iterator[Row]:
        winners = self.winners()
        for each in self.tuner.candidates:
            yield {
                "task": self.own.task,
                "side": "schedule" if each.scheduled else "constant",
                "chosen": each in winners,
                "seeds": len(each.scores),
                "score": None if each.failure else sign * each.estimate,
                "observed": None if each.failure else sign * float(np.mean(each.scores)),
                "failure": each.failure,
                **each.settings,
            }


def search_problems(study: Study, trainer: Trainer) -> Iterator[str]:
    """Say before any work why a study's search cannot be carried out."""
    plan, key = plan_of(study), f"ablation.studies.{study.name}"
    if plan.runs < FEWEST_RUNS:
        yield (
            f"{key}.max_runs = {study.options.max_runs} is too few for a search: it needs"
            f" {FEWEST_RUNS * len(study.tuned_on)} runs for candidates, and {plan.confirming} to"
            " judge the best against your settings"
        )
    for own in study.tuned_on:
        task = TaskSearch(study, own, trainer)
        if not any(task.tuner.spread(scheduled=False)):
            problem = task.problem(task.space.settings(task.space.point_of(own.config), False))
            yield f"{key}.search.ranges holds no settings that can be trained: {problem}"
            return


def run_search(
    runner: Runner, study: Study, known: Sequence[ArmResult] = ()
) -> tuple[list[Arm], list[Row]]:
    """Return each task's winners at each length, and a row for every candidate.

    `known` holds the runs that exist already. All tasks advance together, round by round, until
    the budget is spent or the runner stops. If every candidate fails, there are no winners.
    """
    tasks = [TaskSearch(study, own, runner.trainer) for own in study.tuned_on]
    first_seed, total = first_tuning_seed(study.seeds), tasks[0].plan.runs * len(tasks)
    known = [each for each in (_lasting_runs(result, study) for result in known) if each.runs]
    score = _deciding_score(known, study, runner.trainer)
    for task in tasks:
        for result in known:
            task.learn_from(result, score)
    began, done, is_cut_short = time.monotonic(), 0, False
    while not is_cut_short:
        rounds = [[(task, each, number) for each, number in task.next_round()] for task in tasks]
        wanted = [run for turn in zip_longest(*rounds) for run in turn if run]
        if not wanted:
            break
        arms = [
            replace(task.arm_with(each.settings, each.scheduled), seeds=(first_seed + number,))
            for task, each, number in wanted
        ]
        results = _try_in_time(runner, study, arms, not score or score.needs_evaluation)
        score = score or _deciding_score(results, study, runner.trainer)
        for (task, candidate, _), result in zip(wanted, results, strict=False):
            task.record(candidate, result, score)
        for task in tasks:
            on_one_thread(task.tuner.learn)()
        ended = sum(len(result.runs) for result in results)
        done, is_cut_short = done + ended, ended < len(wanted)
        if 0 < done < total:
            left = min((time.monotonic() - began) * (total - done) / done, runner.seconds_left)
            note = f"{_leaders(tasks, score)} so far, about {duration(max(left, 0))} left"
            runner.show_search(study.name, done, total, note)
    runner.show_search(study.name, done, done, _leaders(tasks, score))
    rows = [row for task in tasks for row in task.rows(_sign(score))]
    return _winning_arms(study, tasks), rows


def _lasting_runs(result: ArmResult, study: Study) -> ArmResult:
    """Keep the runs from logs and the first seed's, so that more `seeds` change no candidate."""
    return result.with_runs(run for run in result.runs if run.name or run.seed == study.seeds[0])


def _try_in_time(
    runner: Runner, study: Study, arms: Sequence[Arm], evaluate: bool
) -> list[ArmResult]:
    """Try the first of these arms, as many as leave time to judge the winners."""
    phases = PHASES if evaluate else PHASES[:2]
    if runner.seconds_left == math.inf:
        return runner.try_out(arms, phases)
    results: list[ArmResult] = []
    # Runs that the store holds take no time, so a search that is repeated gets as far again.
    while len(results) < len(arms):
        one_run = max(runner.expected_seconds(arm) or 0 for arm in (arms[0], *study.arms))
        judging = math.ceil(plan_of(study).confirming / runner.runs_at_once) * one_run
        judging = max(judging, CONFIRMING_TIME * 3600 * (study.options.max_hours or 0))
        spare = runner.seconds_left - judging
        if spare <= one_run:
            break
        turns = int(spare / one_run) if one_run else 1
        results += runner.try_out(arms[len(results) :][: turns * runner.runs_at_once], phases)
    return results


def _winning_arms(study: Study, tasks: Sequence[TaskSearch]) -> list[Arm]:
    """Every task gets the same arms. Where one has no winner, the user's settings stand in."""
    found = [{each.scheduled: each for each in task.winners()} for task in tasks]
    arms = []
    for task, winners in zip(tasks, found, strict=True):
        for scheduled in sorted({kind for each in found for kind in each}):
            settings = winners[scheduled].settings if scheduled in winners else {}
            arms += study.at_each_length(task.arm_with(settings, scheduled))
    return arms


def first_tuning_seed(study_seeds: Sequence[int]) -> int:
    """Tuning seeds are below 2**32, as other trainers need, and are never any that judge."""
    judging = np.array([*study_seeds, max(study_seeds) + MAX_SEEDS])
    first = FIRST_TUNING_SEED
    while ((judging >= first) & (judging < first + TUNING_SEEDS)).any():
        first += TUNING_SEEDS
    return first


def _deciding_score(results: Sequence[ArmResult], study: Study, trainer: Trainer) -> Score | None:
    """Return None if all runs have failed, since nothing then says which scores a trainer gives."""
    finished = [result for result in results if not result.diverged.all()]
    if not finished:
        return None
    metric = metric_for(finished, study.metric)
    return declared_score(trainer.diagnostics.scores(finished, metric), metric)


def _sign(score: Score | None) -> int:
    return -1 if score and not score.higher_is_better else 1


def _leaders(tasks: Sequence[TaskSearch], score: Score | None) -> str:
    parts = []
    for task in tasks[:2]:
        where = f" on {task.own.task}" if task.own.task else ""
        for each in task.winners():
            name = BEST_SCHEDULE if each.scheduled else BEST_CONSTANT
            parts.append(f"{name}{where} is estimated at {_sign(score) * each.estimate:.3g}")
    return ", ".join(parts) or "no candidate has finished"
