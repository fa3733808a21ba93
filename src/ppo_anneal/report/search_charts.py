"""The candidates of a search, as charts."""

from collections.abc import Iterator

import numpy as np

from ppo_anneal.analysis.formatting import number
from ppo_anneal.analysis.study_result import StudyResult
from ppo_anneal.config.search import ADAPTIVE
from ppo_anneal.report.svg import Chart, Series, chart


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

    for tunable in study.study.tunables(task):
        name = tunable.name
        if name == ADAPTIVE or not tunable.scheduled:
            continue
        log = tunable.scale == "log"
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
                True,
            )
        yield chart(
            title, f"{name} at the start", dots("schedule", start_key(name), end), (log, log_end)
        )
