"""Runs that were made elsewhere, as a study that the analysis and the report can read."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ppo_anneal.analysis.diagnostics import Diagnostics
from ppo_anneal.analysis.formatting import counted, listed
from ppo_anneal.analysis.results import ArmResult, Run
from ppo_anneal.analysis.score_table import Key
from ppo_anneal.analysis.study_result import StudyResult
from ppo_anneal.config.project import MAX_SEEDS, Alpha, Arm, Study, StudySection
from ppo_anneal.config.run_config import RunConfig
from ppo_anneal.config.schedules import Schedule
from ppo_anneal.config.validation import validate
from ppo_anneal.errors import InputError, did_you_mean, refuse

MOST_ARMS, MOST_TASKS = 200, 200

Runs = Mapping[Key, Sequence[Run]]  # by task and arm. Runs of one name are paired.


class Options(StudySection):
    alpha: Alpha = 0.05


class UnknownSettings(RunConfig):
    phases = ("train", "evaluate")
    start_section = ""
    no_effect = ()

    def schedules(self) -> dict[str, Schedule]:
        return {}


class Judged(NamedTuple):
    study: StudyResult
    remarks: list[str]  # on how the runs were treated


def checked_options(**given: object) -> Options:
    options, problems = validate(Options, given)
    refuse(problems)
    return options


def as_study(
    runs: Runs, metric: str, baseline: str | None, options: Options, diagnostics: Diagnostics
) -> StudyResult:
    """Without a `baseline`, that is the first arm."""
    tasks, names = (list(dict.fromkeys(part)) for part in zip(*runs, strict=True))
    if len(names) < 2:
        raise InputError(f"there is only the arm {names[0]!r}: a verdict takes two arms or more")
    if (
        len(names) > MOST_ARMS
        or len(tasks) > MOST_TASKS
        or max(map(len, runs.values())) > MAX_SEEDS
    ):
        raise InputError(
            f"the limits are {MOST_ARMS} arms, {MOST_TASKS} tasks and {MAX_SEEDS:,} runs of an arm"
        )
    if baseline is not None and baseline not in names:
        raise InputError(
            f"there is no arm {baseline!r} to be the baseline; {did_you_mean(baseline, names)}"
        )
    names.sort(key=lambda name: name != baseline)
    members = []
    for task in tasks:
        for name in names:
            if (task, name) not in runs:
                raise InputError(
                    f"the arm {name!r} has no run on the task {task!r}: leave out that arm or task"
                )
            its_runs = tuple(run for run in runs[task, name] if run.state != "left_out")
            left_out = tuple(run for run in runs[task, name] if run.state == "left_out")
            seeds = tuple(run.seed for run in its_runs)
            arm = Arm("runs", name, UnknownSettings(), seeds, task)
            members.append(ArmResult(arm, its_runs, unscored=left_out))
    section = options.model_copy(update={"tasks": {task: {} for task in tasks if task}})
    arms = tuple(member.arm for member in members)
    study = Study("runs", arms, section, metric, options.alpha, options.tiebreak)
    return StudyResult(study, members, diagnostics, made_elsewhere=True)


def failed_runs(study: StudyResult, result: ArmResult) -> str:
    """A sentence that names them. Empty if there are none."""
    failed = [f"{each.name} ({each.divergence[1]})" for each in result.ordered if each.divergence]
    if not failed:
        return ""
    where = f" on {result.arm.task}" if result.arm.task else ""
    return (
        f"{counted(len(failed), 'run')} of {result.name}{where} failed, and so took the worst"
        f" {study.metric.removeprefix('-')} that was seen: {listed(failed)}. Leave a run out only"
        " if its failure had nothing to do with the arm."
    )
