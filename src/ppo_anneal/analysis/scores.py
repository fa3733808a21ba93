"""Scores: one number per seed. Any of them can be `ablation.metric`."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ppo_anneal.analysis.results import FINAL_SHARE, LATE_SHARE, ArmResult, last_share, mean
from ppo_anneal.config.ppo import PPOConfig
from ppo_anneal.errors import did_you_mean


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


def _steps_after(arm: ArmResult, updates: np.ndarray | int) -> np.ndarray:
    pretraining = np.nan_to_num(arm.per_seed(arm.pretraining, "step", "max"))
    return pretraining + updates * arm.config.steps_per_update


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


def evaluated(column: str) -> Callable[[ArmResult], np.ndarray]:
    return lambda arm: arm.per_seed(arm.episodes, column, "mean")


SPREAD = "the standard deviation of {} over the last third of the updates"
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
    "value_loss_spread": Score(SPREAD.format("value loss"), False, late_spread("train/value_loss")),
    "approx_kl_spread": Score(SPREAD.format("the KL"), False, late_spread("train/approx_kl")),
    "ratio_spread": Score(
        SPREAD.format("the largest ratio"), False, late_spread("train/ratio_max")
    ),
    "kl_stop_rate": Score(
        "the share of updates in which the KL stop fired",
        False,
        lambda arm: np.nan_to_num(mean(arm.curves("train/kl_stopped"), 1)),
    ),
    "diverged": Score("1 for a seed that diverged", False, lambda arm: arm.diverged.astype(float)),
}
# These need `ppo.evaluate_every`.
PERIODIC_SCORES = {
    "evaluation_auc": Score(
        "the mean of the evaluations during training",
        True,
        lambda arm: mean(arm.curves("evaluate/return"), 1),
        True,
    ),
    "best_evaluation_return": Score(
        "the mean held-out return of the best checkpoint",
        True,
        evaluated("best_return"),
        True,
        True,
    ),
}
TRAINING_CURVE_SCORES = ("return_auc", "final_return", "steps_to_threshold", "max_drawdown")


def score_named(metric: str) -> Score:
    """`info/<key>` is a score too, and `-info/<key>` says that less of it is better."""
    column = metric.removeprefix("-")
    if not column.startswith("info/"):
        return (SCORES | PERIODIC_SCORES)[metric]
    meaning = f"the mean of {column} over the held-out episodes"
    return Score(meaning, column == metric, evaluated(column), needs_evaluation=True)


def metric_problem(metric: str, config: PPOConfig, reward_threshold: float | None) -> str | None:
    """Why that score cannot judge an arm with these settings, if it cannot."""
    key = metric.removeprefix("-").removeprefix("info/")
    if metric.removeprefix("-").startswith("info/"):
        return None if key in config.env.metrics else f"add {key}: sum, mean or last to env.metrics"
    if metric not in SCORES | PERIODIC_SCORES:
        return f"unknown score; {did_you_mean(metric, SCORES | PERIODIC_SCORES)}"
    if metric in PERIODIC_SCORES and not config.ppo.evaluate_every:
        return "it needs ppo.evaluate_every"
    if metric == "steps_to_threshold" and reward_threshold is None:
        return f"{config.env.id} has no reward threshold"
    return None


def score_names(arms: Sequence[ArmResult], metric: str) -> list[str]:
    """Every score that some of these arms have."""
    periodic = any(arm.config.ppo.evaluate_every for arm in arms)
    infos = dict.fromkeys(f"info/{key}" for arm in arms for key in arm.config.env.metrics)
    signed = (metric if metric == f"-{name}" else name for name in infos)
    return [*SCORES, *(PERIODIC_SCORES if periodic else ()), *signed]


def score_arms(
    arms: Sequence[ArmResult], metric: str, reference: Sequence[ArmResult], first_seeds: int
) -> list[np.ndarray]:
    """Each arm's score, by seed. A diverged seed takes the worst value that `reference` has seen.

    Only the first seeds count towards that, so that added seeds rewrite no earlier score.
    """
    score = score_named(metric)
    worse = np.fmin if score.higher_is_better else np.fmax
    # Never getting there costs the same in every arm, or the arm with the smaller budget would win.
    never = np.inf
    if metric == "steps_to_threshold":
        never = max(
            _steps_after(arm, arm.config.updates + 1)[:first_seeds].max() for arm in reference
        )
    scored = {arm: np.array(score.of(arm), float).clip(max=never) for arm in {*arms, *reference}}
    for arm in (arm for arm in arms if arm.diverged.any()):
        seen = [scored[other][:first_seeds] for other in reference]
        if score.is_return:
            seen += [other.returns[:first_seeds].ravel() for other in reference]
        worst = worse(worse.reduce(np.concatenate(seen)), scored[arm])
        scored[arm] = np.where(arm.diverged, worst, scored[arm])
    return [scored[arm] for arm in arms]
