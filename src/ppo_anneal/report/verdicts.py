"""The detail behind the pick, in words: each arm against the baseline, and each schedule against
the same settings held at one value."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ppo_anneal.analysis.formatting import listed, number
from ppo_anneal.analysis.score_table import Key
from ppo_anneal.analysis.study_result import StudyResult
from ppo_anneal.analysis.verdicts import ArmComparison, ControlComparison
from ppo_anneal.config.project import CONFIGURED
from ppo_anneal.report.names import label, with_settings
from ppo_anneal.report.phrases import confidence, gap, is_overall, sentences
from ppo_anneal.report.svg import Axis, score_axis

WORDS = {
    "too_few_seeds": "too few seeds",
    "not_comparable": "not comparable",
    "schedule_better": "the schedule wins",
    "constant_better": "one value wins",
}
WITHOUT_CONTROLS = (
    'One value throughout may do as well as the schedule: "controls: true" in the study finds out.'
)
BY_LUCK = "with this many comparisons, one could look so by luck."


class Effect(NamedTuple):
    """One verdict, as a row of the page."""

    arm: str
    comparison: ArmComparison | ControlComparison
    explanation: str

    @property
    def word(self) -> str:
        return in_words(self.comparison.verdict)


def in_words(verdict: str) -> str:
    return WORDS.get(verdict, verdict)


def against_baseline(study: StudyResult, task: str | None) -> list[Effect]:
    """The user's run has no row of its own if it has an arm's results."""
    return [
        Effect(arm, comparison, explain(study, (task, arm)))
        for (on, arm), comparison in study.comparisons.items()
        if on == task and not _repeats_an_arm(study, (task, arm))
    ]


def against_controls(study: StudyResult, task: str | None) -> list[Effect]:
    return [
        Effect(arm, control, explain_control(study, (task, arm)))
        for (on, arm), control in study.controls.items()
        if on == task and not _repeats_an_arm(study, (task, arm))
    ]


def effect_axis(study: StudyResult, task: str | None, effects: Sequence[Effect]) -> Axis:
    """It covers zero and the margin too."""
    margin = study.margin(task) or 0.0
    values = [-margin, margin]
    for _, each, _ in effects:
        values += [each.ci_low, each.difference, each.ci_high]
    return score_axis(values, study.table.higher_is_better)


def _repeats_an_arm(study: StudyResult, key: Key) -> bool:
    return key[1] == CONFIGURED and study.table.same_as.get(key) in study.arms


def interval(study: StudyResult, task: str | None, of: ArmComparison | ControlComparison) -> str:
    if not math.isfinite(of.ci_low + of.ci_high):
        return "unbounded"
    return f"{gap(study, task, of.ci_low, '+')} to {gap(study, task, of.ci_high, '+')}"


def versus(study: StudyResult, key: Key, other: str, by_tiebreak: bool = False) -> str:
    """Such as "return_auc 381 against 399, lower in all 10 seeds"."""
    table, name = study.table, study.metric
    if by_tiebreak and table.tiebreak and study.tiebreak:
        table, name = table.tiebreak, study.tiebreak
    ours, theirs = (table.scores[table.original((key[0], arm))].mean() for arm in (key[1], other))
    means = f"{name} {number(ours)} against {number(theirs)}"
    if is_overall(study, key[0]):
        means = f"{name} {gap(study, None, ours - theirs, '+')} of a task's range"
    our_seeds, their_seeds = table.paired(key, other)
    pairs = len(our_seeds)
    if pairs < 2 or ours == theirs:
        return means
    if ours > theirs:
        direction, count = "higher", (our_seeds > their_seeds).sum()
    else:
        direction, count = "lower", (our_seeds < their_seeds).sum()
    agreeing = f"all {pairs}" if count == pairs else f"{count} of {pairs}"
    return f"{means}, {direction} in {agreeing} seeds"


def _numbers(
    study: StudyResult, key: Key, other: str, of: ArmComparison | ControlComparison
) -> str:
    bounds = f"{confidence(study.study.alpha)} interval {interval(study, key[0], of)}"
    return f"{versus(study, key, other)} ({bounds})"


def explain(study: StudyResult, key: Key, subject: str = "It") -> str:
    """Its verdict against the baseline, as whole sentences."""
    comparison, baseline = study.comparisons[key], label(study, study.arms[0])
    if comparison.verdict == "not_comparable":
        return f"{subject} cannot be compared with {baseline}: {study.table.not_comparable[key]}."
    if comparison.verdict == "identical":
        return f"{subject} gave exactly the same results as {baseline}."
    if math.isnan(comparison.difference):
        return f"{subject} cannot be judged, because {study.metric} is undefined for some seeds."
    if comparison.verdict == "too_few_seeds":
        verdict = (
            f"{subject} cannot be judged on {comparison.seeds} seeds"
            f" ({versus(study, key, study.arms[0])}): that takes {comparison.seeds_needed} or more."
        )
        return sentences(verdict, divergence(study, key))
    relation = {
        "better": "is better than",
        "worse": "is worse than",
        "equivalent": "is as good as",
        "inconclusive": "is not shown to differ from",
    }[comparison.verdict]
    return sentences(
        f"{subject} {relation} {baseline}: {_numbers(study, key, study.arms[0], comparison)}.",
        _why_open(comparison),
        _smallness(study, key, study.arms[0], comparison),
        divergence(study, key),
    )


def _why_open(comparison: ArmComparison) -> str:
    if comparison.open_because == "many_comparisons":
        return f"Alone, that interval would give a verdict, but {BY_LUCK}"
    if comparison.open_because == "unseen_failures":
        return _too_few_for_failures(comparison.seeds)
    return ""


def _smallness(
    study: StudyResult, key: Key, other: str, of: ArmComparison | ControlComparison
) -> str:
    margin = study.table.margin(key, other)
    if of.verdict in ("equivalent", "inconclusive") or not margin or abs(of.difference) >= margin:
        return ""
    return f"The gap is small: inside the margin of {gap(study, key[0], margin)}."


def divergence(study: StudyResult, key: Key) -> str:
    """A sentence, if any of the arm's seeds diverged."""
    tasks = study.study.longest_tasks if is_overall(study, key[0]) else [key[0]]
    diverged = [each for task in tasks for each in study.results[task, key[1]].diverged]
    verb = "failed" if study.made_elsewhere else "diverged"
    return f"{sum(diverged)} of its {len(diverged)} runs {verb}." if any(diverged) else ""


