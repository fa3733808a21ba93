"""What a report says of one arm, as MLflow's tags, metrics and description."""

import html
import math
import re
import statistics
from typing import NamedTuple

from ppo_anneal.analysis.formatting import chance, number
from ppo_anneal.analysis.table import Row
from ppo_anneal.config.project import Arm
from ppo_anneal.tracking.tracked_run import TrackedRun

# The figures of `summary.json` that become metrics, under `verdict/`.
COMPARISON = ("difference", "ci_low", "ci_high", "chance_better")
STANDING = ("runs", "chance_best")
PICK = ("regret_bound", "expected_regret", "likely_regret")


class Judgement(NamedTuple):
    tags: dict[str, str]
    metrics: dict[str, float | None]
    description: str  # in Markdown

    def fits(self, run: TrackedRun) -> bool:
        """Say whether the run has no verdict yet, or this one from the same seeds."""
        for name in ("verdict/difference", "verdict/runs"):
            stored, ours = run.metrics.get(name), self.metrics.get(name)
            if stored is not None and (ours is None or not math.isclose(stored, ours)):
                return False
        return all(run.tags.get(key, text) == text for key, text in self.tags.items())


def judgement_of(arm: Arm, study: str | None, summary: Row, scores: list[Row]) -> Judgement:
    """Look the arm up in `summary.json` and `scores.csv`. An older report lacks some figures."""

    def its(rows: list[Row]) -> list[Row]:
        named = [row for row in rows if (row["arm"], row.get("task")) == (arm.name, arm.task)]
        return [row for row in named if study in (None, row["study"])]

    comparison, control, standing = (
        next(iter(its(summary.get(kind, []))), {})
        for kind in ("comparisons", "controls", "standings")
    )
    picks = summary.get("recommendations", [])
    pick: Row = next((row for row in picks if row["study"] == study), {})
    pick = pick.get("tasks", {}).get(arm.task, pick) if "regret_bound" in pick else {}
    is_pick = pick.get("arm") == arm.name
    baselines = {row["baseline"] for row in summary["comparisons"] if row["study"] == study}
    role = "baseline" if baselines <= {arm.name} else "not_compared"
    tags = {
        "verdict": comparison.get("verdict", "control" if arm.control_of else role),
        "against_constant": control.get("verdict"),
        "metric": (pick or comparison).get("metric"),
        "baseline": comparison.get("baseline"),
        "recommended": str(is_pick).lower() if pick else None,
    }
    metrics = _score_metrics(its(scores))
    for row, names in ((comparison, COMPARISON), (standing, STANDING), (is_pick and pick, PICK)):
        metrics |= {f"verdict/{name}": row.get(name) for name in names if row}

    sentences = [f"**This is the pick.** {_text(pick.get('why', ''))}"] if is_pick else []
    if pick.get("arm") and not is_pick:
        sentences.append(f"The pick is {code(pick['arm'])}.")
    if tags["metric"] and standing.get("mean") is not None:
        score = tags["metric"].removeprefix("-")
        metrics[f"score/{score}"] = standing["mean"]
        metrics[f"score_std/{score}"] = standing["deviation"]
        sentences.append(
            f"Its {code(score)} is {number(standing['mean'])}, with a deviation of"
            f" {number(standing['deviation'] or 0)} over {standing['runs']} runs."
        )
    if comparison:
        sentences.append(_against_baseline(comparison))
    if standing.get("chance_best") is not None:
        sentences.append(f"Its chance of being the best is {chance(standing['chance_best'])}.")
    for run in its(summary.get("runs", [])):
        if run["state"] != "finished":
            sentences.append(_text(f"Seed {run['seed']} ({run['state']}): {run['note']}"))
    return Judgement(
        {key: text for key, text in tags.items() if text}, metrics, " ".join(sentences)
    )


def _score_metrics(rows: list[Row]) -> dict[str, float | None]:
    metrics: dict[str, float | None] = {}
    for name in {name for row in rows for name in row} - {"study", "task", "arm", "seed"}:
        if values := [row[name] for row in rows if isinstance(row[name], int | float)]:
            metrics[f"score/{name}"] = statistics.fmean(values)
            metrics[f"score_std/{name}"] = statistics.stdev(values) if len(values) > 1 else 0.0
    return metrics


def _against_baseline(comparison: Row) -> str:
    verdict = comparison["verdict"].replace("_", " ")
    words = f"Against {code(comparison['baseline'])}, the verdict is **{verdict}**"
    if comparison["difference"] is not None:
        words += f", with a difference of {number(comparison['difference'], '+')}"
    if None not in (comparison["ci_low"], comparison["ci_high"]):
        words += f" ({number(comparison['ci_low'], '+')} to {number(comparison['ci_high'], '+')})"
    return words + "."


def code(text: str) -> str:
    """Write text as Markdown's inline code, which wraps where a block would widen the page."""
    fence = "`" * (1 + text.count("`"))
    return f"{fence} {text} {fence}"


def _text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]~]", r"\\\g<0>", html.escape(" ".join(text.split()), quote=False))
