"""What a report says of one arm, as MLflow's tags, metrics and description."""

import math
import statistics
from typing import Any, NamedTuple

from ppo_anneal.analysis.formatting import number
from ppo_anneal.analysis.table import Row
from ppo_anneal.config.project import Arm, Study
from ppo_anneal.runner.digests import digest
from ppo_anneal.tracking.runs import LONGEST_TAG, TrackedRun


class Judgement(NamedTuple):
    tags: dict[str, str]
    difference: float | None
    values: dict[str, float | None]  # its scores, the ends of its interval, and the pick's bound
    baseline: str  # that arm's label
    seeds: int
    report: str | None = None  # the report's digest, for the one arm whose run holds that

    def fits(self, run: TrackedRun) -> bool:
        """Whether the run can take it with nothing rewritten."""
        if self.report and run.version("report") not in (None, self.report):
            return False
        if "verdict" not in run.tags:
            return True
        stored = run.value("verdict/difference")
        if stored is None or self.difference is None:
            same_difference = stored is self.difference
        else:
            same_difference = math.isclose(stored, self.difference, rel_tol=1e-9)
        return same_difference and all(
            run.tags.get(key, value) == value for key, value in self.tags.items()
        )

    def in_words(self) -> str:
        """As Markdown, in which the user's names stay text."""
        tags, values = self.tags, self.values
        parts = ["**This is the pick.**"] if tags.get("recommended") == "true" else []
        parts.append(f"Verdict: **{tags['verdict']}**.")
        score = tags.get("metric", "").removeprefix("-")
        if f"score/{score}" in values:
            parts.append(
                f"The score that decided is {_code(score)}: {number(values[f'score/{score}'])},"
                f" with a deviation of {number(values[f'score_std/{score}'])} over"
                f" {self.seeds} seeds."
            )
        if self.difference is not None:
            parts.append(
                f"Against {_code(tags['baseline'])}, that is {number(self.difference, '+')}"
            )
            low, high = values["verdict/ci_low"], values["verdict/ci_high"]
            if low is not None and high is not None:
                parts[-1] += f" ({number(low, '+')} to {number(high, '+')})"
            parts[-1] += "."
        return " ".join(parts)


def _code(text: str) -> str:
    fence = "`" * (1 + text.count("`"))
    return f"{fence} {text} {fence}"


def judgement_of(arm: Arm, study: Study | None, summary: Row, scores: list[Row]) -> Judgement:
    """From `summary.json`, and the rows of `scores.csv`. `study` is the one that judges it."""
    place = {"arm": arm.name, "task": arm.task}
    if arm.study:
        place["study"] = arm.study

    def its(rows: list[Row]) -> list[Row]:
        return [row for row in rows if all(row.get(key) == value for key, value in place.items())]

    values: dict[str, Any] = {}
    rows = its(scores)
    for name in {name for row in rows for name in row} - {"study", "task", "arm", "seed"}:
        if defined := [row[name] for row in rows if row[name] is not None]:
            values[f"score/{name}"] = statistics.fmean(defined)
            values[f"score_std/{name}"] = statistics.stdev(defined) if len(defined) > 1 else 0.0
    comparison = next(iter(its(summary["comparisons"])), {})
    values |= {f"verdict/{end}": comparison.get(end) for end in ("ci_low", "ci_high")}
    tags = {"verdict": comparison.get("verdict", "control" if arm.control_of else "baseline")}
    if controls := its(summary.get("controls", [])):
        tags["against_constant"] = controls[0]["verdict"]
    if comparison:
        tags |= {"metric": comparison["metric"], "baseline": comparison["baseline"]}
    if not study:
        return Judgement(tags, comparison.get("difference"), values, "", len(rows))
    if pick := _pick(summary, study, arm.task):
        tags |= {"metric": pick["metric"], "recommended": str(pick["arm"] == arm.name).lower()}
        if pick["arm"] == arm.name:
            values["verdict/regret_bound"] = pick["regret_bound"]
    if study.options.search and arm.study:
        tags["search"] = _search_in_words(study, arm)
    baseline = next((each.label for each in study.arms if each.task == arm.task), "")
    return Judgement(tags, comparison.get("difference"), values, baseline, len(rows))


def _pick(summary: Row, study: Study, task: str | None) -> Row | None:
    """None in the report of a release whose recommendations had no bound."""
    for row in summary.get("recommendations", []):
        if row["study"] == study.name and "regret_bound" in row:
            return row.get("tasks", {}).get(task, row)
    return None


def _search_in_words(study: Study, arm: Arm) -> str:
    """Such as "3fa2 of policy_lr, epochs on CartPole-v1". The code tells like searches apart."""
    assert study.options.search
    own = [each.config.effective() for each in study.tuned_on]
    code = digest(study.options.search.model_dump(mode="json"), study.metric, own)[:4]
    names = ", ".join(study.options.search.ranges) or "the usual settings"
    return f"{code} of {names} on {arm.config.title}"[:LONGEST_TAG]
