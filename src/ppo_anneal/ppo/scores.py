"""The scores that only our PPO's telemetry gives."""

from collections.abc import Callable

import numpy as np

from ppo_anneal.analysis.results import LATE_SHARE, ArmResult, last_share, mean, without_gaps
from ppo_anneal.analysis.scores import Score, evaluated


def late_spread(column: str) -> Callable[[ArmResult], np.ndarray]:
    def spread(arm: ArmResult) -> np.ndarray:
        late = last_share(arm.curves(column), LATE_SHARE, at_least=2)
        return np.sqrt(mean((late - mean(late, 1)[:, None]) ** 2, 1))

    return spread


def evaluation_curves(arm: ArmResult) -> np.ndarray:
    """Each evaluation stands for the steps since the one before it."""
    return without_gaps(arm.curves("evaluate/return")[:, ::-1])[:, ::-1]


def episodes_without(arm: ArmResult, column: str) -> np.ndarray:
    """Count, for each seed, the held-out episodes in which `column` was NaN or never given."""
    return np.array([np.isnan(each.table("evaluate")[column]).sum() for each in arm.ordered])


def info_score(metric: str, decides: bool) -> Score:
    """`info/<key>` is a score too, and `-info/<key>` says that less of it is better.

    One that `decides` is undefined for a seed with an episode that lacks it.
    """
    column = metric.removeprefix("-")
    meaning = f"the mean of {column} over the held-out episodes"

    def by_seed(arm: ArmResult) -> np.ndarray:
        means = arm.per_seed("evaluate", column)
        return np.where(episodes_without(arm, column), np.nan, means) if decides else means

    return Score(meaning, column == metric, by_seed, needs_evaluation=True)


SPREAD = "the standard deviation of {} over the last third of the updates"
STABILITY_SCORES = {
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
}
# These need `ppo.evaluate_every`.
PERIODIC_SCORES = {
    "evaluation_auc": Score(
        "the mean of the evaluations during training",
        True,
        evaluation_curves,
        is_return=True,
        needs_evaluation=True,
        is_area=True,
    ),
    "best_evaluation_return": Score(
        "the mean held-out return of the best checkpoint",
        True,
        evaluated("best_return"),
        True,
        True,
    ),
}
