"""Count the runs that a project's settings will take, and estimate their time."""

import uuid
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ppo_anneal.analysis.formatting import counted
from ppo_anneal.config.project import Arm, Study
from ppo_anneal.outputs.layout import CONTROLS
from ppo_anneal.pipeline.exits import warn
from ppo_anneal.pipeline.inputs import stages_up_to_date
from ppo_anneal.pipeline.open_project import OpenProject
from ppo_anneal.runner.digests import settings_digest
from ppo_anneal.runner.machine import worker_count
from ppo_anneal.runner.progress import duration
from ppo_anneal.runner.reuse import Reuse, why_new
from ppo_anneal.runner.store import Store
from ppo_anneal.runner.workspace import home_folder, store_folder
from ppo_anneal.study.controls import LEVELS, controls_of
from ppo_anneal.study.search_plan import plan_of

START_SECONDS = 4  # of each stage


class Plan(NamedTuple):
    """The runs of some arms. Each list pairs an arm with a number of runs like its own."""

    arms: list[Arm]  # that are known beforehand
    unknown: list[tuple[Arm, int]]  # a search's candidates, and controls that depend on results
    added: list[tuple[Arm, int]]  # the most that are added until the pick is settled
    limit: str  # names the setting that ends those additions, and its study


def cost(opened: OpenProject) -> Iterator[str]:
    """Yield the lines that say how many runs there are, and how long the new ones take.

    Equal runs count once. What a search or added seeds will need is not known beforehand.
    """
    project, trainer = opened.project, opened.trainer
    plans = [_plan(project.as_judged(study)) for study in project.studies.values()]
    arms = [arm for plan in plans for arm in plan.arms]
    if not project.host:
        arms.append(project.configured)
    runs = _distinct_runs(arms)
    total = f"In all: {counted(len({repr(arm.config) for arm in arms}), 'arm')}, {len(runs)} runs"
    if steps := sum((arm.config.row_steps() or [0])[-1] for arm in runs.values()):
        total += f", {steps:,} {trainer.diagnostics.step_name}"
    yield ""
    yield f"{total}."

    skipped = stages_up_to_date(opened)
    folder = store_folder(home_folder()) or Path(uuid.uuid4().hex)  # which holds nothing
    reuse = Reuse(trainer, Store(folder, warn), opened.history, warn)
    unstored = new_runs = reuse.new_runs(arms)
    if skipped:
        new_runs = reuse.new_runs(arm for arm in arms if _stage_of(arm) not in skipped)
    new = [(run.arm, 1) for run in new_runs]
    unknown = _still_to_come([each for plan in plans for each in plan.unknown], skipped)
    line = f"{len(new)} runs are new"
    if unknown:
        line += f", and up to {sum(count for _, count in unknown)} more depend on the results"
    distinct = {(_training_of(arm), seed) for arm in arms for seed in arm.seeds}
    line += f". The store holds {len(distinct) - len(unstored)}"
    if len(unstored) > len(new):
        line += f", and `dvc repro` keeps {len(unstored) - len(new)} more that its outputs hold"
    line += "."
    if time := _time_for(new + unknown, opened):
        line += f" That takes about {time}."
    yield line

    yield from _added_runs(plans, skipped, new + unknown, opened)
    if lost := [run for run in new_runs if run.changes]:
        yield f"Some {why_new(lost)}"
    if remark := trainer.cost(project.configured.config).remark:
        yield remark


def _added_runs(
    plans: Sequence[Plan], skipped: set[str], least: list[tuple[Arm, int]], opened: OpenProject
) -> Iterator[str]:
    """Say how many runs the studies may add, and which setting of which study allows them."""
    runs = [(*each, plan.limit) for plan in plans for each in _still_to_come(plan.added, skipped)]
    runs.sort(key=lambda each: each[1])  # so that of equal arms, the one with the most stays
    added, by_limit = [], Counter[str]()
    for arm, count, limit in {_training_of(each[0]): each for each in runs}.values():
        added.append((arm, count))
        by_limit[limit] += count
    if not added:
        return
    line = f"That is the least. Settling each pick adds up to {by_limit.total()} more runs"
    if time := _time_for(least + added, opened):
        line += f", and then all takes at most about {time}"
    if len(by_limit) == 1:
        yield f"{line}. The limit is {next(iter(by_limit))}."
    else:
        limits = " and ".join(f"{limit} allows {count}" for limit, count in by_limit.most_common())
        yield f"{line}. Of those runs, {limits}."


