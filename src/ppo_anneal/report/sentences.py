"""Each verdict as sentences, in plain text that each output escapes in its own way."""

import math

import numpy as np

from ppo_anneal.analysis.formatting import number
from ppo_anneal.analysis.score_table import Key
from ppo_anneal.analysis.statistics import unseen_rate
from ppo_anneal.analysis.study_result import StudyResult
from ppo_anneal.analysis.verdicts import ControlComparison
from ppo_anneal.report.phrases import assignments, confidence, evidence, interval
from ppo_anneal.report.report import Report

WITHOUT_CONTROLS = (
    "This does not show that a schedule is needed: a schedule also has another average value, and a"
    " constant may do as well. Set `controls: true` to find out."
)
SEVERAL = " That would count in a single test, but not among this study's several."


def is_overall(study: StudyResult, task: str | None) -> bool:
    return task is None and bool(study.study.options.tasks)


def place(study: StudyResult, task: str | None) -> str:
    """Such as " on pendulum". Empty in a study without tasks."""
    if task:
        return f" on {task}"
    return " over all tasks" if is_overall(study, task) else ""


def score_name(study: StudyResult, task: str | None) -> str:
    return f"normalised {study.metric}" if is_overall(study, task) else study.metric


def versus(study: StudyResult, key: Key, other: str) -> str:
    """Such as "return_auc 381 against 399, lower in all 10 seeds"."""
    ours, theirs = study.table.paired(study.table.original(key), other)
    higher, seeds = ours.mean() >= theirs.mean(), len(ours)
    count = int(((ours > theirs) if higher else (ours < theirs)).sum())
    agree = f"all {seeds}" if count == seeds > 1 else f"{count} of {seeds}"
    means = f"{number(ours.mean())} against {number(theirs.mean())}"
    if is_overall(study, key[0]):
        means = f"{number(ours.mean() - theirs.mean(), '+')} over the tasks"
    return (
        f"{score_name(study, key[0])} {means}, {'higher' if higher else 'lower'} in {agree} seeds"
    )


def more_seeds(study: StudyResult, task: str | None) -> str:
    """Seeds added by hand would be tested twice, so this points to `max_seeds`."""
    decision = study.decision(task)
    if decision.seeds_to_settle is None:
        return ""
    advice = f"give the study `max_seeds: {decision.seeds_to_settle}`"
    if study.study.options.search:
        advice += " (`--max-seeds` in `ppo-anneal search`)"
    return f"To settle it, {advice}: about {decision.learners_to_settle} more learners."


def assumption(study: StudyResult, seeds: int) -> str:
    rate = unseen_rate(seeds, study.study.alpha)
    return (
        f"A verdict assumes that no rare failure was missed: one that struck in none of {seeds}"
        f" seeds may still strike in up to {rate:.0%} of runs."
    )


def divergence(study: StudyResult, key: Key) -> str:
    """A sentence that starts with a space, if any of the arm's seeds diverged."""
    tasks = study.study.tasks if is_overall(study, key[0]) else [key[0]]
    each = np.concatenate([study.results[task, key[1]].diverged for task in tasks])
    return f" {each.sum()} of its {len(each)} runs diverged." if each.any() else ""


def explain(study: StudyResult, key: Key) -> str:
    """The verdict as the end of a sentence that starts with the arm's name."""
    return _verdict(study, key) + divergence(study, key)


