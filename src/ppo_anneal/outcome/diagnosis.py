"""Signs that an arm did not learn, or that a comparison is not what the user thinks."""

from collections.abc import Iterator

import numpy as np

from ppo_anneal.analysis.formatting import number
from ppo_anneal.analysis.repeats import TELLING_VALUES
from ppo_anneal.analysis.results import ArmResult, mean
from ppo_anneal.analysis.task_scores import TaskScores

LARGE_MARGIN = 0.25  # of what the baseline learned
EDGE = 0.1  # of a searched range


def other_measure(scores: TaskScores, arm: ArmResult) -> Iterator[str]:
    baseline = scores.trained_baseline
    if reason := scores.not_comparable(scores.metric).get(arm.name):
        yield f"It cannot be compared with {baseline.name}: {reason}."
        return
    changes, score = arm.config.changes_from(baseline.config), scores.kinds[scores.metric]
    for setting, meaning in scores.diagnostics.changed_measures(changes, score).items():
        yield f"It differs from {baseline.name} in {setting}: {meaning}."


def no_effect(scores: TaskScores, arm: ArmResult) -> Iterator[str]:
    """Equal scores may be a tie. Only equal telemetry shows that a setting did nothing."""
    twin = scores.results[scores.same_as(arm.name)[0]]
    if twin is not arm and scores.study.role(arm.name) in ("other", "unchanged"):
        yield (
            f"Its settings and results are identical to those of {twin.name}: change a key under"
            " schedule to test something else."
        )
    table = arm.ordered[0].table("train")
    measured = [values for name, values in table.columns.items() if name.startswith("train/")]
    if twin is not arm or len(np.unique(measured)) < TELLING_VALUES:
        return
    for other in scores.results.values():
        if other is arm:
            return
        pairs = zip(arm.ordered, other.ordered, strict=False)
        differs = scores.is_trained(other.name) and other.config != arm.config
        if differs and all(a.signature == b.signature for a, b in pairs):
            yield (
                f"Its results are identical to those of {other.name}, so the change in"
                f" {', '.join(arm.config.changes_from(other.config))} had no effect: make it"
                " larger."
            )
            return


def stuck_score(scores: TaskScores, arm: ArmResult) -> Iterator[str]:
    def stuck(name: str) -> bool:
        by_arm = scores.scores_by(name)
        pooled = np.concatenate([by_arm[other] for other in scores.arms])
        best = (np.fmax if scores.kinds[name].higher_is_better else np.fmin).reduce(pooled)
        return bool(np.isclose(by_arm[arm.name], best, rtol=1e-3, atol=0).mean() > 0.5)

    if len(arm.seeds) < 3 or len(scores.arms) < 2 or not stuck(scores.metric):
        return
    if scores.learned_nothing or (scores.tiebreak and not stuck(scores.tiebreak)):
        return
    other_scores = (
        f"set ablation.metric to {name}, or "
        for name in ("return_auc", "steps_to_threshold", "evaluation_return")
        if name in scores.kinds
        if np.isfinite(scores.scores_by(name)[arm.name]).all() and not stuck(name)
    )
    yield (
        f"Most seeds are stuck at one value of {scores.metric}"
        f" ({number(np.median(scores.scores_by(scores.metric)[arm.name]))}). Such a ceiling or"
        f" floor hides differences: {next(other_scores, '')}change"
        f" {scores.diagnostics.length_setting}."
    )


def large_margin(scores: TaskScores, arm: ArmResult) -> Iterator[str]:
    margin, is_return = scores.study.margin(scores.task), scores.kinds[scores.metric].is_return
    if not isinstance(margin, float) or arm.name != scores.baseline:
        return
    score = float(mean(scores.scores_by(scores.metric)[arm.name]))
    size = max(score - scores.starts.get(arm.name, np.nan), 0) if is_return else abs(score)
    if margin > LARGE_MARGIN * size:
        what = "what the baseline learned" if is_return else "the baseline's score"
        yield (
            f"The margin of {margin:g} is large beside {what} ({number(size)} in {scores.metric}),"
            " so `equivalent` says little: lower the study's margin, or raise"
            f" {scores.diagnostics.length_setting}."
        )


def at_the_edge(scores: TaskScores, arm: ArmResult) -> Iterator[str]:
    """A range that ends where the setting does has nothing beyond it."""
    search = scores.study.options.search
    # With the usual ranges, most settings matter little.
    if not search or not search.ranges or not scores.study.is_tuned(arm.name):
        return
    for tunable in scores.study.tunables(scores.task):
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


CHECKS = (other_measure, no_effect, stuck_score, large_margin, at_the_edge)


def warnings_of(scores: TaskScores) -> list[tuple[str, str]]:
    """Return (arm, message) for the arms that we train, since the advice names their settings."""
    warnings = []
    for name in filter(scores.is_trained, scores.arms):
        arm = scores.results[name]
        messages = scores.diagnostics.diagnose(arm)
        if not arm.diverged.all():  # or that is all there is to say
            for check in CHECKS:
                messages += check(scores, arm)
        warnings += [(name, message) for message in messages]
    return warnings