def control_verdict(study: StudyResult, key: Key) -> str:
    """Whether the schedule was needed, as a sentence without its full stop."""
    control = study.controls[key]
    if math.isnan(control.difference):
        return "Whether the schedule is needed cannot be judged, because a score is undefined"
    if control.constant in study.table.mixtures:
        rival = "each task's best single value"
    elif study.study.options.search and control.constant == study.recommended(key[0]):
        rival = label(study, control.constant)  # the pick's many settings stand just before
    else:
        rival = with_settings(study, key[0], control.constant)
    # The user's own settings may have a schedule too, of which this says nothing.
    schedule = "The search's schedule" if study.study.options.search else "The schedule"
    verdict = {
        "schedule_better": f"beats each single value that was tried, the best being {rival}",
        "constant_better": f"loses to {rival}",
        "equivalent": f"is not needed, since {rival} does as well",
        "inconclusive": f"is not shown to beat {rival}",
    }[control.verdict]
    return f"{schedule} {verdict}"


def explain_control(study: StudyResult, key: Key) -> str:
    """The same with its numbers, as whole sentences."""
    control = study.controls[key]
    if math.isnan(control.difference):
        return f"{control_verdict(study, key)}."
    return sentences(
        f"{control_verdict(study, key)}: {_numbers(study, key, control.constant, control)}.",
        _why_control_is_open(study, key),
        _smallness(study, key, control.constant, control),
    )


def _why_control_is_open(study: StudyResult, key: Key) -> str:
    control = study.controls[key]
    if control.verdict != "inconclusive":
        return ""
    if control.seeds < control.fewest_seeds:
        return f"Showing that lead to be real would take {control.fewest_seeds} seeds or more."
    if control.ci_low > 0 or control.ci_high < 0:
        return f"That interval misses zero, but other values were tried too, and {BY_LUCK}"
    ours, theirs = study.table.paired(key, control.constant)
    if len(ours) and ((ours > theirs).all() or (ours < theirs).all()):
        return _too_few_for_failures(control.seeds)
    return ""


def _too_few_for_failures(seeds: int) -> str:
    return f"The seeds agree, but {seeds} are too few to rule out a rare failure."


def effects_of_schedules(study: StudyResult, key: Key) -> str:
    """What the arm's schedules did to the telemetry that they act on. It may be empty."""
    if is_overall(study, key[0]) or key[1] == study.arms[0]:
        return ""
    arm, baseline = study.results[key], study.baseline(key[0])
    effects = [
        study.diagnostics.effect_in_words(name, arm, baseline) for name in arm.config.scheduled()
    ]
    facts = dict.fromkeys(filter(None, effects))
    return f"Late in training, {listed(facts)}." if facts else ""


def uncontrolled(study: StudyResult, task: str | None) -> list[str]:
    """The scheduled arms that were not compared with a single value."""
    if study.study.options.search or is_overall(study, task):
        return []
    return [
        label(study, effect.arm)
        for effect in against_baseline(study, task)
        if study.results[task, effect.arm].config.scheduled()
        and (task, effect.arm) not in study.controls
    ]
