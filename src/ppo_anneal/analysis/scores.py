"""Scores: one number per seed. Any of them can be `ablation.metric`."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ppo_anneal.analysis.results import FINAL_SHARE, ArmResult, last_share


class Score(NamedTuple):
    meaning: str
    higher_is_better: bool
    of: Callable[[ArmResult], np.ndarray]
    is_return: bool = False
    needs_evaluation: bool = False


def final_return(arm: ArmResult) -> np.ndarray:
    return last_share(arm.returns, FINAL_SHARE).mean(1)


def reached_threshold(arm: ArmResult) -> np.ndarray:
    """[seeds, updates]"""
    threshold = np.inf if arm.reward_threshold is None else arm.reward_threshold
    return (arm.curves("train/episode_return") >= threshold) & ~arm.diverged[:, None]


def _steps_before_training(arm: ArmResult) -> np.ndarray:
    return np.nan_to_num(arm.per_seed("pretrain", "step", np.max))


def steps_to_threshold(arm: ArmResult) -> np.ndarray:
    """Pretraining's steps count. Infinite for a seed that never gets there."""
    if arm.reward_threshold is None:
        return np.full(len(arm.seeds), np.nan)
    reached = reached_threshold(arm)
    steps = _steps_before_training(arm) + arm.steps[reached.argmax(1)]
    return np.where(reached.any(1), steps, np.inf)


def max_drawdown(arm: ArmResult) -> np.ndarray:
    return (np.maximum.accumulate(arm.returns, axis=1) - arm.returns).max(1)


def evaluated(column: str) -> Callable[[ArmResult], np.ndarray]:
    return lambda arm: arm.per_seed("evaluate", column)


SCORES = {
    "return_auc": Score(
        "the mean return over training", True, lambda arm: arm.returns.mean(1), True
    ),
    "final_return": Score(
        "the mean return in the last tenth of training", True, final_return, True
    ),
    "evaluation_return": Score("the mean held-out return", True, evaluated("return"), True, True),
    "steps_to_threshold": Score(
        "the environment steps, pretraining's included, until a rollout's return reaches the"
        " task's threshold; a seed that never does scores one update past the budget",
        False,
        steps_to_threshold,
    ),
    "max_drawdown": Score(
        "the largest fall of the return from an earlier peak", False, max_drawdown
    ),
    "diverged": Score("1 for a seed that diverged", False, lambda arm: arm.diverged.astype(float)),
}
# Among the columns of any report's scores.csv, which `judge` may be given.
LOWER_IS_BETTER = (
    *(name for name, score in SCORES.items() if not score.higher_is_better),
    *("value_loss_spread", "approx_kl_spread", "ratio_spread", "kl_stop_rate"),
)
TRAINING_CURVE_SCORES = ("return_auc", "final_return", "steps_to_threshold", "max_drawdown")


def score_arms(
    arms: Sequence[ArmResult], score: Score, reference: Sequence[ArmResult], first_seeds: int
) -> list[np.ndarray]:
    """Each arm's score, by seed. A diverged seed takes the worst value that `reference` has seen.

    Only the first seeds count towards that, so that added seeds rewrite no earlier score.
    """
    worse = np.fmin if score.higher_is_better else np.fmax
    # Never getting there costs the same in every arm, or the arm with the smaller budget would win.
    never = np.inf
    if score.of is steps_to_threshold:
        never = max(
            _steps_before_training(arm)[:first_seeds].max() + arm.steps[-1] + arm.steps[0]
            for arm in reference
        )
    scored = {arm: np.array(score.of(arm), float).clip(max=never) for arm in {*arms, *reference}}
    for arm in (arm for arm in arms if arm.diverged.any()):
        seen = [scored[other][:first_seeds] for other in reference]
        if score.is_return:
            seen += [other.returns[:first_seeds].ravel() for other in reference]
        worst = worse(worse.reduce(np.concatenate(seen)), scored[arm])
        scored[arm] = np.where(arm.diverged, worst, scored[arm])
    return [scored[arm] for arm in arms]
