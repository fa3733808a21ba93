"""How an arm is shown: its name, its settings in words and its colour, the same everywhere."""

from typing import Any

from ppo_anneal.analysis.results import ArmResult
from ppo_anneal.analysis.study_result import StudyResult
from ppo_anneal.config.project import CONFIGURED, SEARCH_BASELINE
from ppo_anneal.report.phrases import assignments, is_overall

COLOURS = 8  # the classes c0 to c7 of the style sheet
YOUR_RUN = "your run"


def label(study: StudyResult, arm: str) -> str:
    """A search calls the user's settings `constant`, though they may hold a schedule."""
    if study.study.options.search and arm == SEARCH_BASELINE:
        return "your settings"
    return YOUR_RUN if arm == CONFIGURED else arm


def result_of(study: StudyResult, task: str | None, arm: str) -> ArmResult:
    """Over all tasks, that on the first."""
    return study.results[task or study.study.longest_tasks[0], arm]


def settings_in_words(study: StudyResult, task: str | None, arm: str) -> str:
    """What sets it apart, such as "policy_lr 0.0003→1e-05, epochs = 4". It may be empty.

    Over all tasks, it is empty if that differs between them.
    """
    if is_overall(study, task):
        each, *others = {settings_in_words(study, on, arm) for on in study.study.longest_tasks}
        return "" if others else each
    result, baseline = study.results[task, arm], study.baseline(task)
    if result is baseline:
        return _baseline_in_words(study, task)
    config = result.config
    changes, parts = config.changes_from(baseline.config), []
    theirs, scheduled = baseline.config.schedules(), config.scheduled()
    held = set(baseline.config.scheduled())
    if (task, result.arm.control_of) in study.results:
        held |= set(study.results[task, str(result.arm.control_of)].config.scheduled())
    for name, schedule in config.schedules().items():
        if name in scheduled and schedule != theirs.get(name):
            parts.append(f"{name} {schedule.describe()}")
            if schedule.shape != config.schedulable()[name].shape:
                parts[-1] += f" {schedule.shape}"
        elif name in held and name not in scheduled and schedule.start is not None:
            parts.append(f"{name} held at {schedule.start:.3g}")
        else:
            continue
        changes.pop(config.start_key(name), None)
    return ", ".join(filter(None, [*parts, _other_settings(config, changes)]))


def _baseline_in_words(study: StudyResult, task: str | None) -> str:
    """Its schedules, or else its values of the few settings that the arms change."""
    config = study.baseline(task).config
    if schedules := config.describe_schedules():
        return schedules
    if any(each.config.scheduled() for each in study.on(task)):
        return "no schedule"
    changes: dict[str, Any] = {}
    for each in study.on(task):
        changes |= config.changes_from(each.config)
    return _other_settings(config, changes) if len(changes) <= 3 else ""


def _other_settings(config: Any, changes: dict[str, Any]) -> str:
    return assignments(
        {
            key.removeprefix(f"{config.start_section}."): value
            for key, value in changes.items()
            if not key.startswith("schedule.")
        }
    )


def with_settings(study: StudyResult, task: str | None, arm: str) -> str:
    """Such as "lr_decay (policy_lr 0.0003→1e-05)"."""
    settings = settings_in_words(study, task, arm)
    return f"{label(study, arm)} ({settings})" if settings else label(study, arm)


def style(study: StudyResult, arm: str) -> str:
    """Classes of the style sheet. A control has a shade of its schedule's colour, and dashes."""
    if arm == CONFIGURED:
        arm = study.table.same_as.get((None, arm), arm)
    result = next(member for member in study.members if member.name == arm)
    index = study.arms.index(result.arm.control_of or arm)
    colour = f"c{(index - 1) % COLOURS}" if index else "base"
    return f"{colour} control {arm.rpartition('@')[2]}" if result.arm.control_of else colour
