"""Read learning curves at the same steps, so that no score depends on how often a run logged."""

from collections.abc import Sequence
from statistics import median

import numpy as np

from ppo_anneal.analysis.results import FINAL_SHARE, ArmResult

POINTS = 1000  # evenly spaced, over which a curve is averaged


def common_steps(arms: Sequence[ArmResult], first_seeds: int) -> np.ndarray | None:
    """Return the steps of the run that logged least often, within the steps that all arms logged.

    It returns None if the curves need no such care: they come from our own PPO, or every run
    logged at the same steps. The result is empty if the arms have no step in common.
    """
    if all(arm.config.row_steps() is not None or not arm.has_curves for arm in arms):
        return None
    logged = [
        [steps for run in arm.ordered[:first_seeds] if len(steps := run.curve[0])] for arm in arms
    ]
    logged = [runs for runs in logged if runs]
    everyone = [steps for runs in logged for steps in runs]
    is_even = all(arm.has_even_rows for arm in arms if arm.has_curves)
    if is_even and all(np.array_equal(steps, everyone[0]) for steps in everyone):
        return None
    if not logged:
        return None
    start = max(median(steps[0] for steps in runs) for runs in logged)
    end = min(max(steps[-1] for steps in runs) for runs in logged)
    if start > end:
        return np.array([])
    whole = [steps for steps in everyone if steps[-1] >= end - FINAL_SHARE * (end - start)]
    sparsest = min((steps[(start < steps) & (steps < end)] for steps in whole), key=len)
    return np.unique([start, *sparsest, end])


def returns_at(arm: ArmResult, steps: np.ndarray, to_own_end: bool) -> np.ndarray:
    """Return its curves as [runs, POINTS], read at `steps` and joined by straight lines.

    A run that has ended keeps the return that it had reached. With `to_own_end`, an arm that was
    trained clearly longer than the others is read up to its own end.
    """
    curves = [run.curve for run in arm.ordered]
    longest = max((logged for logged, _ in curves), key=lambda logged: logged.max(initial=-1))
    if to_own_end and len(longest) and not any(steps >= (1 - FINAL_SHARE) * longest[-1]):
        steps = longest
    returns = np.full((len(curves), POINTS), np.nan)
    if len(steps):
        grid = steps[0] + (steps[-1] - steps[0]) * (np.arange(POINTS) + 0.5) / POINTS
        for row, (logged, values) in zip(returns, curves, strict=True):
            if len(logged):
                row[:] = np.interp(grid, steps, np.interp(steps, logged, values))
    return returns