def _verdict(study: StudyResult, key: Key) -> str:
    comparison, baseline, alpha = study.comparisons[key], study.arms[0], study.study.alpha
    metric, margin = score_name(study, key[0]), study.table.margins.get(key[0])
    effect = f"{number(comparison.difference, '+')} in {metric}"
    bounds = f"{confidence(alpha)} interval {interval(comparison)}"
    match comparison.verdict:
        case "not_comparable":
            return f"cannot be compared with {baseline}: {study.table.not_comparable[key]}."
        case "identical":
            return f"gave exactly the same results as {baseline}."
        case "too_few_seeds":
            return (
                f"cannot be judged against {baseline} with {comparison.seeds} seeds ({effect}): a"
                f" verdict takes at least {comparison.seeds_needed}."
            )
        case "equivalent":
            return (
                f"is equivalent to {baseline}: {effect} ({bounds}),"
                f" inside the margin of {number(margin)}."
            )
        case "better" | "worse":
            return (
                f"is {comparison.verdict} than {baseline}: {effect} ({bounds}, adjusted p ="
                f" {comparison.p_adjusted:.2g}).{smallness(study, key)}"
            )
    if math.isnan(comparison.difference):
        return f"cannot be judged against {baseline}, because {metric} is undefined for some seeds."
    if comparison.ci_low == comparison.ci_high == comparison.difference == 0:
        return (
            f"is inconclusive against {baseline}: the arms tie on {metric} in every seed, so this"
            " score cannot tell them apart."
        )
    several = ""
    if comparison.ci_low * comparison.ci_high > 0:
        several = f"{SEVERAL.rstrip('.')} (adjusted p = {comparison.p_adjusted:.2g})."
    elif max(-comparison.ci_low, comparison.ci_high) < (study.table.margin(key, baseline) or 0):
        several = " That would be equivalent in a single test, but not among this study's several."
    return f"is inconclusive against {baseline}: {effect} ({bounds}).{several}"


def smallness(study: StudyResult, key: Key) -> str:
    comparison, margin = study.comparisons[key], study.table.margin(key, study.arms[0])
    if not margin or abs(comparison.difference) >= margin:
        return ""
    certain = max(abs(comparison.ci_low), abs(comparison.ci_high)) < margin
    return (
        f" The effect {'is' if certain else 'looks'} small: inside the margin of {number(margin)}."
    )


def constant_name(report: Report, study: StudyResult, key: Key) -> str:
    if is_overall(study, key[0]):
        name = study.controls[key].constant
        return "each task's best constant" if name in study.table.mixtures else name
    return f"a constant {assignments(report.constant_settings(study, *key))}"


def explain_control(report: Report, study: StudyResult, key: Key) -> str:
    """Whether the schedule was needed, as whole sentences."""
    control, constant = study.controls[key], constant_name(report, study, key)
    if math.isnan(control.difference):
        return "It cannot be judged against a constant, because a score is undefined."
    numbers = (
        f"{versus(study, key, control.constant)} ({confidence(study.study.alpha)} interval"
        f" {interval(control)})"
    )
    margin = study.table.margin(key, control.constant) or 0
    small = " The gap is small: inside the margin." if abs(control.difference) < margin else ""
    # The user's own settings may have a schedule too, of which this says nothing.
    schedule = "The search's schedule" if study.study.options.search else "The schedule"
    return {
        "schedule_better": (
            f"{schedule} beats each of its constants. Against the best, {constant}:"
            f" {numbers}.{small}"
        ),
        "constant_better": f"{schedule} loses to {constant}: {numbers}.{small}",
        "equivalent": f"{schedule} is not needed, since {constant} does as well: {numbers}.",
        "inconclusive": f"{schedule} is not shown to beat {constant}: {numbers}."
        + _why_open(control),
    }[control.verdict]


def _why_open(control: ControlComparison) -> str:
    if control.seeds < control.fewest_seeds:
        return f" Showing that lead to be real would take {control.fewest_seeds} seeds or more."
    return SEVERAL if control.ci_low * control.ci_high > 0 else ""


def describe(study: StudyResult, key: Key) -> str:
    """The arm's line in the report, as whole sentences."""
    comparison = study.comparisons.get(key)
    if comparison is None:
        scores = study.table.scores[key]
        score = (
            "" if is_overall(study, key[0]) else f"Its {study.metric} is {number(scores.mean())}. "
        )
        return f"{score}Every other arm is compared with it."
    if math.isnan(comparison.difference) or is_overall(study, key[0]):
        return f"It {explain(study, key)}"
    result, baseline = study.results[key], study.baseline(key[0])
    against = versus(study, key, baseline.name)
    return " ".join(
        filter(
            None,
            [
                f"It {explain(study, key)} Its {against.replace(' ', ' is ', 1)}.",
                evidence(study.diagnostics, result, baseline),
            ],
        )
    )
