"""Schedules: a setting's value as a function of progress through the run, or of the last KL."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator, create_model

from ppo_anneal.config.value_types import (
    AnyCase,
    Finite,
    Positive,
    PositiveOrNull,
    Section,
    Share,
    number_in,
)

Shape = Literal["linear", "cosine", "geometric", "step"]
Points = tuple[tuple[float, float], ...]


class Schedulable(NamedTuple):
    """A trainer describes each setting that can be scheduled with one of these."""

    shape: Shape = "linear"  # the default
    floor: float = 0.0  # the default
    lowest: float = 0
    highest: float = math.inf
    learns_at_zero: bool = False
    adapts_to_kl: bool = False  # whether it has the forms `target_kl` and `ceiling`
    usual_range: tuple[float, float] | None = None  # what a search tries if it is given none


WARMUP_START = 0.1  # times the value that a warm-up rises to
KL_BAND, KL_FACTOR = 2.0, 1.5  # of the adaptive learning rate


def progress(update: int, updates: int) -> float:
    """Return the progress of a run: exactly 0 at its first update, and 1 from its last on."""
    return min(update / (updates - 1), 1.0) if updates > 1 else 0.0


def interpolate(start: float, end: float, share: float, shape: Shape = "linear") -> float:
    if share >= 1:
        return end
    if share <= 0 or start == end or shape == "step":
        return start
    if shape == "geometric":
        value = start * (end / start) ** share
    elif shape == "cosine":
        value = start + (end - start) * (1 - math.cos(math.pi * share)) / 2
    else:
        value = start + (end - start) * share
    return min(max(value, min(start, end)), max(start, end))  # rounding must not overshoot


@dataclass(frozen=True)
class Schedule:
    """One setting's starting value, and its keys under `schedule`."""

    start: float | None  # None: the setting is off
    final: float | None = None
    shape: Shape = "linear"
    warmup: float = 0.0
    decay: float = 0.0
    floor: float = 0.0
    points: Points | None = None
    target_kl: float | None = None
    ceiling: float = math.inf

    def at(self, progress: float) -> float | None:
        """Return the planned value. An adaptive schedule plans only its start: see `adapt`."""
        if self.start is None:
            return None
        if self.points:
            points = self.points if self.points[0][0] == 0 else ((0.0, self.start), *self.points)
            shape: Shape = "step" if self.shape == "step" else "linear"
            for (left, low), (right, high) in pairwise(points):
                if progress <= right:
                    return interpolate(low, high, (progress - left) / (right - left), shape)
            return points[-1][1]
        if progress < self.warmup:
            return interpolate(self.start / 10, self.start, progress / self.warmup)
        rest = (progress - self.warmup) / (1 - self.warmup) if self.warmup < 1 else 0.0
        if self.decay:
            return max(self.floor, self.start * (1 - self.decay * rest))
        if self.final is not None:
            return interpolate(self.start, self.final, rest, self.shape)
        return self.start

    def adapt(self, value: float, approx_kl: float) -> float:
        """Return the next update's value, by the KL-adaptive rule of rsl_rl and rl_games."""
        assert self.target_kl is not None
        if approx_kl > self.target_kl * KL_BAND:
            return max(self.floor, value / KL_FACTOR)
        if approx_kl < self.target_kl / KL_BAND:
            return min(self.ceiling, value * KL_FACTOR)
        return value

    @property
    def forms(self) -> list[str]:
        """The keys in use that make the value move."""
        given = {
            "final": self.final is not None,
            "decay": self.decay > 0,
            "points": bool(self.points),
            "target_kl": self.target_kl is not None,
            "warmup": self.warmup > 0,
        }
        return [form for form, used in given.items() if used]

    def describe(self) -> str:
        if self.target_kl:
            return f"{self.start:.3g}→KL {self.target_kl:.3g}"
        values = [self.at(0), self.at(1)]
        if 0 < self.warmup < 1:
            values.insert(1, self.start)
        if self.points:
            values[1:] = [value for share, value in self.points if share][-3:]
        steps = [f"{value:.3g}" for value in values]
        return "→".join(steps[:2] if self.forms == ["warmup"] else steps)

    def contradictions(self, section: str, name: str, default_shape: Shape) -> list[str]:
        """Describe the keys that cannot hold together. `section` holds the starting value."""

        def key(form: str) -> str:
            return f"schedule.{name}_{form} = {getattr(self, form)}"

        if self.start is None:
            return [
                f"{key(form)} needs a number in {section}.{name}, not null" for form in self.forms
            ]
        start = f"{section}.{name} = {'auto' if math.isnan(self.start) else self.start}"
        ends = [form for form in self.forms if form != "warmup"]
        found = []
        if len(ends) > 1:
            found.append(f"{' and '.join(map(key, ends))} exclude each other: keep one")
        reaches_zero = self.final is not None and (not self.final or self.start * self.final <= 0)
        if self.shape == "geometric" and reaches_zero:
            found.append(
                f"{key('shape')} cannot start or end at 0 ({start}, {key('final')}):"
                " use linear or cosine, or ends that are both above 0"
            )
        acts_with = "points" if self.shape == "step" else "final"
        if ends and acts_with not in ends and self.shape not in ("linear", default_shape):
            found.append(
                f"{key('shape')} acts only with {name}_{acts_with}, not with {key(ends[0])}"
            )
        if (self.decay or self.target_kl) and self.start < self.floor:
            found.append(f"{key(ends[0])} starts at {start}, below {key('floor')}: lower the floor")
        if self.target_kl and self.start > self.ceiling:
            found.append(f"{key('target_kl')} starts at {start}, above {key('ceiling')}: raise it")
        if self.warmup and (self.points or self.target_kl):
            found.append(f"{key('warmup')} and {key(ends[0])} exclude each other: keep one")
        elif self.warmup == 1 and ends:
            found.append(f"{key('warmup')} leaves no time for {key(ends[0])}: keep it below 1")
        return found

    def remarks(self, name: str, default_shape: Shape) -> list[str]:
        if self.shape == default_shape or set(self.forms) - {"warmup"}:
            return []
        needed = "points" if self.shape == "step" else "final"
        return [
            f"schedule.{name}_shape = {self.shape} does nothing without schedule.{name}_{needed}"
        ]


