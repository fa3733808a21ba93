"""What the reader came for: what to do, how sure that is, and why."""

import math

from ppo_anneal.analysis.caveats import other_measure
from ppo_anneal.analysis.results import ArmResult, mean
from ppo_anneal.analysis.study_result import StudyResult
from ppo_anneal.config.project import BEST_SCHEDULE, CONFIGURED
from ppo_anneal.report import sentences
from ppo_anneal.report.phrases import (
    action,
    assignments,
    confidence,
    evidence,
    interval,
    listed,
    number,
)
from ppo_anneal.report.report import Report


def answer(report: Report) -> list[str]:
    """One paragraph for the user's own run, then one for each study."""
    paragraphs = [your_run(report, *report.configured)] if report.configured else []
    return paragraphs + [
        f"{study.name}: {recommendation(report, study, None)}"
        for study in report.studies
        if set(study.arms[1:]) - {CONFIGURED}
        or study.controls.keys() - {(None, CONFIGURED)}
        or study.recommended(None) not in study.arms
    ]


def your_run(report: Report, study: StudyResult, arm: ArmResult) -> str:
    key, baseline = (None, CONFIGURED), study.baseline(None)
    comparison, schedules = study.comparisons.get(key), arm.config.describe_schedules()
    run = f"Your configured run ({schedules or 'no schedule'})"
    if comparison is None:
        article, name = "an", "evaluation_return"
        if "return" not in arm.column_names("evaluate"):
            article, name = "a", "final_return"
        reached = f"{article} {name} of {number(mean(study.all_scores[name][key]))}"
        return (
            f"{run} reached {reached}. Add a study without `tasks` under"
            " ablation.studies to compare it."
        )
    if comparison.verdict == "identical" and arm.config == baseline.config:
        return (
            f"{run} is the baseline, {baseline.name}, with a {study.metric} of"
            f" {number(study.table.scores[key].mean())}. To judge a schedule of your own, set a key"
            " under `schedule`."
        )
    if math.isnan(comparison.difference) or comparison.verdict in ("identical", "too_few_seeds"):
        return f"{run} {sentences.explain(study, key)}"

    doing, control = action(study.diagnostics, arm, baseline), study.controls.get(key)
    opening = {
        "better": doing[0].upper() + doing[1:],
        "worse": f"Don't {doing}",
        "equivalent": f"There is no need to {doing}",
        "inconclusive": f"There is no case yet to {doing}",
    }[comparison.verdict]
    if (
        comparison.verdict == "better"
        and control
        and control.verdict in ("constant_better", "equivalent")
    ):
        opening = (
            f"Use {sentences.constant_name(report, study, key)} rather than a schedule."
            f" Your run does beat {baseline.name}"
        )
    parts = [
        f"{opening}: {sentences.versus(study, key, baseline.name)} ({confidence(report.alpha)}"
        f" interval {interval(comparison)}).{sentences.smallness(study, key)}"
        + sentences.divergence(study, key),
        evidence(study.diagnostics, arm, baseline),
        *other_measure(study, arm),
    ]
    if comparison.verdict == "better" and schedules:
        parts.append(
            sentences.explain_control(report, study, key) if control else sentences.WITHOUT_CONTROLS
        )
    if comparison.verdict == "inconclusive":
        parts.append(sentences.more_seeds(study, None))
    if comparison.verdict in ("inconclusive", "equivalent"):
        parts.append(sentences.assumption(study, comparison.seeds))
    parts.append(f"{run} was compared with {study.name}/{baseline.name}.")
    return " ".join(filter(None, parts))


def recommendation(report: Report, study: StudyResult, task: str | None) -> str:
    name, baseline = study.recommended(task), study.arms[0]
    if name is None:
        whys = dict.fromkeys(study.decision(task).left_out.values())
        return f"There is nothing to pick: in each arm, {' or '.join(whys)}."
    called = _baseline_in_words(study, task)
    verdicts = [
        each for (on, arm), each in study.comparisons.items() if on == task and arm != CONFIGURED
    ]
    if name == baseline:
        parts = [f"Keep {called}. No arm is shown to be better."]
        if few := [each.seeds_needed for each in verdicts if each.verdict == "too_few_seeds"]:
            parts = [f"Keep {called} for now. A verdict takes at least {few[0]} seeds."]
        elif not study.decision(task).settled:
            parts.append(sentences.more_seeds(study, task))
    else:
        key, chosen, caveats = (task, name), name, _exceptions(study, name)
        if not sentences.is_overall(study, task):
            arm = study.results[key]
            changes = _changes(report, study, arm)
            chosen, caveats = (
                f"{name} ({changes})" if changes else name,
                [*other_measure(study, arm)],
            )
        elif study.study.options.search:  # it found other values for each task
            found = (
                (on, _changes(report, study, study.results[on, name])) for on in study.study.tasks
            )
            caveats += [f"On {on}, that is {changes}." for on, changes in found if changes]
        parts = [
            f"Use {chosen} rather than {called}: {sentences.versus(study, key, baseline)}."
            + sentences.divergence(study, key),
            *caveats,
            *_why_this_form(report, study, task, name),
            *_beside_yours(report, study, task, name),
        ]
        if not study.decision(task).settled:
            parts.append(sentences.more_seeds(study, task))
    if study.study.options.search and name != BEST_SCHEDULE:
        parts.append(sentences.explain_control(report, study, (task, BEST_SCHEDULE)))
    if sentences.is_overall(study, task):
        parts += _other_choices(study, name)
    return " ".join(parts)


