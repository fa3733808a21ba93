"""Numbers, lists, settings and scores in words. All is plain text, which each output escapes."""

import json
from collections.abc import Mapping
from decimal import ROUND_CEILING, Context
from typing import Any

from ppo_anneal.analysis.formatting import number
from ppo_anneal.analysis.study_result import StudyResult


def confidence(alpha: float) -> str:
    return f"{100 * (1 - alpha):g}%"


def sentences(*parts: str | None) -> str:
    """Those that are not empty, as a paragraph."""
    return " ".join(part for part in parts if part)


def assignments(settings: Mapping[str, Any], digits: int = 6) -> str:
    def text(value: Any) -> str:
        if isinstance(value, float):
            return f"{value:.{digits}g}"
        return json.dumps(value, ensure_ascii=False)

    return ", ".join(f"{key} = {text(value)}" for key, value in settings.items())


def is_overall(study: StudyResult, task: str | None) -> bool:
    """Whether this is the row over all of a study's tasks."""
    return task is None and bool(study.study.options.tasks)


def is_main(study: StudyResult, task: str | None) -> bool:
    """Whether this row has the pick of a study with tasks or lengths."""
    return bool(study.study.options.tasks) and task == study.study.main_task


def place(study: StudyResult, task: str | None) -> str:
    """Such as " on pendulum". Empty in a study without tasks."""
    if task and task in study.study.lengths:
        declared, times = study.study.lengths[task]
        return f"{f' on {declared}' if declared else ''} at {times:g}× the length"
    if task:
        return f" on {task}"
    if study.study.lengths:
        return f" over all tasks, at {max(study.study.options.lengths):g}× the length"
    return " over all tasks" if is_overall(study, task) else ""


def gap(study: StudyResult, task: str | None, value: float, sign: str = "") -> str:
    """A difference in the score. Over all tasks, it is a share of each task's range."""
    if is_overall(study, task):
        return f"{number(100 * value, sign)}%"
    return number(value, sign)


def upper_bound(study: StudyResult, task: str | None, value: float) -> str:
    """Rounded up, so that "at most" stays true."""
    rounded = Context(3, ROUND_CEILING).create_decimal(f"{value:.12g}")
    return gap(study, task, float(rounded))
