"""What a search found, in words: which settings mattered, what failed, and what the pick costs."""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from ppo_anneal.analysis.formatting import counted, listed
from ppo_anneal.analysis.importance import Importance, importances
from ppo_anneal.analysis.study_result import StudyResult
from ppo_anneal.config.project import BEST_CONSTANT, BEST_SCHEDULE
from ppo_anneal.config.run_config import RunConfig
from ppo_anneal.config.search import ADAPTIVE, Tunable, as_written
from ppo_anneal.report.phrases import assignments, is_overall

LARGE_SHARE = 0.2  # of the variance among the candidates
SAME_TIME = 1.15  # a ratio of times within this is not worth a number


def is_shown_for(study: StudyResult, task: str | None) -> bool:
    """A task is searched once, whatever its lengths."""
    return bool(study.candidates) and task in study.study.longest_tasks


def candidates(study: StudyResult, task: str | None, side: str = "") -> list[Mapping[str, Any]]:
    declared = study.study.declared_task(task)
    return [
        row for row in study.candidates if row["task"] == declared and side in ("", row["side"])
    ]


def varied(study: StudyResult, task: str | None) -> list[Tunable]:
    """The settings that differ between constant candidates. Those that mattered come first."""
    found = _importances(study, task)
    return sorted(_varied(study, task), key=lambda each: -found[each.name].share if found else 0)


def _varied(study: StudyResult, task: str | None) -> list[Tunable]:
    tunables = study.study.tunables(task)
    return [each for each in tunables if each.name != ADAPTIVE and len(each.choices) != 1]


@lru_cache(maxsize=16)
def _importances(study: StudyResult, task: str | None) -> dict[str, Importance]:
    """Among the constants. A candidate that failed ranks last."""
    rows = candidates(study, task, "constant")
    gains = [-math.inf if row["score"] is None else study.table.sign * row["score"] for row in rows]
    values = {
        each.name: [each.position(row[each.key]) or 0.0 for row in rows]
        for each in _varied(study, task)
    }
    return importances(values, gains) if values else {}


def what_mattered(study: StudyResult, task: str | None) -> str:
    found = _importances(study, task)
    if not found:
        return "There were too few candidates to tell which settings mattered."
    clear = [name for name, each in found.items() if each.is_clear]
    if not clear:
        return "The constants that were tried do not show which setting mattered."
    rest = " The others had no clear effect." if len(clear) < len(found) else ""
    return f"What mattered: {listed(clear)}.{rest}"


def failures(study: StudyResult, task: str | None) -> str:
    """It names the first candidate that failed. Empty if none did."""
    rows = candidates(study, task)
    failed = [row for row in rows if row.get("failure")]  # 0.2 wrote no such column
    if not failed or not is_shown_for(study, task):
        return ""
    first = {each.name: failed[0].get(each.key) for each in _varied(study, task)}
    count = "Every candidate" if len(failed) == len(rows) else counted(len(failed), "candidate")
    return f"{count} failed, and lost. The first had {assignments(first)}: {failed[0]['failure']}."


def how_it_ran(study: StudyResult) -> str:
    assert study.study.options.search
    budget = f"{study.study.options.search.budget} runs"
    if study.study.search_sides == 2:
        return f"Constants and schedules had {budget} each, on seeds that judge nothing."
    return f"It had {budget}, on seeds that judge nothing."


def settings_table(study: StudyResult, task: str | None) -> list[list[str]]:
    found = _importances(study, task)
    winners = [arm for arm in (BEST_CONSTANT, BEST_SCHEDULE) if (task, arm) in study.results]
    rows = [["setting", "its effect", "yours", *winners, "searched"]]
    for each in varied(study, task):
        effect = "not clear"
        if found and found[each.name].is_clear:
            effect = "large" if found[each.name].share >= LARGE_SHARE else "small"
        own = study.baseline(task).config
        yours = _course(own, each)
        place = each.position(own.value_of(each.key))
        if place is None or not 0 <= place <= 1:
            yours += ", not searched"
        best = [_course(study.results[task, arm].config, each) for arm in winners]
        rows.append([each.name, effect, yours, *best, each.describe()])
    return rows


def _course(config: RunConfig, tunable: Tunable) -> str:
    if schedule := config.scheduled().get(tunable.name):
        return schedule.describe()
    return as_written(config.value_of(tunable.key))


def time_of_pick(study: StudyResult, task: str | None, pick: str) -> str:
    """Beside the user's own settings. Empty for any other study, or if it is not known."""
    if not study.study.options.search or is_overall(study, task) or pick == study.arms[0]:
        return ""
    ours, yours = (study.run_seconds.get((task, arm)) for arm in (pick, study.arms[0]))
    if not ours or not yours:
        return ""
    if 1 / SAME_TIME < ours / yours < SAME_TIME:
        return "It takes about as long to train as your settings."
    return f"It takes about {float(f'{ours / yours:.2g}'):g}× as long to train as your settings."
