"""What the report draws: effects, learning curves, schedules, searches and profiles."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ppo_anneal.analysis.formatting import number
from ppo_anneal.analysis.results import ArmResult, mean
from ppo_anneal.analysis.study_result import StudyResult
from ppo_anneal.config.project import ADAPTIVE
from ppo_anneal.report.svg import Chart, Series, chart

MAX_POINTS, COLOURS = 120, 6


def effect_bar(
    comparison: Any, peers: Sequence[Any], margin: float | None
) -> dict[str, float] | None:
    """Where its interval, its estimate, zero and the margin lie, in percent of one shared scale."""
    if math.isnan(comparison.difference):
        return None
    ends = [end for each in peers for end in (each.ci_low, each.difference, each.ci_high)]
    finite = [0.0, margin or 0.0, -(margin or 0.0), *filter(math.isfinite, ends)]
    low, span = min(finite), max(finite) - min(finite) or 1
    places = {
        "zero": 0.0,
        "estimate": comparison.difference,
        "low": comparison.ci_low,
        "high": comparison.ci_high,
    }
    places |= {"margin_low": -(margin or 0), "margin_high": margin or 0}
    return {
        name: round(min(max(2 + 96 * (value - low) / span, 0), 100), 1)
        for name, value in places.items()
    }


def _series(
    arm: ArmResult, curves: np.ndarray, style: str, label: str, band: bool = False
) -> Series:
    """The mean over seeds, over at most MAX_POINTS stretches of updates."""
    size = math.ceil(len(arm.steps) / MAX_POINTS)
    padded = np.pad(curves, ((0, 0), (0, -len(arm.steps) % size)), constant_values=np.nan)
    thinned = mean(padded.reshape(len(curves), -1, size), 2)
    centre = mean(thinned, 0)
    error = np.sqrt(mean((thinned - centre) ** 2, 0) / max(len(curves) - 1, 1))
    steps = np.append(arm.steps[size - 1 : -1 : size], arm.steps[-1])
    return Series(label, style, steps, centre, error if band else None)


def arm_charts(study: StudyResult, task: str | None, name: str) -> Iterator[Chart]:
    """Its learning curve, then each schedule and what that acts on, beside its controls."""
    arm, baseline = study.results[task, name], study.baseline(task)
    drawn = [(baseline, "base", baseline.name)] if arm is not baseline else []
    for index, control in enumerate(study.table.constants.get((task, name), ())):
        result = study.results[task, control]
        starts = (result.config.schedules().get(key) for key in arm.config.scheduled())
        levels = ", ".join(
            f"{each.start:.3g}" for each in starts if each and each.start is not None
        )
        if result.config != baseline.config:
            drawn.append((result, f"control c{index % (COLOURS - 1) + 1}", f"constant {levels}"))
    drawn.append((arm, "c0", name))

    def of(title: str, column: str, band: bool = False, **options: Any) -> Chart:
        series = [
            _series(
                each,
                each.returns if column == "returns" else each.curves(column),
                style,
                label,
                band and "control" not in style,
            )
            for each, style, label in drawn
        ]
        return chart(
            title,
            study.diagnostics.step_name,
            [each for each in series if np.isfinite(each.y).any()] or series[-1:],
            **options,
        )

    peers = study.comparable(task)
    means = np.concatenate([mean(each.returns, 0) for each in peers])
    yield of(
        "episode return", "returns", True, y_range=[np.fmin.reduce(means), np.fmax.reduce(means)]
    )
    for setting in arm.config.scheduled():
        yield of(f"{setting}, as applied", f"schedule/{setting}")
        words = study.diagnostics.words_for(setting, arm.config)
        if words.effect_column:
            yield of(words.effect_title.removeprefix("the "), words.effect_column)
    for ramp in arm.config.ramps():
        yield of(f"{ramp}, as applied", f"schedule/{ramp}")
    for title, column in study.diagnostics.more_curves(arm):
        yield of(title, column, True)


def search_charts(study: StudyResult, task: str | None) -> Iterator[Chart]:
    """For each setting: the constants' scores by level, and the schedules' by start and end."""
    search = study.study.options.search
    assert search
    start_key = study.baseline(task).config.start_key
    scored = [row for row in study.candidates if row["score"] is not None and row["task"] == task]

    def dots(side: str, x: str, y: str) -> list[Series]:
        rows = [row for row in scored if row["side"] == side]
        xs, ys, scores, chosen = (
            np.array([row[key] for row in rows]) for key in (x, y, "score", "chosen")
        )
        rank = np.argsort(np.argsort(study.table.sign * scores)) / max(len(rows) - 1, 1)
        shade = 0.04 + 0.96 * rank**3 if side == "schedule" else np.full(len(rows), 0.5)
        label = "candidates, fuller is better" if side == "schedule" else "candidates"
        best = chosen.astype(bool)
        return [
            Series(label, "c0", xs, ys, dots=shade),
            Series(
                f"chosen: {number(scores[best].sum())} on the tuning seeds",
                "c1",
                xs[best],
                ys[best],
                dots=np.ones(best.sum()),
            ),
        ]

    for name in search.ranges:
        if name == ADAPTIVE:
            continue
        log = search.is_logarithmic(name)
        yield chart(
            f"constants: {study.metric}",
            name,
            dots("constant", start_key(name), "score"),
            (log, False),
        )
        end, title, log_end = f"schedule.{name}_final", f"schedules: {name} at the end", log
        if name == "policy_lr" and ADAPTIVE in search.ranges:
            end, title, log_end = (
                f"schedule.{ADAPTIVE}",
                "adaptive rates: target KL",
                search.is_logarithmic(ADAPTIVE),
            )
        yield chart(
            title, f"{name} at the start", dots("schedule", start_key(name), end), (log, log_end)
        )


def performance_profile(study: StudyResult) -> Chart:
    """The share of runs, over tasks and seeds, above each level (Agarwal et al., 2021)."""
    levels, series = np.linspace(0, 1, 101), []
    for index, arm in enumerate(study.arms):
        shares = []
        for task, (low, high) in study.spans.items():
            normalised = (study.table.scores[task, arm] - low) / (high - low or 1)
            normalised = normalised if study.table.higher_is_better else 1 - normalised
            shares.append((normalised[:, None] > levels).mean(0))
        if (None, arm) not in study.table.not_comparable:
            series.append(
                Series(
                    arm,
                    f"c{(index - 1) % COLOURS}" if index else "base",
                    levels,
                    np.mean(shares, 0),
                )
            )
    return chart(
        "performance profile: share of runs above",
        f"normalised {study.metric}",
        series,
        y_range=[0, 1],
    )