def _baseline_in_words(study: StudyResult, task: str | None) -> str:
    """A search calls the user's settings `constant`, even if they hold a schedule."""
    tasks = study.study.tasks if sentences.is_overall(study, task) else [task]
    schedules = {study.baseline(each).config.describe_schedules() for each in tasks}
    if not study.study.options.search or not any(schedules):
        return study.arms[0]
    which = f"with {schedules.pop()}" if len(schedules) == 1 else "with their schedules"
    return f"your own settings ({study.arms[0]}, {which})"


def _changes(report: Report, study: StudyResult, arm: ArmResult) -> str:
    """What it changes in the baseline, and in the schedule at the top of params.yaml."""
    changes = arm.config.changes_from(study.baseline(arm.arm.task).config)
    if not study.study.options.tasks:
        yours = report.yours.changes_from(report.yours.without_schedules())
        differing = arm.config.changes_from(report.yours)
        changes |= {key: value for key, value in differing.items() if key in yours}
    return assignments(changes)


def _other_choices(study: StudyResult, name: str) -> list[str]:
    """The tasks whose own answer is another arm than the answer over all of them."""
    choices = {task: study.recommended(task) for task in study.study.tasks}
    others = [
        f"{arm} on {task}"
        for task, arm in choices.items()
        if arm not in (None, name, study.arms[0])
    ]
    return [f"That is over all tasks: task by task, use {listed(others)}."] if others else []


def _exceptions(study: StudyResult, name: str) -> list[str]:
    """The tasks on which the arm that is best over all of them is worse than the baseline."""
    found = study.comparisons.items()
    worse = [
        task for (task, arm), each in found if task and arm == name and each.verdict == "worse"
    ]
    return [f"On {listed(worse)}, though, it is worse."] if worse else []


def _why_this_form(report: Report, study: StudyResult, task: str | None, name: str) -> list[str]:
    """Why a schedule, or why a control in its place."""
    if (task, name) in study.controls:
        return [sentences.explain_control(report, study, (task, name))]
    arm = study.results[task or study.study.tasks[0], name]
    if (schedule := arm.arm.control_of) and not study.study.options.search:
        control = study.controls[task, schedule]
        does = {"constant_better": "beats", "equivalent": "does as well as"}.get(control.verdict)
        if does and control.constant == name:
            return [f"It is a constant, and {does} the schedule {schedule}."]
        ahead = control.constant == name and study.table.sign * control.difference < 0
        return [
            f"It is one of the constants that {schedule} was compared with"
            + (", and scores better than that schedule." if ahead else ".")
        ]
    scheduled = arm.config.scheduled() and not study.study.options.search
    return [sentences.WITHOUT_CONTROLS] if scheduled else []


def _beside_yours(report: Report, study: StudyResult, task: str | None, name: str) -> list[str]:
    """An arm may win in its own study, and still not reach what the user has."""
    if not report.configured or task or study.study.options.tasks:
        return []
    (host, yours), arm = report.configured, study.results[task, name]
    if host is study or study.metric not in host.all_scores:
        return []
    same_task = study.diagnostics.same_task(arm.config, yours.config)
    ours, theirs = (
        study.table.scores[task, name].mean(),
        host.all_scores[study.metric][None, CONFIGURED].mean(),
    )
    if same_task and study.table.sign * (ours - theirs) <= (study.margin(task) or 0):
        return [
            f"That holds on this study's base only: your own run already scores {number(theirs)}."
        ]
    return []


def in_full(report: Report, study: StudyResult) -> str:
    """Every verdict of one study, then its recommendation: the answer of a Python call."""
    parts = []
    for task in study.table.tasks:
        where = sentences.place(study, task)
        for arm in study.arms:
            if (task, arm) in study.comparisons:
                parts.append(f"{arm}{where} {sentences.explain(study, (task, arm))}")
            if (task, arm) in study.controls and not study.study.options.search:
                parts.append(sentences.explain_control(report, study, (task, arm)))
    parts.append(recommendation(report, study, None))
    if study.comparisons:
        parts.append(sentences.assumption(study, min(c.seeds for c in study.comparisons.values())))
    return " ".join(parts)
