"""A scheduled arm's controls: the same arm with its schedules held constant."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from ppo_anneal.analysis.results import ArmResult, mean
from ppo_anneal.config.project import Arm
from ppo_anneal.config.schedules import SCHEDULABLE, Schedule, progress

LEVELS = ("first", "mean", "last")


def controls_of(
    arm: Arm, result: Callable[[Arm], ArmResult], only: Iterable[str] = SCHEDULABLE
) -> list[Arm]:
    """One for each level at which it can learn, named `<arm>@<level>`. Curricula stay as they are.

    All its schedules, or `only` those, are held together. `result` is asked for an adaptive one.
    """
    levels = {}
    for name, schedule in arm.config.scheduled().items():
        if name in only and schedule.target_kl:
            applied = result(arm).curves(f"schedule/{name}")[: len(arm.seeds)]
            ends = applied[np.arange(len(applied)), (~np.isnan(applied)).sum(1) - 1]
            levels[name] = [np.median(each) for each in (applied[:, 0], mean(applied, 1), ends)]
        elif name in only and len(set(course := _course(schedule, arm))) > 1:
            levels[name] = [schedule.at(schedule.warmup), np.mean(course), course[-1]]
    plain, controls = arm.config.without_schedules(levels), list[Arm]()
    for index, level in enumerate(LEVELS if levels else ()):
        values = {name: float(f"{each[index]:.9g}") for name, each in levels.items()}
        if any(
            value == 0 and not SCHEDULABLE[name].learns_at_zero for name, value in values.items()
        ):
            continue
        config = plain.with_settings({f"ppo.{name}": value for name, value in values.items()})
        if all(config != other.config for other in controls):
            controls.append(
                replace(arm, name=f"{arm.name}@{level}", config=config, control_of=arm.name)
            )
    return controls


def _course(schedule: Schedule, arm: Arm) -> list[float]:
    """The value at each update."""
    scheduled = arm.config.scheduled_updates
    return [schedule.at(progress(update, scheduled)) or 0.0 for update in range(arm.config.updates)]
