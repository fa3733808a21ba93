"""Scores: one number per seed. Any of them can be `ablation.metric`."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ppo_anneal.analysis.results import ArmResult, last_share, mean

FINAL_SHARE, LATE_SHARE = 0.1, 1 / 3  # of the updates


class Score(NamedTuple):
    title: str
    higher_is_better: bool
    of: Callable[[ArmResult], np.ndarray]
    is_return: bool = False


def final_return(arm: ArmResult) -> np.ndarray:
    return last_share(arm.returns, FINAL_SHARE).mean(1)


def reached_threshold(arm: ArmResult) -> np.ndarray:
    """[seeds, updates]"""
    threshold = np.inf if arm.reward_threshold is None else arm.reward_threshold
    return (arm.curves("train/episode_return") >= threshold) & ~arm.diverged[:, None]


def _steps_after(arm: ArmResult, updates: np.ndarray | int) -> np.ndarray:
    pretraining = np.nan_to_num(arm.per_seed(arm.pretraining, "step", "max"))
    return pretraining + updates * arm.run.steps_per_update


def steps_to_threshold(arm: ArmResult) -> np.ndarray:
    """Pretraining's steps count. Infinite for a seed that never gets there."""
    if arm.reward_threshold is None:
        return np.full(len(arm.seeds), np.nan)
    reached = reached_threshold(arm)
    return np.where(reached.any(1), _steps_after(arm, reached.argmax(1) + 1), np.inf)


def max_drawdown(arm: ArmResult) -> np.ndarray:
    return (np.maximum.accumulate(arm.returns, axis=1) - arm.returns).max(1)


def late_spread(column: str) -> Callable[[ArmResult], np.ndarray]:
    def spread(arm: ArmResult) -> np.ndarray:
        late = last_share(arm.curves(column), LATE_SHARE, at_least=2)
        return np.sqrt(mean((late - mean(late, 1)[:, None]) ** 2, 1))

    return spread


SCORES = {
    "return_auc": Score("mean return over training", True, lambda arm: arm.returns.mean(1), True),
    "final_return": Score("final return", True, final_return, True),
    "evaluation_return": Score(
        "evaluation return", True, lambda arm: arm.per_seed(arm.episodes, "return", "mean"), True
    ),
    "steps_to_threshold": Score("steps to the threshold", False, steps_to_threshold),
    "max_drawdown": Score("largest drawdown", False, max_drawdown),
    "value_loss_spread": Score("late spread of value loss", False, late_spread("train/value_loss")),
    "approx_kl_spread": Score("late spread of KL", False, late_spread("train/approx_kl")),
    "ratio_spread": Score("late spread of the ratio", False, late_spread("train/ratio_max")),
    "kl_stop_rate": Score(
        "share of updates stopped by KL",
        False,
        lambda arm: np.nan_to_num(mean(arm.curves("train/kl_stopped"), 1)),
    ),
    "diverged": Score("share of seeds diverged", False, lambda arm: arm.diverged.astype(float)),
}


def score_study(arms: Sequence[ArmResult]) -> list[dict[str, np.ndarray]]:
    """Every score of every arm. A diverged seed takes the worst value that its study has seen."""
    scored = [
        {name: np.array(score.of(arm), float) for name, score in SCORES.items()} for arm in arms
    ]
    # Never getting there costs the same in every arm, or the arm with the smaller budget would win.
    never = max(_steps_after(arm, arm.run.updates + 1).max() for arm in arms)
    for own in scored:
        own["steps_to_threshold"] = own["steps_to_threshold"].clip(max=never)
    for name, score in SCORES.items():
        seen = [own[name] for own in scored]
        if score.is_return:
            seen += [arm.returns.ravel() for arm in arms]
        worst = (np.fmin if score.higher_is_better else np.fmax).reduce(np.concatenate(seen))
        for arm, own in zip(arms, scored, strict=True):
            own[name][arm.diverged] = worst
    return scored
