"""The scores that only our PPO's telemetry gives."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from ppo_anneal.analysis.results import (
    FINAL_SHARE,
    LATE_SHARE,
    ArmResult,
    last_share,
    mean,
    without_gaps,
)
from ppo_anneal.analysis.scores import (
    SCORES,
    Score,
    evaluated,
    final_return,
    mean_between,
    reached_threshold,
)

OUTGROWN = 1.5  # times the length of the episodes that a curve rests on


def has_outgrown_its_curve(arm: ArmResult) -> bool:
    """Say whether the running episodes began before the last tenth of training, and are already
    far longer than those that have ended."""
    running = mean(arm.curves("train/running_length")[:, -1])
    finished = mean(arm.curves("train/recent_length")[:, -1])
    last_tenth = FINAL_SHARE * arm.steps[-1] / arm.facts.get("copies", 1)
    return bool(running > last_tenth and running > OUTGROWN * finished)


def final_return_if_known(arm: ArmResult) -> np.ndarray:
    """Return `final_return`, or NaN if episodes grew so long that the last policy finished none."""
    return np.full(len(arm.runs), np.nan) if has_outgrown_its_curve(arm) else final_return(arm)


def charged_steps(arm: ArmResult, baseline: ArmResult) -> np.ndarray:
    """Return the steps that each point of the arm's curves stands for, as [seeds, points].

    Pretraining's steps count. And a return is known only when its episode ends, which takes more
    steps in all if there are more copies of the environment. So the curve is moved by the delay
    that the baseline's copies and rollouts would not have had.
    """
    steps = arm.pretraining_steps[:, None] + arm.steps
    if "copies" not in arm.facts or "copies" not in baseline.facts:
        return steps
    lengths = np.nan_to_num(without_gaps(arm.curves("train/recent_length")))

    def delay(result: ArmResult) -> np.ndarray:
        """Half an episode, and half the time for which a return stands in for the next."""
        episode = result.facts["copies"] * lengths
        return episode / 2 + np.maximum(episode - result.steps[0], 0) / 2

    return np.maximum.accumulate(steps - (delay(arm) - delay(baseline)), axis=1)


def area_over_shared_steps(
    arm: ArmResult, arms: Sequence[ArmResult], first_seeds: int, of_evaluations: bool = False
) -> np.ndarray:
    """Average every arm over the same steps: as many as the baseline trains for, from where the
    first arm has ended its pretraining."""
    start = min(each.pretraining_steps[:first_seeds].min() for each in arms)
    end = start + arms[0].steps[-1]
    if of_evaluations:  # an evaluation is known at once
        ends, curves = arm.pretraining_steps[:, None] + arm.steps, evaluation_curves(arm)
    else:
        ends, curves = charged_steps(arm, arms[0]), arm.returns
    return np.array([mean_between(*run, start, end) for run in zip(ends, curves, strict=True)])


def steps_to_threshold(arm: ArmResult, arms: Sequence[ArmResult], first_seeds: int) -> np.ndarray:
    """Count each seed's steps, pretraining's included, until its return reaches the threshold.

    Never getting there costs the same in every arm, or the arm with the smaller budget would win.
    """
    if arm.reward_threshold is None:
        return np.full(len(arm.runs), np.nan)
    never = max(
        each.pretraining_steps[:first_seeds].max() + each.steps[-1] + each.steps[0] for each in arms
    )
    reached = reached_threshold(arm)
    steps = charged_steps(arm, arms[0])[np.arange(len(reached)), reached.argmax(1)]
    return np.where(reached.any(1), steps.clip(0, never), never)


def late_spread(column: str) -> Callable[[ArmResult], np.ndarray]:
    def spread(arm: ArmResult) -> np.ndarray:
        late = last_share(arm.curves(column), LATE_SHARE, at_least=2)
        return np.sqrt(mean((late - mean(late, 1)[:, None]) ** 2, 1))

    return spread


def evaluation_curves(arm: ArmResult) -> np.ndarray:
    """Return curves in which each evaluation stands for the steps since the one before it."""
    return without_gaps(arm.curves("evaluate/return")[:, ::-1])[:, ::-1]


def episodes_without(arm: ArmResult, column: str) -> np.ndarray:
    """Count, for each seed, the held-out episodes in which `column` was NaN or never given."""
    return np.array([np.isnan(each.table("evaluate")[column]).sum() for each in arm.ordered])


def info_score(metric: str, decides: bool) -> Score:
    """Make the score `info/<key>`, or `-info/<key>`, which says that less of it is better.

    One that `decides` is undefined for a seed with an episode that lacks it.
    """
    column = metric.removeprefix("-")
    meaning = f"the mean of {column} over the held-out episodes"

    def by_seed(arm: ArmResult) -> np.ndarray:
        means = arm.per_seed("evaluate", column)
        return np.where(episodes_without(arm, column), np.nan, means) if decides else means

    return Score(meaning, column == metric, by_seed, needs_evaluation=True)


TRAINING_CURVE_SCORES = ("return_auc", "final_return", "steps_to_threshold", "max_drawdown")
USUAL_SCORES = {
    "return_auc": SCORES["return_auc"]._replace(beside=area_over_shared_steps),
    "final_return": SCORES["final_return"]._replace(of=final_return_if_known),
    "evaluation_return": SCORES["evaluation_return"],
    "steps_to_threshold": Score(
        "the environment steps, pretraining's included, until a rollout's return reaches the"
        " task's threshold; a seed that never does scores one update past the budget",
        False,
        lambda arm: steps_to_threshold(arm, [arm], len(arm.runs)),
        beside=steps_to_threshold,
    ),
    "max_drawdown": SCORES["max_drawdown"],
    "diverged": SCORES["diverged"],
}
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
        lambda arm: evaluation_curves(arm).mean(1),
        is_return=True,
        needs_evaluation=True,
        beside=partial(area_over_shared_steps, of_evaluations=True),
    ),
    "best_evaluation_return": Score(
        "the mean held-out return of the best checkpoint",
        True,
        evaluated("best_return"),
        True,
        True,
    ),
}
