"""A schedule is data, and a pure function of progress through the run."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, create_model

from ppo_anneal.settings.values import Finite, NonNegative, NonNegativeOrNull, Section, Share

Shape = Literal["linear", "cosine", "geometric"]
Points = tuple[tuple[float, float], ...]

# Every `ppo` setting that can be scheduled, with its default shape and floor. The value clip is
# geometric because a straight line from 10 to 0.2 binds only at the very end.
SCHEDULABLE: dict[str, tuple[Shape, float]] = {
    "value_coef": ("linear", 0.0),
    "value_clip": ("geometric", 0.0),
    "policy_lr": ("linear", 1e-5),
    "value_lr": ("linear", 1e-5),
    "entropy_coef": ("linear", 0.005),
    "clip_range": ("linear", 0.0),
}


def progress(update: int, updates: int) -> float:
    """Exactly 0 at the first update and exactly 1 at the last."""
    return update / (updates - 1) if updates > 1 else 0.0


def interpolate(start: float, end: float, share: float, shape: Shape = "linear") -> float:
    if share <= 0 or start == end:
        return start
    if share >= 1:
        return end
    if shape == "geometric":
        value = start * (end / start) ** share
    elif shape == "cosine":
        value = start + (end - start) * (1 - math.cos(math.pi * share)) / 2
    else:
        value = start + (end - start) * share
    return min(max(value, min(start, end)), max(start, end))  # rounding must not overshoot


@dataclass(frozen=True)
class Schedule:
    start: float | None  # None: the setting is off
    final: float | None = None
    shape: Shape = "linear"
    warmup: float = 0.0
    decay: float = 0.0
    floor: float = 0.0
    points: Points | None = None

    def at(self, progress: float) -> float | None:
        if self.start is None:
            return None
        if self.points:
            points = self.points if self.points[0][0] == 0 else ((0.0, self.start), *self.points)
            for (left, low), (right, high) in pairwise(points):
                if progress <= right:
                    return interpolate(low, high, (progress - left) / (right - left))
            return points[-1][1]
        if progress < self.warmup:
            return interpolate(self.start / 10, self.start, progress / self.warmup)
        rest = (progress - self.warmup) / (1 - self.warmup) if self.warmup < 1 else 0.0
        if self.decay:
            return max(self.floor, self.start * (1 - self.decay * rest))
        if self.final is not None:
            return interpolate(self.start, self.final, rest, self.shape)
        return self.start

    @property
    def forms(self) -> list[str]:
        """The keys in use that make the value move."""
        given = {
            "final": self.final is not None,
            "decay": self.decay > 0,
            "points": bool(self.points),
            "warmup": self.warmup > 0,
        }
        return [form for form, used in given.items() if used]

    def contradictions(self, name: str) -> list[str]:
        def key(form: str) -> str:
            return f"schedule.{name}_{form} = {getattr(self, form)}"

        if self.start is None:
            return [f"{key(form)} needs a number in ppo.{name}, not null" for form in self.forms]
        start = f"ppo.{name} = {self.start}"
        ends = [form for form in self.forms if form != "warmup"]
        found = []
        if len(ends) > 1:
            found.append(f"{' and '.join(map(key, ends))} exclude each other: keep one")
        if self.shape == "geometric" and self.final is not None and 0 in (self.start, self.final):
            found.append(
                f"{key('shape')} cannot start or end at 0 ({start}, {key('final')}):"
                " use linear or cosine, or ends above 0"
            )
        if ends and self.final is None and self.shape not in ("linear", SCHEDULABLE[name][0]):
            found.append(f"{key('shape')} acts only with {name}_final, not with {key(ends[0])}")
        if self.decay and self.start < self.floor:
            found.append(f"{key('decay')} starts at {start}, below {key('floor')}: lower the floor")
        if self.warmup and self.points:
            found.append(f"{key('warmup')} and {key('points')} exclude each other: keep one")
        elif self.warmup == 1 and ends:
            found.append(f"{key('warmup')} leaves no time for {key(ends[0])}: keep it below 1")
        return found


def _rising(points: Points | None) -> Points | None:
    if points is not None and (not points or any(a[0] >= b[0] for a, b in pairwise(points))):
        raise ValueError("must be [[progress, value], ...] with progress rising from 0 to 1")
    return points


def _schedule_keys() -> dict[str, Any]:
    points = Annotated[tuple[tuple[Share, NonNegative], ...] | None, AfterValidator(_rising)]
    return {
        f"{name}_{form}": field
        for name, (shape, floor) in SCHEDULABLE.items()
        for form, field in {
            "final": (NonNegativeOrNull, None),
            "shape": (Shape, shape),
            "warmup": (Share, 0.0),
            "decay": (Share, 0.0),
            "floor": (NonNegative, floor),
            "points": (points, None),
        }.items()
    }


ScheduleSection: Any = create_model("ScheduleSection", __base__=Section, **_schedule_keys())


class Ramp(Section):
    """One attribute of the environment, moved from `start` to `final` over part of the run."""

    start: Finite
    final: Finite
    shape: Shape = "linear"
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
