"""A search's ranges as a cube, in which each point stands for one candidate's settings.

A point has a share from 0 to 1 for the start of each setting, then one for the end of each, and
then one for the shape and one for the warm-up, which all its schedules have in common.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ppo_anneal.config.run_config import RunConfig
from ppo_anneal.config.schedules import WARMUP_START
from ppo_anneal.config.search import Tunable

SHAPES, WARMUPS = ("linear", "cosine", "geometric"), (0.0, 0.0, 0.1, 0.25)
FORM_WEIGHT = 0.2  # beside a setting's range, a schedule's form is expected to matter this much


class Space:
    def __init__(self, tunables: Sequence[Tunable]) -> None:
        self.tunables = list(tunables)
        self.dimensions = 2 * len(tunables) + 2
        self._targets = {each.adapts: each for each in tunables if each.adapts}
        # The names of the settings that the schedules move. A search drops any that it cannot.
        self.movable = {each.name for each in tunables if each.scheduled}

    def point_of(self, config: RunConfig) -> np.ndarray:
        """Return the point that is nearest to those settings."""
        starts = []
        for each in self.tunables:
            value = config.value_of(each.key)
            if not each.choices and type(value) in (int, float):
                value = min(max(value, each.low), each.high)
            position = each.position(value)
            starts.append(0.5 if position is None else position)
        return np.array([*starts, *starts, 0, 0], float)

    def settings(self, point: np.ndarray, scheduled: bool) -> dict[str, Any]:
        """Return a point's dotted settings. No value leaves its range at any time in a run."""
        starts, ends = point[:-2].reshape(2, -1).tolist()
        settings = {
            each.key: _value(each, start)
            for each, start in zip(self.tunables, starts, strict=True)
            if scheduled or not each.adapts
        }
        for each, end in zip(self.tunables, ends, strict=True):
            key = f"schedule.{each.name}"
            if not scheduled or each.name not in self.movable:
                continue
            if each.name in self._targets:
                settings |= {f"{key}_floor": each.low, f"{key}_ceiling": each.high}
                continue
            shape, warmup = SHAPES[_index(point[-2], SHAPES)], WARMUPS[_index(point[-1], WARMUPS)]
            if shape == "geometric" and each.low <= 0:
                shape = "linear"
            if not each.low <= settings[each.key] * WARMUP_START <= each.high:
                warmup = 0.0
            settings[f"{key}_final"] = _value(each, end)
            settings |= {f"{key}_shape": shape, f"{key}_warmup": warmup}
        return settings

    def places(self, points: np.ndarray, scheduled: np.ndarray) -> np.ndarray:
        """Return [points, columns], in which settings that should score alike lie close together.

        A schedule has a level and a slope, so that it lies near the constant of its level.
        """
        columns = []
        for index, each in enumerate(self.tunables):
            start, end = points[:, index], points[:, len(self.tunables) + index]
            # A range over many powers of ten is expected to hold more change.
            weight = math.log10(each.high / each.low) ** 0.5 if each.scale == "log" else 1
            if each.adapts:
                columns.append(weight * (start - 0.5) * scheduled)
            elif each.name in self.movable and each.name not in self._targets:
                half_rise = (end - start) / 2 * scheduled
                columns += [weight * (start + half_rise), weight * half_rise]
            elif each.choices:
                columns += _choice_columns(start, each.choices)
            elif each.whole:
                positions = [each.position(_value(each, share)) for share in start.tolist()]
                columns.append(weight * np.array(positions))
            else:
                columns.append(weight * start)
        if self.movable:
            forms = [*_choice_columns(points[:, -2], SHAPES), _index(points[:, -1], WARMUPS) > 1]
            columns += [FORM_WEIGHT * form * scheduled for form in forms]
        return np.column_stack(columns)


def _index(shares: Any, choices: Sequence[Any]) -> Any:
    """Return the index of the choice at which a share lies, or one for each of an array."""
    return np.minimum(shares * len(choices), len(choices) - 1).astype(int)


def _choice_columns(shares: np.ndarray, choices: Sequence[Any]) -> list[np.ndarray]:
    """Neighbours behave alike among numbers in order. Other choices get a column each."""
    index = _index(shares, choices)
    are_numbers = all(type(choice) in (int, float) for choice in choices)
    if len(choices) <= 2 or (are_numbers and list(choices) == sorted(choices)):
        return [index / len(choices)]
    return [0.5 * (index == each) for each in range(len(choices))]


def _value(tunable: Tunable, share: float) -> Any:
    """Return the value that lies so far along a range, rounded so that it is easy to paste."""
    low, high = tunable.low, tunable.high
    if tunable.choices:
        return tunable.choices[_index(share, tunable.choices)]
    if tunable.scale == "log":
        value = low * (high / low) ** share
        rounded = float(f"{value:.3g}")
    elif tunable.scale == "near_one":
        value = 1 - (1 - low) * ((1 - high) / (1 - low)) ** share
        rounded = round(1 - float(f"{1 - value:.2g}"), 15)
    else:
        value = low + (high - low) * share
        rounded = round(value, 2 - math.floor(math.log10(high - low)))  # a hundredth, or finer
    if tunable.whole:  # half a step more at each end gives the ends as much room as the rest
        return int(min(max(round(value + share - 0.5), low), high))
    return float(min(max(rounded, low), high))
