"""Verdicts for a table of scores that was made elsewhere."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from numbers import Real
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd

from ppo_anneal.analysis.diagnostics import Diagnostics
from ppo_anneal.analysis.results import ArmResult, Run
from ppo_anneal.analysis.scores import Score, evaluated
from ppo_anneal.analysis.table import Table
from ppo_anneal.analysis.table_words import LOWER_IS_BETTER, NO_SCORE, STEP_COLUMNS, plain_name
from ppo_anneal.config.project import Margin
from ppo_anneal.errors import InputError, did_you_mean
from ppo_anneal.outcome.existing_runs import Key, Options, Runs, checked_options, decide_existing
from ppo_anneal.outcome.outcome import Outcome


def judge(
    scores: pd.DataFrame,
    metric: str,
    baseline: Any = None,
    *,
    alpha: float = 0.05,
    margin: Margin = None,
) -> pd.DataFrame:
    """Judge each arm against a baseline, from a table of scores that you have.

    Args:
        scores: A row for each run, with the columns `arm` and `metric`. Runs with the same `seed`
            are paired, each `task` is judged apart, and a run with no score counts as failed.
        metric: The column of the scores. Higher is better, unless it is one of our scores for which
            it is not, or you write a `-` before it.
        baseline: An arm's name. By default it is the first arm.
        alpha: The risk of a false verdict.
        margin: The largest difference that does not matter, which `equivalent` needs.

    Returns:
        The columns of `Comparison.verdicts`, and a `note` on how the runs were counted. For the
        pick and the report too, call `compare(scores=scores, metric=metric)`.

    Example:
        scores = pd.DataFrame({"arm": list("aaabbb"), "reward": [3, 4, 2, 9, 8, 9]})
        print(ppo_anneal.judge(scores, "reward"))
    """
    study = judge_table(scores, metric, baseline, checked_options(alpha=alpha, margin=margin))
    as_given = {_name(arm): arm for arm in scores["arm"].tolist()}
    rows = []
    for outcome in dict.fromkeys([*study.every_task, study]):
        for arm, effect in outcome.comparisons.items():
            row: dict[str, Any] = {"task": outcome.task} if study.study.options.tasks else {}
            row |= {"arm": as_given[arm], "baseline": as_given[outcome.baseline], "metric": metric}
            row |= asdict(effect.test) | {"chance_better": effect.chance_better}
            rows.append(row | {"note": " ".join([*outcome.notices, *outcome.remarks])})
    return pd.DataFrame(rows)


def judge_table(
    scores: pd.DataFrame, metric: str, baseline: Any, options: Options, remarks: Sequence[str] = ()
) -> Outcome:
    if not isinstance(scores, pd.DataFrame):
        raise InputError(f"scores must be a pandas DataFrame, not a {type(scores).__name__}")
    column = metric if metric in scores else metric.removeprefix("-")
    higher_is_better = not metric.startswith("-") and column not in LOWER_IS_BETTER
    diagnostics = OneScore(
        Score(
            f'the column "{column}"', higher_is_better, evaluated("return"), needs_evaluation=True
        )
    )
    baseline = None if baseline is None else _name(baseline)
    return decide_existing(_runs(scores, column), metric, baseline, options, diagnostics, remarks)


class OneScore(Diagnostics):
    def __init__(self, score: Score) -> None:
        self._score = score

    def scores(self, arms: Sequence[ArmResult], metric: str) -> dict[str, Score]:
        return {metric: self._score}


def _runs(scores: pd.DataFrame, column: str) -> Runs:
    _require_columns(scores, column)
    scores = scores.dropna(how="all")
    if scores.empty:
        raise InputError("scores has no rows")
    _refuse_curves(scores, column)
    has_tasks = "task" in scores and any(map(_name, scores["task"]))
    runs: dict[Key, dict[str, Run]] = {}
    for place, (index, row) in enumerate(zip(scores.index, scores.to_dict("records"), strict=True)):
        where = f"{scores.index.name or 'row'} {index}"
        task, arm, seed = (_name(row.get(name)) for name in ("task", "arm", "seed"))
        for name, is_needed in (("arm", True), ("task", has_tasks), ("seed", "seed" in scores)):
            if is_needed and not _name(row.get(name)):
                raise InputError(f"{where} has no {name}: fill it in, or delete that row")
        its_runs = runs.setdefault((task or None, arm), {})
        name = f"seed {seed}" if seed else f"run {place + 1}"
        if name in its_runs:
            raise InputError(
                f"arm {arm!r} has {name} twice, the second time in {where}: give one score for each"
                " seed, and name different tasks in a column `task`"
            )
        score = _score(row[column], f"the {column} of {arm}, in {where},")
        its_runs[name] = _run(place, name, score)
    _require_one_spelling("arm", [arm for _, arm in runs])
    _require_one_spelling("task", [task for task, _ in runs if task])
    if all(each.divergence for its_runs in runs.values() for each in its_runs.values()):
        raise InputError(f"the column {column} holds no score")
    return {key: list(its_runs.values()) for key, its_runs in runs.items()}


def _require_columns(scores: pd.DataFrame, column: str) -> None:
    names = [str(name) for name in scores.columns]
    for name in ("arm", "seed", "task", column):
        if names.count(name) > 1:
            raise InputError(f"scores has two columns named {name!r}: keep one")
    for name in ("arm", column):
        if name not in names:
            raise InputError(f"scores has no column {name!r}; {did_you_mean(name, names)}")
    for name in names:
        if name not in ("seed", "task") and name.strip().lower().removesuffix("s") in (
            "seed",
            "task",
        ):
            raise InputError(f"scores has a column {name!r}: name it `seed` or `task`, or drop it")


def _refuse_curves(scores: pd.DataFrame, column: str) -> None:
    """A table of curves has many rows for a run, with steps that rise from one to the next."""
    names = {plain_name(str(name)): name for name in scores if name != column}
    ids = [names[name] for name in ("task", "arm", "seed", "run") if name in names]
    for step in (names[name] for name in map(plain_name, STEP_COLUMNS) if name in names):
        steps = pd.to_numeric(scores[step], errors="coerce").reset_index(drop=True)
        gaps = steps.groupby([scores[name].to_numpy() for name in ids]).diff().dropna()
        rises = gaps[gaps > 0]
        is_even = len(rises) > 3 and rises.nunique() == 1
        if len(rises) > 3 * (gaps < 0).sum() and (is_even or len(rises) >= 20):
            raise InputError(
                f"the column {step} rises within a run, so this is a table of curves, and its rows"
                " are not runs. Keep one row for each run, or give each run a file of its own"
            )


def _require_one_spelling(kind: str, names: Sequence[str]) -> None:
    spellings: dict[str, str] = {}
    for name in names:
        plain = normalize("NFKC", name).casefold().strip(".*\0")
        if spellings.setdefault(plain, name) != name:
            raise InputError(
                f"the {kind}s {spellings[plain]!r} and {name!r} may be one and the same: spell them"
                " alike, or further apart"
            )


def _name(value: Any) -> str:
    """Return it as text, or empty if it is missing. With a gap, pandas holds seed 3 as 3.0."""
    if value is None or pd.isna(value) is True:
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return " ".join(normalize("NFC", str(value)).split())


def _score(value: Any, what: str) -> float:
    """Return a cell's number, or NaN for a run that failed."""
    if (
        value is None
        or value is pd.NA
        or (isinstance(value, str) and value.strip().lower() in NO_SCORE)
    ):
        return math.nan
    try:
        if isinstance(value, str | Real | np.bool_):
            return float(value)
    except (ValueError, OverflowError):
        pass
    raise InputError(
        f"{what} is {value!r:.60}, which is no number. For a run that failed, leave it empty"
    )


def _run(place: int, name: str, score: float) -> Run:
    if math.isfinite(score):
        return Run(place, {"evaluate": Table.of([{"return": score}])}, name=name)
    cause = "no score" if math.isnan(score) else f"a score of {score}"
    return Run(place, {"train": Table.of([{"step": 0, "diverged": cause}])}, name=name)
