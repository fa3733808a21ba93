"""The candidates of a search, as charts."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ppo_anneal.analysis.formatting import number
from ppo_anneal.analysis.study_result import StudyResult
from ppo_anneal.config.search import ADAPTIVE, Tunable, as_written
from ppo_anneal.report import search
from ppo_anneal.report.svg import Chart, Dot, scatter

Rows = Sequence[Mapping[str, Any]]


def search_charts(study: StudyResult, task: str | None) -> Iterator[Chart]:
    """For each setting: the constants' scores by its value. Then the schedules by start and end."""
    constants, schedules = (
        [row for row in search.candidates(study, task, side) if row["score"] is not None]
        for side in ("constant", "schedule")
    )
    own, tunables = study.baseline(task).config, search.varied(study, task)
    for each in tunables if constants else ():
        dots = [_dot(row, _place(each, row[each.key]), row["score"], 0.45) for row in constants]
        yield scatter(
            f"constants: {study.metric}",
            each.name,
            dots,
            (each.scale == "log", False),
            _place(each, own.value_of(each.key)),
            [as_written(choice) for choice in each.choices],
        )
    for each in tunables if schedules else ():
        if each.scheduled:
            yield _by_start_and_end(study, task, each, schedules)


def _place(tunable: Tunable, value: Any) -> float:
    """A choice lies at its index. NaN for a value that has no place on the axis."""
    position = tunable.position(value)
    if position is None:
        return np.nan
    return position * (len(tunable.choices) - 1) if tunable.choices else value


def _by_start_and_end(study: StudyResult, task: str | None, tunable: Tunable, rows: Rows) -> Chart:
    end, title, end_scale = f"schedule.{tunable.name}_final", "its end", tunable.scale
    for each in study.study.tunables(task):
        if each.name == ADAPTIVE and tunable.name == "policy_lr":
            end, title, end_scale = each.key, "the target KL", each.scale
    ranks = np.argsort(np.argsort([study.table.sign * row["score"] for row in rows]))
    shades = 0.04 + 0.96 * (ranks / max(len(rows) - 1, 1)) ** 3
    return scatter(
        f"schedules of {tunable.name}: {title}; fuller is better",
        f"{tunable.name} at the start",
        [
            _dot(row, row[tunable.key], row[end], shade)
            for row, shade in zip(rows, shades, strict=True)
        ],
        (tunable.scale == "log", end_scale == "log"),
        _place(tunable, study.baseline(task).config.value_of(tunable.key)),
    )


def _dot(row: Mapping[str, Any], x: float, y: float, opacity: float) -> Dot:
    seeds = "1 seed" if row["seeds"] == 1 else f"{row['seeds']} seeds"
    radius = min(2.2 * row["seeds"] ** 0.4, 8)
    title = f"{number(row['score'])} on {seeds}"
    if row["chosen"]:
        return Dot(x, y, radius, 1.0, "c1", title, f"chosen, on {seeds}")
    return Dot(
        x, y, radius, opacity, "c0", title, "1 seed" if row["seeds"] == 1 else "several seeds"
    )
