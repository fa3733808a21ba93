"""Verdicts for a table of scores that was made elsewhere."""

from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from ppo_anneal.analysis.score_table import ScoreTable
from ppo_anneal.analysis.scores import LOWER_IS_BETTER
from ppo_anneal.analysis.verdicts import compare_arms
from ppo_anneal.config.project import Alpha
from ppo_anneal.config.validation import validate
from ppo_anneal.config.value_types import PositiveOrNull, Section
from ppo_anneal.errors import InputError, did_you_mean, refuse


class Options(Section):
    alpha: Alpha = 0.05
    margin: PositiveOrNull = None


def judge(
    scores: pd.DataFrame, metric: str, *, alpha: float = 0.05, margin: float | None = None
) -> pd.DataFrame:
    """Judge each arm against the first, paired by seed, as a study with fixed seeds is.

    `scores` has the columns `arm`, `seed` and `metric`, and one row for each arm and seed. Higher
    is better, unless `metric` is one of our scores for which it is not, or starts with `-`. The
    result has the columns of `Comparison.verdicts`.
    """
    options, problems = validate(Options, {"alpha": alpha, "margin": margin})
    refuse(problems)
    column = metric if metric in getattr(scores, "columns", ()) else metric.removeprefix("-")
    by_arm = _by_arm(scores, column)
    higher_is_better = not metric.startswith("-") and column not in LOWER_IS_BETTER
    arms = list(by_arm)
    twins = {arm: next(a for a in arms if np.array_equal(by_arm[a], by_arm[arm])) for arm in arms}
    table = ScoreTable(
        {(None, arm): values for arm, values in by_arm.items()},
        arms,
        higher_is_better,
        options.alpha,
        margins={None: options.margin},
        same_as={(None, arm): twin for arm, twin in twins.items() if twin != arm},
    )
    return pd.DataFrame(
        {"arm": arm, "baseline": arms[0], "metric": metric, **asdict(comparison)}
        for (_, arm), comparison in compare_arms(table).items()
    )


def _by_arm(scores: pd.DataFrame, column: str) -> dict[Any, np.ndarray]:
    if not isinstance(scores, pd.DataFrame):
        raise InputError(f"scores must be a pandas DataFrame, not a {type(scores).__name__}")
    for name in ("arm", "seed", column):
        if name not in scores:
            hint = did_you_mean(name, map(str, scores.columns))
            raise InputError(f"scores has no column {name!r}; {hint}")
    values = pd.to_numeric(scores[column], errors="coerce").astype(float)
    bad = ~np.isfinite(values) | scores[["arm", "seed"]].isna().any(axis=1)
    for arm, seed, value in scores.loc[bad, ["arm", "seed", column]].itertuples(index=False):
        raise InputError(
            f"the {column} of arm {arm!r}, seed {seed} is {value!r}. Give a failed seed the worst"
            " score: leaving it out would favour its arm"
        )
    repeated = scores.loc[scores.duplicated(["arm", "seed"]), ["arm", "seed"]]
    for arm, seed in repeated.itertuples(index=False):
        raise InputError(f"arm {arm!r} has seed {seed} twice: give one score for each seed")
    grid = (
        scores[["arm", "seed"]]
        .assign(score=values)
        .pivot(index="seed", columns="arm", values="score")
    )
    arms = scores["arm"].unique().tolist()
    for arm in arms:
        if missing := grid.index[grid[arm].isna()].tolist():
            raise InputError(f"arm {arm!r} lacks the seeds {missing[:8]}: the test pairs by seed")
    if len(arms) < 2:
        raise InputError("scores needs two arms or more: the first is the baseline")
    return {arm: grid[arm].to_numpy() for arm in arms}
