"""The report's sentences and tables, as plain text that each output escapes in its own way."""

import json
import math

import numpy as np

from ppo_anneal.analysis.diagnosis import unscheduled_changes
from ppo_anneal.analysis.results import mean
from ppo_anneal.analysis.scores import SCORES, reached_threshold
from ppo_anneal.analysis.statistics import interquartile_mean
from ppo_anneal.analysis.studies import Report, Study
from ppo_anneal.analysis.verdicts import Comparison

Table = list[list[str]]  # the header, then the rows


def number(value: float | np.ndarray, sign: str = "") -> str:
    value = float(value)
    if not math.isfinite(value):
        return "–"
    text = f"{value:{sign},.0f}" if 99.5 <= abs(value) < 1e9 else f"{value:{sign}.3g}"
    return text.replace("-", "−") if value else "0"


def interval(own: Comparison) -> str:
    return (
        f"{number(own.ci_low, '+')} to {number(own.ci_high, '+')}"
        if math.isfinite(own.ci_low)
        else "unbounded"
    )


def _about(seeds: int | None) -> str:
    if seeds is None or seeds > 1000:
        return "over 1,000"
    return f"about {float(f'{seeds:.2g}'):,.0f}"


def explain(study: Study, own: Comparison) -> str:
    """The verdict as the end of a sentence that starts with the arm's name."""
    score, baseline = SCORES[study.metric], study.baseline.name
    effect = f"{number(own.difference, '+')} in {score.title}"
    if own.verdict == "identical":
        return f"gave exactly the same results as {baseline}."
    if own.verdict == "too_few_seeds":
        return (
            f"cannot be judged against {baseline} with {own.seeds} seeds ({effect}): a verdict"
            f" takes at least {own.seeds_needed}."
        )
    if own.verdict != "inconclusive":
        return (
            f"is {own.verdict} than {baseline}: {effect} ({confidence(study.alpha)} interval"
            f" {interval(own)},"
            f" adjusted p = {own.p_adjusted:.2g})."
        )
    if math.isnan(own.difference):
        return (
            f"cannot be judged against {baseline}, because {score.title} is undefined for some"
            " seeds."
        )
    if own.ci_low == own.ci_high == own.difference == 0:
        return (
            f"is inconclusive against {baseline}: the arms tie on {score.title} in every seed, so"
            " this score cannot tell them apart."
        )
    bounds = (
        f"Effects below {number(own.ci_low, '+')} or above {number(own.ci_high, '+')} are ruled out"
    )
    if own.p_value <= study.alpha:
        largest = number(max(abs(own.ci_low), abs(own.ci_high)))
        bounds = (
            "That would count in a single test, but not among this study's several (adjusted p ="
            f" {own.p_adjusted:.2g}). Effects larger than {largest} are ruled out"
        )
    settle = f"{_about(own.seeds_needed)} seeds would settle one of the observed size"
    return f"is inconclusive against {baseline}: {effect}. {bounds}, and {settle}."


def confidence(alpha: float) -> str:
    return f"{100 * (1 - alpha):g}%"


def answer(report: Report) -> list[str]:
    """What the reader came for: their own run first, then the studies in one sentence."""
    sentences = []
    if report.configured:
        study, arm = report.configured
        traits = arm.run.describe_schedules() or "no schedule"
        if keys := unscheduled_changes(arm, study.baseline):
            traits += f"; it also differs in {keys}"
        subject = f"Your configured run ({traits})"
        own = next((own for own in study.comparisons if own.arm == arm.name), None)
        evaluation = number(mean(study.scores[arm.name]["evaluation_return"]))
        alone = (
            f"reached an evaluation return of {evaluation}. Add a study under ablation.studies to"
            " compare it."
        )
        sentences.append(f"{subject} {explain(study, own) if own else alone}")
    others = [
        (study, own)
        for study in report.studies
        for own in study.comparisons
        if not report.configured or own.arm != report.configured[1].name
    ]
    parts = []
    for verdict in ("better", "worse"):
        if names := [f"{study.name}/{own.arm}" for study, own in others if own.verdict == verdict]:
            parts.append(f"{verdict} for {', '.join(names)}")
    for verdict in ("inconclusive", "identical", "too_few_seeds"):
        if count := sum(own.verdict == verdict for _, own in others):
            parts.append(
                f"{verdict.replace('_', ' ')} for {count} {'arm' if count == 1 else 'arms'}"
            )
    if parts:
        sentences.append(
            f"On {SCORES[report.metric].title}, the studies' verdict is {'; '.join(parts)}."
        )
    return sentences


def verdict_table(study: Study) -> Table:
    def score(arm: str) -> str:
        return number(study.scores[arm][study.metric].mean())

    return [
        [
            "arm",
            study.metric,
            "difference",
            f"{confidence(study.alpha)} interval",
            "p",
            "adjusted p",
            "verdict",
        ],
        [study.baseline.name, score(study.baseline.name), "", "", "", "", "baseline"],
        *(
            [
                own.arm,
                score(own.arm),
                number(own.difference, "+"),
                interval(own),
                f"{own.p_value:.2g}",
                f"{own.p_adjusted:.2g}",
                own.verdict,
            ]
            for own in study.comparisons
        ),
    ]


def exploratory_table(study: Study) -> Table:
    improved = {own.arm: f"{own.share_improved:.0%}" for own in study.comparisons}
    rows = []
    for arm in study.arms:
        scores, seeds = study.scores[arm.name], len(arm.seeds)
        final, reached = scores["final_return"], reached_threshold(arm).any(1).sum()
        steps = number(scores["steps_to_threshold"].mean())
        rows.append(
            {
                "arm": arm.name,
                "final return": number(final.mean()),
                "its interquartile mean": number(interquartile_mean(final)),
                "its worst seed": number(final.min()),
                "evaluation return": number(scores["evaluation_return"].mean()),
                "seeds improved": improved.get(arm.name, ""),
                "steps to threshold (seeds there)": "–"
                if arm.reward_threshold is None
                else f"{steps} ({reached}/{seeds})",
                "diverged seeds": str(arm.diverged.sum()),
            }
        )
    return [list(rows[0]), *(list(row.values()) for row in rows)]


def stability_table(study: Study) -> Table:
    names = (
        "max_drawdown",
        "value_loss_spread",
        "approx_kl_spread",
        "ratio_spread",
        "kl_stop_rate",
    )
    return [
        ["arm", *(SCORES[name].title for name in names)],
        *(
            [arm, *(number(own[name].mean()) for name in names)]
            for arm, own in study.scores.items()
        ),
    ]


def settings_table(study: Study) -> Table:
    """The baseline's values of the settings that differ, then what each arm changes."""
    differing = study.differing_settings()
    rows = []
    for index, arm in enumerate(study.arms):
        own = [
            f"{key} = {json.dumps(values[index], ensure_ascii=False)}"
            for key, values in differing.items()
            if not index or values[index] != values[0]
        ]
        rows.append([arm.name, ", ".join(own) or "the same as the baseline"])
    return [["arm", "settings"], *rows]


def grouped_warnings(study: Study) -> list[tuple[str, str]]:
    """(arms, message), with a message that several arms share said once."""
    arms: dict[str, list[str]] = {}
    for arm, message in study.warnings:
        arms.setdefault(message, []).append(arm)
    return [(", ".join(names), message) for message, names in arms.items()]
