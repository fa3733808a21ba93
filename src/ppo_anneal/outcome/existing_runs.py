"""Decide a study whose runs all exist already."""

from collections.abc import Mapping, Sequence

from ppo_anneal.analysis.diagnostics import Diagnostics
from ppo_anneal.analysis.results import ArmResult, Run
from ppo_anneal.config.project import (
    MAX_ARMS,
    MAX_SEEDS,
    Alpha,
    Arm,
    Role,
    Study,
    StudySection,
    UnknownSettings,
)
from ppo_anneal.config.validation import validate
from ppo_anneal.errors import InputError, did_you_mean, refuse
from ppo_anneal.outcome.contest import Circumstances
from ppo_anneal.outcome.decide import decide
from ppo_anneal.outcome.outcome import Outcome

MOST_TASKS = 200
Key = tuple[str | None, str]  # a task and an arm

Runs = Mapping[Key, Sequence[Run]]  # by task and arm. Runs of one name are paired.


class Options(StudySection):
    alpha: Alpha = 0.05


def checked_options(**given: object) -> Options:
    options, problems = validate(Options, given)
    refuse(problems)
    return options


def decide_existing(
    runs: Runs,
    metric: str,
    baseline: str | None,
    options: Options,
    diagnostics: Diagnostics,
    remarks: Sequence[str] = (),
) -> Outcome:
    """Without a `baseline`, that is the first arm. `remarks` say how the runs were read."""
    tasks, names = (list(dict.fromkeys(part)) for part in zip(*runs, strict=True))
    if len(names) < 2:
        raise InputError(f"there is only the arm {names[0]!r}: a verdict takes two arms or more")
    if len(names) > MAX_ARMS or len(tasks) > MOST_TASKS or max(map(len, runs.values())) > MAX_SEEDS:
        raise InputError(
            f"the limits are {MAX_ARMS} arms, {MOST_TASKS} tasks and {MAX_SEEDS:,} runs of an arm"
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
            arm = Arm("runs", name, UnknownSettings(), (), task)
            members.append(ArmResult(arm, ()).with_runs(runs[task, name]))
    if not any(member.runs for member in members):
        raise InputError("every run was left out, so there is nothing to judge")
    section = options.model_copy(update={"tasks": {task: {} for task in tasks if task}})
    roles: dict[str, Role] = dict.fromkeys(names, "other")
    logs = dict.fromkeys(names, ())
    study = Study("runs", (), section, metric, options.alpha, options.tiebreak, roles, logs)
    return decide(study, members, diagnostics, Circumstances(remarks=remarks))