def _rising(points: Points | None) -> Points | None:
    if points is not None and (not points or any(a[0] >= b[0] for a, b in pairwise(points))):
        raise ValueError("must be [[progress, value], ...] with progress rising from 0 to 1")
    return points


def form_fields(setting: Schedulable) -> dict[str, tuple[Any, Any]]:
    """Return the type and default of each of the setting's keys under `schedule`, by its ending."""
    value = Annotated[float, number_in(setting.lowest, setting.highest)]
    final = Annotated[float | None, number_in(setting.lowest, setting.highest, nullable=True)]
    points = Annotated[tuple[tuple[Share, value], ...] | None, AfterValidator(_rising)]
    fields: dict[str, tuple[Any, Any]] = {
        "final": (final, None),
        "shape": (Annotated[Shape, AnyCase], setting.shape),
        "warmup": (Share, 0.0),
        "decay": (Share, 0.0),
        "floor": (value, setting.floor),
        "points": (points, None),
    }
    if setting.adapts_to_kl:
        fields |= {"target_kl": (PositiveOrNull, None), "ceiling": (Positive, 1e-2)}
    return fields


@cache
def form_defaults(setting: Schedulable) -> dict[str, Any]:
    return {form: default for form, (_, default) in form_fields(setting).items()}


def schedule_section(settings: Mapping[str, Schedulable], module: str) -> Any:
    """Build the model of `schedule`: a key such as `policy_lr_final` for each setting and form."""
    fields: dict[str, Any] = {
        f"{name}_{form}": field
        for name, setting in settings.items()
        for form, field in form_fields(setting).items()
    }
    return create_model("ScheduleSection", __base__=Section, __module__=module, **fields)


class Ramp(Section):
    """One attribute of the environment, moved from `start` to `final` over part of the run."""

    start: Finite
    final: Finite
    shape: Annotated[Literal["linear", "cosine", "geometric"], AnyCase] = "linear"
    begin: Share = 0.0
    end: Share = 1.0
    integer: bool = False

    def at(self, progress: float) -> float:
        share = (progress - self.begin) / (self.end - self.begin)
        value = interpolate(self.start, self.final, share, self.shape)
        return round(value) if self.integer else value

    def contradictions(self, name: str) -> list[str]:
        key = f"env.curriculum.{name}"
        found = []
        if self.begin >= self.end:
            found.append(f"{key}.begin = {self.begin} must be below {key}.end = {self.end}")
        if self.shape == "geometric" and self.start * self.final <= 0:
            found.append(
                f"{key}.shape = geometric cannot touch or cross 0"
                f" (start {self.start}, final {self.final}): use linear or cosine"
            )
        return found
