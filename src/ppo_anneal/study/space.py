"""One side of a search as Optuna's distributions, and the settings that a draw from them means."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from scipy.stats import qmc

from ppo_anneal.config.schedules import WARMUP_START
from ppo_anneal.config.search import ADAPTIVE, Tunable

SHAPES, WARMUPS = ("linear", "cosine", "geometric"), (0.0, 0.0, 0.1, 0.25)
# All of a candidate's schedules share these, since each axis more makes the search harder.
SHAPE, WARMUP = "schedules' shape", "schedules' warm-up"

Draw = Mapping[str, Any]  # a number for each axis. A choice is drawn by its index.


class Space:
    def __init__(self, tunables: Sequence[Tunable], scheduled: bool) -> None:
        """`scheduled` is the side: schedules, or constants."""
        self.tunables = [each for each in tunables if scheduled or each.name != ADAPTIVE]
        self.axes = {each.name: _distribution(each) for each in self.tunables}
        self._annealed = [each for each in tunables if scheduled and each.scheduled]
        if ADAPTIVE in self.axes:
            self._annealed = [each for each in self._annealed if each.name != "policy_lr"]
        for each in self._annealed:
            self.axes[f"{each.name} at the end"] = _distribution(each)
        if self._annealed:
            self.axes[SHAPE] = CategoricalDistribution(range(len(SHAPES)))
            self.axes[WARMUP] = IntDistribution(0, len(WARMUPS) - 1)

    def spread(self, count: int) -> list[Draw]:
        """Sobol points, which cover the space evenly. `count` is a power of two."""
        draws: list[Draw] = []
        for point in qmc.Sobol(len(self.axes), seed=0).random(count).tolist():
            axes = zip(self.axes.items(), point, strict=True)
            draws.append({name: _quantile(axis, share) for (name, axis), share in axes})
        return draws

    def settings(self, draw: Draw) -> dict[str, Any]:
        """Dotted. At no point of a run is any value outside its range."""
        settings = {each.key: _value(each, draw[each.name]) for each in self.tunables}
        if ADAPTIVE in self.axes:
            rate = next(each for each in self.tunables if each.name == "policy_lr")
            settings["schedule.policy_lr_floor"] = rate.low
            settings["schedule.policy_lr_ceiling"] = rate.high
        for each in self._annealed:
            shape, warmup = SHAPES[draw[SHAPE]], WARMUPS[draw[WARMUP]]
            if shape == "geometric" and each.low <= 0:
                shape = "linear"
            if not each.low <= settings[each.key] * WARMUP_START <= each.high:
                warmup = 0.0
            settings[f"schedule.{each.name}_final"] = _value(each, draw[f"{each.name} at the end"])
            settings[f"schedule.{each.name}_shape"] = shape
            settings[f"schedule.{each.name}_warmup"] = warmup
        return settings


def _distribution(tunable: Tunable) -> BaseDistribution:
    choices, log = tunable.choices, tunable.scale != "linear"
    if choices:
        are_numbers = all(type(choice) in (int, float) for choice in choices)
        if are_numbers and len(choices) > 2 and list(choices) == sorted(choices):
            return IntDistribution(0, len(choices) - 1)  # neighbours behave alike
        return CategoricalDistribution(range(len(choices)))
    if tunable.whole:
        return IntDistribution(int(tunable.low), int(tunable.high), log=log)
    if tunable.scale == "near_one":
        return FloatDistribution(1 - tunable.high, 1 - tunable.low, log=True)
    return FloatDistribution(tunable.low, tunable.high, log=log)


def _value(tunable: Tunable, drawn: Any) -> Any:
    """A real number is rounded, so that it is easy to paste."""
    if tunable.choices:
        return tunable.choices[drawn]
    if tunable.whole:
        return int(drawn)
    if tunable.scale == "log":
        value = float(f"{drawn:.3g}")
    elif tunable.scale == "near_one":
        value = round(1 - float(f"{drawn:.2g}"), 15)
    else:  # to a hundredth of the range, or finer
        value = round(drawn, 2 - math.floor(math.log10(tunable.high - tunable.low)))
    return float(min(max(value, tunable.low), tunable.high))


def _quantile(axis: Any, share: float) -> float:
    if isinstance(axis, CategoricalDistribution):
        return int(share * len(axis.choices))
    is_whole = isinstance(axis, IntDistribution)
    low, high = axis.low, axis.high
    if is_whole:
        high += 1
    value = low * (high / low) ** share if axis.log else low + (high - low) * share
    return min(math.floor(value) if is_whole else value, axis.high)
