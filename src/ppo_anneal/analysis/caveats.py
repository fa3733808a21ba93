"""Signs that a comparison is not what the user thinks, and all of a study's warnings."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ppo_anneal.analysis.formatting import number
from ppo_anneal.analysis.results import ArmResult, mean, starting_return
from ppo_anneal.analysis.study_result import StudyResult
from ppo_anneal.config.project import BEST_CONSTANT, BEST_SCHEDULE, CONFIGURED

LARGE_MARGIN = 0.25  # of what the baseline learned
EDGE = 0.1  # of a searched range


class Warning(NamedTuple):
    task: str | None
    arm: str
    message: str


def unscheduled_changes(arm: ArmResult, baseline: ArmResult) -> str:
    changes = arm.config.changes_from(baseline.config)
    return ", ".join(key for key in changes if not key.startswith("schedule."))


def confounded(study: StudyResult, arm: ArmResult) -> Iterator[str]:
    """A study's own arms say what they change. The configured run does not get their `base`."""
    baseline = study.baseline(arm.arm.task)
    if arm.name == CONFIGURED and (keys := unscheduled_changes(arm, baseline)):
        yield (
            f"It differs from {baseline.name} in {keys}, so its verdict is not about a schedule"
            " alone. Move those settings from the first study to the top of params.yaml."
        )


def other_measure(study: StudyResult, arm: ArmResult) -> Iterator[str]:
    baseline = study.baseline(arm.arm.task)
    if reason := study.table.not_comparable.get((arm.arm.task, arm.name)):
        yield f"It cannot be compared with {baseline.name}: {reason}."
        return
    changes = arm.config.changes_from(baseline.config)
    for setting, meaning in study.diagnostics.changes_the_score(study.score).items():
        if any(key == setting or key.startswith(f"{setting}.") for key in changes):
            yield f"It differs from {baseline.name} in {setting}: {meaning}."


def no_effect(study: StudyResult, arm: ArmResult) -> Iterator[str]:
    twin = study.results[study.table.original((arm.arm.task, arm.name))]
    if keys := ", ".join(arm.config.changes_from(twin.config)):
        yield (
            f"Its results are identical to those of {twin.name}, so the change in {keys}"
            " had no effect: make it larger."
        )
    elif twin is not arm and arm.name not in (CONFIGURED, BEST_CONSTANT):
        yield (
            f"Its settings and results are identical to those of {twin.name}: change a key under"
            " schedule to test something else."
        )


def stuck_score(study: StudyResult, arm: ArmResult) -> Iterator[str]:
    key = (arm.arm.task, arm.name)

    def stuck(name: str) -> bool:
        scores = study.all_scores[name]
        pooled = np.concatenate([scores[key[0], other] for other in study.arms])
        best = pooled.max() if study.score_kinds[name].higher_is_better else pooled.min()
        return bool(np.isclose(scores[key], best, rtol=1e-3, atol=0).mean() > 0.5)

    if study.tiebreak and not stuck(study.tiebreak):  # which then tells the arms apart
        return
    if len(arm.seeds) > 2 and len(study.arms) > 1 and stuck(study.metric):
        other_scores = (
            f"set ablation.metric to {name}, or "
            for name in ("return_auc", "steps_to_threshold", "evaluation_return")
            if name in study.all_scores
            if np.isfinite(study.all_scores[name][key]).all() and not stuck(name)
        )
        yield (
            f"Most seeds are stuck at one value of {study.metric}"
            f" ({number(np.median(study.table.scores[key]))}). Such a ceiling or floor hides"
            f" differences: {next(other_scores, '')}change {study.diagnostics.length_setting}."
        )


def large_margin(study: StudyResult, arm: ArmResult) -> Iterator[str]:
    margin = study.study.margin(arm.arm.task)
    if isinstance(margin, float) and arm is study.baseline(arm.arm.task):
        score = mean(study.table.scores[arm.arm.task, arm.name])
        start = starting_return(mean(arm.returns, 0))
        size = max(score - start, 0) if study.score.is_return else abs(score)
        if margin > LARGE_MARGIN * size:
            what = "what the baseline learned" if study.score.is_return else "the baseline's score"
            yield (
                f"The margin of {margin:g} is large beside {what} ({number(size)} in"
                f" {study.metric}), so `equivalent` says little: lower the study's margin, or raise"
                f" {study.diagnostics.length_setting}."
            )


def at_the_edge(study: StudyResult, arm: ArmResult) -> Iterator[str]:
    """A range that ends where the setting does has nothing beyond it."""
    if arm.name not in (BEST_CONSTANT, BEST_SCHEDULE) or not study.study.options.search:
        return
    if not study.study.options.search.ranges:  # the usual ones, where most settings matter little
        return
    for tunable in study.study.tunables(arm.arm.task):
        if tunable.choices:
            continue
        found = {tunable.name: arm.config.value_of(tunable.key)}
        if tunable.scheduled:
            found[f"{tunable.name}_final"] = arm.config.schedules()[tunable.name].final
        limits = arm.config.schedulable().get(tunable.name)
        for label, value in found.items():
            place = tunable.position(value)
            if place is None or EDGE < place < 1 - EDGE or not 0 <= place <= 1:
                continue
            side, end = ("lower", tunable.low) if place < 0.5 else ("upper", tunable.high)
            if not limits or end not in (limits.lowest, limits.highest):
                yield (
                    f"Its {label} of {value:.3g} is at the {side} edge of the range"
                    f" {tunable.describe()}, and a better value may lie beyond: widen"
                    f" search.ranges.{tunable.name}."
                )


CAVEATS = (confounded, other_measure, no_effect, stuck_score, large_margin, at_the_edge)


def warnings_of(study: StudyResult) -> list[Warning]:
    warnings: list[Warning] = []
    if study.made_elsewhere:  # every piece of advice names a setting of ours
        return warnings
    for arm in study.members:
        if arm.arm.control_of:
            continue
        messages = study.diagnostics.diagnose(arm)
        if not arm.diverged.all():  # or that is all there is to say
            for check in CAVEATS:
                messages += check(study, arm)
        warnings += [Warning(arm.arm.task, arm.name, message) for message in messages]
    return warnings
