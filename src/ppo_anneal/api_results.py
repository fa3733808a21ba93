"""What the calls of `api` return: a report's contents, as data frames."""

from dataclasses import dataclass, field
from html import escape
from typing import TYPE_CHECKING, Any

import pandas as pd

from ppo_anneal.analysis.results import ArmResult
from ppo_anneal.config.run_config import Phase
from ppo_anneal.report import pages, terminal
from ppo_anneal.report.report import Report

if TYPE_CHECKING:
    from ppo_anneal.policy.policy import Policy

CONTROL_COLUMNS = ["study", "arm", "constant", "difference", "ci_low", "ci_high", "verdict"]


@dataclass(frozen=True)
class Training:
    """What `train` returns. The frames have the columns of the pipeline's CSV files."""

    pretraining: pd.DataFrame = field(repr=False)
    telemetry: pd.DataFrame = field(repr=False)
    episodes: pd.DataFrame = field(repr=False)
    policies: "dict[int, Policy]" = field(repr=False)  # by seed
    warnings: pd.DataFrame = field(repr=False)


@dataclass(frozen=True)
class Comparison:
    """What `compare` and `search` return. A notebook shows it as the full report.

    `answer` is the report's first screen as text, and `html` the whole page. `recommendations`,
    `verdicts`, `controls`, `runs` and `warnings` hold the lists of summary.json. `scores` has a row
    for each run, `telemetry` one for each update of each run, and `candidates` one for each setting
    that a search tried.
    """

    answer: str
    verdicts: pd.DataFrame = field(repr=False)
    scores: pd.DataFrame = field(repr=False)
    warnings: pd.DataFrame = field(repr=False)
    telemetry: pd.DataFrame = field(repr=False)
    html: str = field(repr=False)
    controls: pd.DataFrame = field(repr=False)
    recommendations: pd.DataFrame = field(repr=False)
    candidates: pd.DataFrame = field(repr=False)
    runs: pd.DataFrame = field(repr=False)

    def _repr_html_(self) -> str:
        return f'<iframe srcdoc="{escape(self.html)}" width="100%" height="640"></iframe>'


def comparison_of(report: Report, html: str = "") -> Comparison:
    (outcome,), summary = report.studies, report.summary()
    has_tasks = bool(outcome.study.options.tasks)
    names = ["task", "arm"] if has_tasks else ["arm"]
    tables = {
        (task.task, arm) if has_tasks else arm: phase_frame(result, "train")
        for task in outcome.every_task
        for arm, result in task.results.items()
    }
    return Comparison(
        answer=terminal.answer(report),
        verdicts=pd.DataFrame(summary["comparisons"]),
        scores=pd.DataFrame(report.score_rows()),
        warnings=warnings_in(summary),
        telemetry=pd.concat(tables, names=names).reset_index(names).reset_index(drop=True),
        html=html or pages.html(report),
        controls=_frame(summary["controls"], CONTROL_COLUMNS),
        recommendations=pd.DataFrame(summary["recommendations"]),
        candidates=pd.DataFrame([row for task in outcome.every_task for row in task.candidates]),
        runs=pd.DataFrame(summary["runs"]),
    )


def phase_frame(result: ArmResult, phase: Phase) -> pd.DataFrame:
    """Return the phase's rows, with the columns of its CSV file."""
    frame = _frame(list(result.rows(phase)), ["seed", "update", "step"])
    undefined = [name for name in frame if name != "diverged" and frame[name].isna().all()]
    return frame.astype(dict.fromkeys(undefined, float))


def warnings_in(summary: dict[str, Any]) -> pd.DataFrame:
    return _frame(summary["warnings"], ["study", "arm", "message"])


def _frame(rows: list[dict[str, Any]], columns_if_empty: list[str]) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=None if rows else columns_if_empty)
