"""A scheduled arm's controls: the same arm with its schedules held constant."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from ppo_anneal.analysis.results import ArmResult, mean
from ppo_anneal.config.project import Arm, Study

LEVELS = ("first", "mean", "last")


def arms_with_controls(study: Study) -> list[Arm]:
    """An arm with the settings of an earlier one has that one's controls. A search's start has
    none."""
    if not study.options.controls:
        return []
    distinct: dict[tuple[str | None, str], Arm] = {}
    for arm in study.arms:
        if not (arm.study and study.options.search):
            distinct.setdefault((arm.task, repr(arm.config)), arm)
    return list(distinct.values())


def controls_of(
    arm: Arm, result: Callable[[Arm], ArmResult], only: Iterable[str] | None = None
) -> list[Arm]:
    """Return a control named `<arm>@<level>` for each level at which the arm can learn.

    All its schedules, or `only` those, are held together. Curricula stay as they are.
    `result` gives the arm's runs, which are needed if a schedule is adaptive.
    """
    config, levels = arm.config, {}
    for name, schedule in config.scheduled().items():
        if only is not None and name not in only:
            continue
        if schedule.target_kl:
            applied = result(arm).curves(f"schedule/{name}")[: len(arm.seeds)]
            ends = applied[np.arange(len(applied)), (~np.isnan(applied)).sum(1) - 1]
            levels[name] = [np.median(each) for each in (applied[:, 0], mean(applied, 1), ends)]
            continue
        course = [schedule.at(progress) or 0.0 for progress in config.progress_points()]
        if len(set(course)) > 1:
            levels[name] = [schedule.at(schedule.warmup), np.mean(course), course[-1]]
    if not levels:
        return []
    unscheduled, controls = config.without_schedules(levels), list[Arm]()
    for index, level in enumerate(LEVELS):
        values = {name: float(f"{each[index]:.9g}") for name, each in levels.items()}
        schedulable, schedules = config.schedulable(), config.schedules()
        if any(
            value == 0 and not schedulable[name].learns_at_zero for name, value in values.items()
        ):
            continue
        moved = {name: value for name, value in values.items() if value != schedules[name].start}
        constant = unscheduled.with_settings(
            {config.start_key(name): moved[name] for name in moved}
        )
        if all(constant != other.config for other in controls):
            controls.append(
                replace(arm, name=f"{arm.name}@{level}", config=constant, control_of=arm.name)
            )
    return controls


def is_adaptive(arm: Arm) -> bool:
    return any(schedule.target_kl for schedule in arm.config.schedules().values())
