"""Scores: one number per seed. Any of them can be `ablation.metric`."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ppo_anneal.analysis.common_steps import common_steps, returns_at
from ppo_anneal.analysis.results import (
    FINAL_SHARE,
    ArmResult,
    last_share,
    reached_return,
    starting_return,
)
from ppo_anneal.config.project import FINAL_POLICY
from ppo_anneal.errors import InputError, did_you_mean


class Score(NamedTuple):
    meaning: str
    higher_is_better: bool
    of: Callable[[ArmResult], np.ndarray]  # gives the score of each of an arm's runs
    is_return: bool = False
    needs_evaluation: bool = False
    # The same score from returns at evenly spaced steps, [runs, points], if it is one of the curve.
    of_returns: Callable[[np.ndarray], np.ndarray] | None = None
    # It takes the place of `of` for a score that depends on the other arms, such as on how long
    # they ran. It is also given those that set the scale, and their number of first seeds.
    beside: Callable[[ArmResult, Sequence[ArmResult], int], np.ndarray] | None = None


def mean_between(ends: np.ndarray, curve: np.ndarray, start: float, end: float) -> float:
    """A curve's mean over those steps. Each value lasts until its entry of `ends`, except that the
    first has no beginning and the last has no end."""
    edges = np.concatenate([[start], ends[:-1].clip(start, end), [end]])
    return float(np.diff(edges) @ curve / (end - start))


def final_return(arm: ArmResult) -> np.ndarray:
    end = arm.steps[-1]
    start = (1 - FINAL_SHARE) * end
    return np.array([mean_between(arm.steps, curve, start, end) for curve in arm.returns])


def reached_threshold(arm: ArmResult) -> np.ndarray:
    """Say for each run and update whether the return was at the task's threshold."""
    threshold = np.inf if arm.reward_threshold is None else arm.reward_threshold
    return (arm.logged_returns >= threshold) & ~arm.diverged[:, None]


def last_tenth(returns: np.ndarray) -> np.ndarray:
    return np.asarray(last_share(returns, FINAL_SHARE).mean(1))


def drawdown(returns: np.ndarray) -> np.ndarray:
    return (np.maximum.accumulate(returns, axis=1) - returns).max(1)


def evaluated(column: str) -> Callable[[ArmResult], np.ndarray]:
    return lambda arm: arm.per_seed("evaluate", column)


SCORES = {
    "return_auc": Score(
        "the average return during training",
        True,
        lambda arm: arm.returns.mean(1),
        is_return=True,
        of_returns=lambda returns: returns.mean(1),
    ),
    "final_return": Score(
        "the return in the last tenth of training",
        True,
        final_return,
        is_return=True,
        of_returns=last_tenth,
    ),
    "evaluation_return": Score(
        "the final policy's return on test episodes", True, evaluated("return"), True, True
    ),
    "max_drawdown": Score(
        "the largest fall of the return from an earlier peak",
        False,
        lambda arm: drawdown(arm.returns),
        of_returns=drawdown,
    ),
    "diverged": Score("1 for a seed that diverged", False, lambda arm: arm.diverged.astype(float)),
}


def score_arms(
    arms: Sequence[ArmResult], score: Score, reference: Sequence[ArmResult], first_seeds: int
) -> list[np.ndarray]:
    """Score each arm's runs. A failed run gets the score that `failure_gain` gives.

    `reference` holds the arms that set the scale, the baseline first. Only their first seeds count,
    so that added seeds rewrite no earlier score.
    """
    everyone = list(dict.fromkeys([*reference, *arms]))
    if score.of_returns and not any(arm.has_curves for arm in everyone):
        scored = {arm: np.full(len(arm.runs), np.nan) for arm in everyone}
    elif score.of_returns and (steps := common_steps(everyone, first_seeds)) is not None:
        is_final = score.of_returns is last_tenth
        scored = {arm: score.of_returns(returns_at(arm, steps, is_final)) for arm in everyone}
    elif score.beside:
        scored = {arm: score.beside(arm, reference, first_seeds) for arm in everyone}
    else:
        scored = {arm: np.array(score.of(arm), float) for arm in everyone}
    is_defined = any(np.isfinite(scored[arm][~arm.diverged]).any() for arm in everyone)
    if is_defined and any(arm.diverged.any() for arm in arms):
        sign = 1 if score.higher_is_better else -1
        seen = [sign * scored[other][:first_seeds] for other in reference]
        if score.is_return:
            seen += [other.returns[:first_seeds].ravel() for other in reference]
        failure = failure_gain(np.fmin.reduce(np.concatenate(seen)), score, reference, first_seeds)
        for arm in arms:
            worst = sign * np.fmin(failure, sign * scored[arm]) + 0.0
            scored[arm] = np.where(arm.diverged, worst, scored[arm])
    return [scored[arm] for arm in arms]


def failure_gain(worst: float, score: Score, arms: Sequence[ArmResult], first_seeds: int) -> float:
    """Return what a failed run is worth, given the worst value that these arms have shown.

    Both are gains, so higher is better. A curve that rises shows how bad an untrained policy is.
    Without one, the worst run may still be a good one. A failure then earns nothing, or where
    scores are costs, it costs twice as much as that run.
    """
    if not (score.is_return or score.needs_evaluation):
        return worst
    if score.is_return and any(has_risen(arm, first_seeds) for arm in arms):
        return worst
    return worst - abs(worst)


def has_risen(arm: ArmResult, first_seeds: int) -> bool:
    """Whether its learning curves end clearly above where they began."""
    if not arm.has_curves:
        return False
    curves = arm.returns[:first_seeds]
    curves = curves[~np.isnan(curves).any(1)]
    if not len(curves):
        return False
    starts = starting_return(curves)
    rise = reached_return(curves).max() - starts.mean()
    return bool(rise > max(3 * starts.std(), 0.02 * abs(starts.mean())))


def metric_for(results: Sequence[ArmResult], metric: str) -> str:
    """Return the score that decides. Where an arm has no evaluation, the end of the curve stands
    in for the final policy in every arm."""
    finished = [result for result in results if not result.diverged.all()] or results
    is_evaluated = all("return" in result.column_names("evaluate") for result in finished)
    return "final_return" if metric == FINAL_POLICY and not is_evaluated else metric


def declared_score(scores: Mapping[str, Score], metric: str) -> Score:
    """Which scores a user's own trainer gives is known only once it has run."""
    if metric not in scores:
        raise InputError(
            f"the trainer gave no score named {metric!r}; {did_you_mean(metric, scores)}"
        )
    return scores[metric]
