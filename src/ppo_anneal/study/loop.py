"""Carry out a study: its search, its arms, their controls, and seeds until it is decided."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from ppo_anneal.analysis.study_result import BEST_SCHEDULE, StudyResult
from ppo_anneal.analysis.verdicts import seeds_wanted
from ppo_anneal.config.project import CONFIGURED, Arm, Study
from ppo_anneal.errors import InputError
from ppo_anneal.outputs.files import read_csv, write_text
from ppo_anneal.outputs.layout import CANDIDATES, GUESTS, added_arms, study_folder, write_added_arms
from ppo_anneal.runner.job import Job
from ppo_anneal.study.controls import controls_of

if TYPE_CHECKING:
    from ppo_anneal.analysis.results import ArmResult


class Roster:
    """A study's arms as they stand on disk, while more are added."""

    def __init__(self, job: Job, study: Study, arms: Sequence[Arm] = ()) -> None:
        self.job, self.study = job, study
        self.arms = {(arm.task, arm.name): arm for arm in arms}
        self._read: dict[tuple[str | None, str], ArmResult] = {}

    def train(self, arms: Sequence[Arm]) -> None:
        for arm in self.job.run(arms, live=not self.study.options.max_seeds):
            self.arms[arm.task, arm.name] = arm
            self._read.pop((arm.task, arm.name), None)

    def result(self, arm: Arm) -> "ArmResult":
        from ppo_anneal.outputs.reader import (
            read_result,
        )  # pandas, which a plain study never needs

        if (arm.task, arm.name) not in self._read:
            self._read[arm.task, arm.name] = read_result(self.job.workspace.outputs, arm)
        return self._read[arm.task, arm.name]

    def analyse(self, reserved: int = 0) -> StudyResult:
        members = [self.result(arm) for arm in self.arms.values()]
        first = sorted(members[0].seeds)
        for member in members:
            if any(a != b for a, b in zip(first, member.ordered_seeds, strict=False)):
                raise InputError(
                    f"the arms of {self.study.name} were trained on different seeds:"
                    " run `dvc repro`"
                )
        baselines = {task: arm for (task, _), arm in reversed(self.arms.items())}
        other_rewards = [
            key
            for key, arm in self.arms.items()
            if self.job.catalog.rewards_differ(arm.config.env, baselines[arm.task].config.env)
            and not arm.control_of
        ]
        table = study_folder(self.job.workspace.outputs, self.study) / CANDIDATES
        candidates = list(read_csv(table)) if self.study.options.search else []
        return StudyResult(self.study, members, other_rewards, candidates, reserved)

    def add_seeds(self, reserved: int = 0, only_for: str | None = None) -> bool:
        """One round, for the comparisons that are still open. False if there was none."""
        wanted = seeds_wanted(self.analyse(reserved).table, only_for)
        more = []
        for key, count in wanted.items():
            arm, first = self.arms[key], self.study.arms[0].seeds
            seeds = (*first, *range(max(first) + 1, max(first) + 1 + count - len(first)))
            more.append(replace(arm, seeds=seeds, is_guest=only_for is not None))
        self.train(more)
        return bool(more)


def run_study(job: Job, study: Study) -> None:
    options, roster, reserved = study.options, Roster(job, study), int(study.hosts_configured)
    arms = list(study.arms)
    if options.search:
        from ppo_anneal.study.search import run_search

        arms += run_search(job, study, options.search)
    roster.train(arms)
    if options.controls and not options.search:
        roster.train([each for arm in arms for each in controls_of(arm, roster.result)])
    while _challenge_schedules(roster, reserved) or (
        options.max_seeds and roster.add_seeds(reserved)
    ):
        pass
    declared = {(arm.task, arm.name) for arm in study.arms}
    if options.controls or options.search or options.max_seeds:
        added = [arm for key, arm in roster.arms.items() if key not in declared]
        write_added_arms(job.workspace.outputs, study, added)


def _challenge_schedules(roster: Roster, reserved: int) -> bool:
    """A search's best schedule may only have found a better level than its best constant did.

    So once it is ahead, it must beat its own controls too. False if none were added.
    """
    study = roster.study
    if not study.options.search:
        return False
    result, controls = roster.analyse(reserved), []
    ahead = {
        task
        for (task, _), each in result.controls.items()
        if each.difference * result.table.sign > 0 and each.ci_low * each.ci_high > 0
    }
    for task in study.tasks:
        if study.options.controls or ahead & {task, None}:
            first_seeds = replace(roster.arms[task, BEST_SCHEDULE], seeds=study.arms[0].seeds)
            controls += controls_of(first_seeds, roster.result, study.options.search.ranges)
    controls = [arm for arm in controls if (arm.task, arm.name) not in roster.arms]
    roster.train(controls)
    return bool(controls)


def run_guests(job: Job) -> None:
    """Controls and added seeds for the configured run, by the rules of the study that judges it."""
    study, configured, guests = job.project.host, job.project.configured, []
    # If it is one of the study's arms, that arm has them already.
    if study and all(arm.config != configured.config for arm in study.arms):
        roster = read_roster(job, study, with_guests=False)
        if study.options.controls:
            controls = controls_of(configured, roster.result)
            roster.train([replace(arm, study=study.name, is_guest=True) for arm in controls])
        while study.options.max_seeds and roster.add_seeds(only_for=CONFIGURED):
            pass
        guests = [arm for arm in roster.arms.values() if arm.is_guest]
    write_added_arms(job.workspace.outputs, None, guests)
    # DVC warns of an empty output.
    write_text(
        job.workspace.outputs / "models" / GUESTS / "_arms.txt",
        "".join(f"{arm.name}\n" for arm in guests),
    )


def read_roster(job: Job, study: Study, with_guests: bool = True) -> Roster:
    """A guest with more seeds takes the place of the arm of its name."""
    root = job.workspace.outputs
    arms = [*study.arms, *added_arms(root, study)]
    if study.hosts_configured:
        arms += [job.project.configured, *(added_arms(root, study, guests=True) * with_guests)]
    return Roster(job, study, arms)
