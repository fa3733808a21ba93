"""A search's candidates, as a table and as charts."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ppo_anneal.analysis.formatting import counted, number
from ppo_anneal.analysis.table import Row
from ppo_anneal.config.run_config import RunConfig
from ppo_anneal.config.search import Tunable, as_written
from ppo_anneal.outcome.outcome import Outcome
from ppo_anneal.report.svg import Chart, Dot, scatter

LARGE_SHARE = 0.2  # of the variance among the candidates


def _varied(outcome: Outcome) -> list[Tunable]:
    """Return the settings that differ between constant candidates, those that mattered first."""
    tunables = outcome.study.tunables(outcome.task)
    places = {name: place for place, name in enumerate(outcome.importances)}
    varied = [each for each in tunables if not each.adapts and len(each.choices) != 1]
    return sorted(varied, key=lambda each: places.get(each.name, 0))


def how_it_ran(outcome: Outcome) -> str:
    runs = counted(sum(row["seeds"] for row in outcome.candidates), "run")
    return f"The search made {runs}, on seeds that judge nothing."


def settings_table(outcome: Outcome) -> list[list[str]]:
    winners = [arm for arm in outcome.results if outcome.study.role(arm).startswith("tuned")]
    rows = [["setting", "its effect", "yours", *map(outcome.titles.get, winners), "searched"]]
    own = outcome.results[outcome.baseline].config
    for each in _varied(outcome):
        effect, found = "not clear", outcome.importances.get(each.name)
        if found and found.is_clear:
            effect = "large" if found.share >= LARGE_SHARE else "small"
        yours, place = _course(own, each), each.position(own.value_of(each.key))
        if place is None or not 0 <= place <= 1:
            yours += ", not searched"
        best = [_course(outcome.results[arm].config, each) for arm in winners]
        rows.append([each.name, effect, yours, *best, each.describe()])
    return rows  # type: ignore[return-value]


def _course(config: RunConfig, tunable: Tunable) -> str:
    if schedule := config.scheduled().get(tunable.name):
        return schedule.describe()
    return as_written(config.value_of(tunable.key))


def charts(outcome: Outcome) -> Iterator[Chart]:
    """Chart the constants' scores by each setting, and then the schedules by start and end."""
    constants, schedules = (
        [row for row in outcome.candidates if row["side"] == side and row["score"] is not None]
        for side in ("constant", "schedule")
    )
    own = outcome.results[outcome.baseline].config
    for each in _varied(outcome) if constants else ():
        dots = [_dot(row, _place(each, row[each.key]), row["score"], 0.45) for row in constants]
        yield scatter(
            "constants: estimated score",
            each.name,
            dots,
            (each.scale == "log", False),
            _place(each, own.value_of(each.key)),
            [as_written(choice) for choice in each.choices],
        )
    for each in _varied(outcome):
        if each.scheduled:
            yield from _by_start_and_end(outcome, each, schedules)


def _place(tunable: Tunable, value: Any) -> float:
    """A choice lies at its index. A value that has no place on the axis gets NaN."""
    position = tunable.position(value)
    if position is None:
        return np.nan
    return position * (len(tunable.choices) - 1) if tunable.choices else value


def _by_start_and_end(outcome: Outcome, tunable: Tunable, rows: Sequence[Row]) -> Iterator[Chart]:
    end, title, end_scale = f"schedule.{tunable.name}_final", "its end", tunable.scale
    for each in outcome.study.tunables(outcome.task):
        if each.adapts == tunable.name:
            end, title, end_scale = each.key, "the target KL", each.scale
    if not (rows := [row for row in rows if row.get(end) is not None]):
        return
    sign = 1 if outcome.higher_is_better else -1
    ranks = np.argsort(np.argsort([sign * row["score"] for row in rows]))
    shades = 0.04 + 0.96 * (ranks / max(len(rows) - 1, 1)) ** 3
    yield scatter(
        f"schedules of {tunable.name}: {title}; fuller is better",
        f"{tunable.name} at the start",
        [_dot(r, r[tunable.key], r[end], shade) for r, shade in zip(rows, shades, strict=True)],
        (tunable.scale == "log", end_scale == "log"),
        _place(tunable, outcome.results[outcome.baseline].config.value_of(tunable.key)),
    )


def _dot(row: Row, x: float, y: float, opacity: float) -> Dot:
    runs, radius = counted(row["seeds"], "run"), min(2.2 * row["seeds"] ** 0.4, 8)
    title = f"estimated at {number(row['score'])}, with {runs} of its own"
    if row["chosen"]:
        return Dot(x, y, radius, 1.0, "c1", title, "chosen")
    return Dot(x, y, radius, opacity, "c0", title, "1 run" if row["seeds"] == 1 else "several runs")
