"""Scores: one number per seed. Any of them can be `ablation.metric`."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ppo_anneal.analysis.common_steps import common_steps, returns_at
from ppo_anneal.analysis.results import (
    FINAL_SHARE,
    ArmResult,
    last_share,
    mean,
    reached_return,
    starting_return,
    without_gaps,
)
from ppo_anneal.config.project import FINAL_POLICY
from ppo_anneal.errors import InputError, did_you_mean

OUTGROWN = 1.5  # times the length of the episodes that a curve rests on


class Score(NamedTuple):
    meaning: str
    higher_is_better: bool
    of: Callable[[ArmResult], np.ndarray]  # by seed; with `is_area`, the curves to average
    is_return: bool = False
    needs_evaluation: bool = False
    is_area: bool = False
    # The same score from returns at evenly spaced steps, [runs, points], if it is one of the curve.
    of_returns: Callable[[np.ndarray], np.ndarray] | None = None


def mean_between(ends: np.ndarray, curve: np.ndarray, start: float, end: float) -> float:
    """A curve's mean over those steps. Each value lasts until its entry of `ends`, except that the
    first has no beginning and the last has no end."""
    edges = np.concatenate([[start], ends[:-1].clip(start, end), [end]])
    return float(np.diff(edges) @ curve / (end - start))


def final_return(arm: ArmResult) -> np.ndarray:
    """It is undefined if episodes have grown so long that the last policy finished none."""
    end = arm.steps[-1]
    if has_outgrown_its_curve(arm):
        return np.full(len(arm.seeds), np.nan)
    start = (1 - FINAL_SHARE) * end
    return np.array([mean_between(arm.steps, curve, start, end) for curve in arm.returns])


def has_outgrown_its_curve(arm: ArmResult) -> bool:
    """Whether the running episodes began before the last tenth, and are far longer already than
    those that were finished."""
    running = mean(arm.curves("train/running_length")[:, -1])
    finished = mean(arm.curves("train/recent_length")[:, -1])
    last_tenth = FINAL_SHARE * arm.steps[-1] / arm.facts.get("copies", 1)
    return bool(running > last_tenth and running > OUTGROWN * finished)


def charged_steps(arm: ArmResult, baseline: ArmResult) -> np.ndarray:
    """[seeds, points]: the steps that each point of its curves stands for, beside the baseline's.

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


def reached_threshold(arm: ArmResult) -> np.ndarray:
    """Say for each run and update whether the return was at the task's threshold."""
    threshold = np.inf if arm.reward_threshold is None else arm.reward_threshold
    return (arm.logged_returns >= threshold) & ~arm.diverged[:, None]


def steps_to_threshold(arm: ArmResult, baseline: ArmResult | None = None) -> np.ndarray:
    """Pretraining's steps count. A run that never gets there takes infinitely many."""
    if arm.reward_threshold is None:
        return np.full(len(arm.seeds), np.nan)
    reached = reached_threshold(arm)
    steps = charged_steps(arm, baseline or arm)[np.arange(len(reached)), reached.argmax(1)]
    return np.where(reached.any(1), steps.clip(min=0), np.inf)


def drawdown(returns: np.ndarray) -> np.ndarray:
    return (np.maximum.accumulate(returns, axis=1) - returns).max(1)


def evaluated(column: str) -> Callable[[ArmResult], np.ndarray]:
    return lambda arm: arm.per_seed("evaluate", column)


SCORES = {
    "return_auc": Score(
        "the average return during training",
        True,
        lambda arm: arm.returns,
        is_return=True,
        is_area=True,
        of_returns=lambda returns: returns.mean(1),
    ),
    "final_return": Score(
        "the return in the last tenth of training",
        True,
        final_return,
        is_return=True,
        of_returns=lambda returns: last_share(returns, FINAL_SHARE).mean(1),
    ),
    "evaluation_return": Score(
        "the final policy's return on test episodes", True, evaluated("return"), True, True
    ),
    "steps_to_threshold": Score(
        "the environment steps, pretraining's included, until a rollout's return reaches the"
        " task's threshold; a seed that never does scores one update past the budget",
        False,
        steps_to_threshold,
    ),
    "max_drawdown": Score(
        "the largest fall of the return from an earlier peak",
        False,
        lambda arm: drawdown(arm.returns),
        of_returns=drawdown,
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
    """Score each arm's runs. A failed run gets the score that `failure_gain` gives.

    `reference` holds the arms that set the scale, the baseline first. Only their first seeds count,
    so that added seeds rewrite no earlier score.
    """
    everyone = list(dict.fromkeys([*reference, *arms]))
    if score.of_returns and not any(arm.has_curves for arm in everyone):
        scored = {arm: np.full(len(arm.runs), np.nan) for arm in everyone}
    elif score.of_returns and (steps := common_steps(everyone, first_seeds)) is not None:
        is_final = score.of is final_return
        scored = {arm: score.of_returns(returns_at(arm, steps, is_final)) for arm in everyone}
    else:
        scored = {arm: _scored(arm, score, reference, first_seeds) for arm in everyone}
    if any(arm.diverged.any() for arm in arms):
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


def _scored(
    arm: ArmResult, score: Score, reference: Sequence[ArmResult], first_seeds: int
) -> np.ndarray:
    baseline = reference[0]
    if score.of is steps_to_threshold:
        # Never getting there costs the same in every arm, or the smaller budget would win.
        never = max(
            each.pretraining_steps[:first_seeds].max() + each.steps[-1] + each.steps[0]
            for each in reference
        )
        return steps_to_threshold(arm, baseline).clip(max=never)
    if not score.is_area:
        return np.array(score.of(arm), float)
    # Every arm is averaged over the same steps: as many as the baseline trains for, from where
    # the first arm has ended its pretraining.
    start = min(each.pretraining_steps[:first_seeds].min() for each in reference)
    end = start + baseline.steps[-1]
    if score.needs_evaluation:  # an evaluation is known at once
        ends = arm.pretraining_steps[:, None] + arm.steps
    else:
        ends = charged_steps(arm, baseline)
    curves = zip(ends, score.of(arm), strict=True)
    return np.array([mean_between(steps, curve, start, end) for steps, curve in curves])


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