def _distinct_runs(arms: Iterable[Arm]) -> dict[tuple[str, int], Arm]:
    """Return an arm for each run, by its settings and seed. Equal arms share their runs."""
    return {(repr(arm.config), seed): arm for arm in arms for seed in arm.seeds}


def _training_of(arm: Arm) -> str:
    return settings_digest(arm.config.read_by("train"))


def _stage_of(arm: Arm) -> str:
    if arm.study:
        return f"ablate@{arm.study}"
    return CONTROLS if arm.control_of else "train"


def _still_to_come(runs: list[tuple[Arm, int]], skipped: set[str]) -> list[tuple[Arm, int]]:
    """Drop the runs of skipped stages. What the configured run leads to is in `controls`."""
    return [
        (arm, count)
        for arm, count in runs
        if count and (_stage_of(arm) if arm.study else CONTROLS) not in skipped
    ]


def _time_for(runs: Sequence[tuple[Arm, int]], opened: OpenProject) -> str | None:
    """Return a text such as "3 minutes on 2 workers", or None if the trainer cannot say."""
    project = opened.project
    costs = [(opened.trainer.cost(arm.config), count) for arm, count in runs]
    if not costs or any(each.seconds is None for each, _ in costs):
        return None
    workers = worker_count(project.params.compute, [each for each, _ in costs])
    seconds = sum((each.seconds or 0) * count for each, count in costs)
    seconds /= min(workers, sum(count for _, count in costs))
    seconds += START_SECONDS * (4 + len(project.studies)) + costs[0][0].setup_seconds
    return f"{duration(max(10, round(seconds, -1)))} on {counted(workers, 'worker')}"


def _plan(study: Study) -> Plan:
    options = study.options
    plan = Plan(list(study.arms), [], [], f"`max_seeds` in the study {study.name}")
    if options.search:
        plan.unknown.extend((own, plan_of(study).runs) for own in study.tuned_on)
    for arm in study.arms:
        later_arms = 0  # that it leads to, once there are results
        if options.search and arm.study:  # the best of both sides, and their controls
            plan.unknown.append((arm, study.search_sides * len(arm.seeds)))
            later_arms = 2 + len(LEVELS)
        elif options.controls and any(s.target_kl for s in arm.config.schedules().values()):
            plan.unknown.append((arm, len(LEVELS) * len(arm.seeds)))
            later_arms = len(LEVELS)
        elif options.controls:
            controls = controls_of(arm, lambda _: NotImplemented)
            plan.arms.extend(controls)
            plan.added.extend((control, _more_seeds(arm, study)) for control in controls)
        plan.added.append((arm, _more_seeds(arm, study) * (1 + later_arms)))
    return _within(plan, options.max_runs) if options.max_runs else plan


def _more_seeds(arm: Arm, study: Study) -> int:
    return max(0, (study.options.max_seeds or 0) - len(arm.seeds))


def _within(plan: Plan, max_runs: int) -> Plan:
    """Cut a study's plan to its budget. What comes first is served first."""
    first = max_runs // max(len({repr(arm.config) for arm in plan.arms}), 1)
    cut = Plan([replace(arm, seeds=arm.seeds[:first]) for arm in plan.arms], [], [], plan.limit)
    left = max_runs - len(_distinct_runs(cut.arms))
    added: dict[str, tuple[Arm, int]] = {}
    for arm, count in plan.added:  # equal arms get the same runs
        added.setdefault(repr(arm.config), (arm, count))
    for wanted, granted in ((plan.unknown, cut.unknown), (added.values(), cut.added)):
        for arm, count in wanted:
            granted.append((arm, min(count, left)))
            left -= min(count, left)
    return cut if left else cut._replace(limit=plan.limit.replace("max_seeds", "max_runs", 1))
