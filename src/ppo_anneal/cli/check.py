"""`ppo-anneal check`: what the settings will do and cost, shown before any compute."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from ppo_anneal.analysis.formatting import counted
from ppo_anneal.cli.auto_values import auto_values
from ppo_anneal.config.overrides import apply_overrides
from ppo_anneal.config.params_file import read_params
from ppo_anneal.config.project import Arm, Project, Study
from ppo_anneal.pipeline.dvc_rules import dvc_options, require_current_pipeline
from ppo_anneal.pipeline.exits import warn
from ppo_anneal.pipeline.open_project import OpenProject
from ppo_anneal.pipeline.run import RunOptions, checked
from ppo_anneal.runner.digests import digest
from ppo_anneal.runner.input_history import why_new
from ppo_anneal.runner.keys import chain_of
from ppo_anneal.runner.machine import worker_count
from ppo_anneal.runner.reuse import reusable_entry
from ppo_anneal.runner.store import Store
from ppo_anneal.runner.workspace import Workspace, store_folder
from ppo_anneal.study.controls import LEVELS, controls_of
from ppo_anneal.study.seed_needs import seed_needs

MARKS = (0, 0.25, 0.5, 0.75, 1)
START_SECONDS = 4  # of each stage


def check(params: Path, overrides: Sequence[str]) -> list[str]:
    data = apply_overrides(read_params(params), overrides, warn)
    with contextlib.chdir(params.parent):
        require_current_pipeline()
        options = dvc_options(data) if Path("dvc.yaml").exists() else RunOptions()
        with checked(data, options, warn) as opened:
            for arm in opened.project.arms:
                opened.trainer.load_data(arm.config)  # a stage reads only what it trains on
            return [*overview(opened.project), "", *auto_values(data, opened), *cost(opened)]


def overview(project: Project) -> Iterator[str]:
    config = project.configured.config
    about = f"{config.title}, {len(project.params.seeds)} seeds"
    if steps := config.row_steps():
        about += f", {len(steps)} updates of {steps[0]:,} steps"
    yield f"The settings are valid: {about}."
    yield ""
    yield f"{'configured':<26}" + "".join(f"{mark:>11.0%}" for mark in MARKS)
    yield from _schedules(project.configured, "  ", constant_too=True)
    for study in project.studies.values():
        yield ""
        yield f"study {study.name}"
        yield from _study(project.as_judged(study))


def _study(study: Study) -> Iterator[str]:
    for task in study.tasks:
        arms = [arm for arm in study.arms if arm.task == task]
        baseline = arms[0].config
        for arm in arms:
            if not arm.study and arm.config == baseline:
                continue
            changes = [f"{key}={value}" for key, value in arm.config.changes_from(baseline).items()]
            same = "the baseline" if arm is arms[0] else "the same as the baseline"
            yield f"  {arm.name}{f' on {task}' if task else ''}: {', '.join(changes) or same}"
            yield from _schedules(arm, "    ", constant_too=False)
    if search := study.options.search:
        yield f"  a search, with {search.budget} runs a side, of"
        for each in study.tunables(study.tasks[0]):
            yield f"    {each.name}: {each.describe()}{', and schedules' if each.scheduled else ''}"
    yield from (f"  {sentence}" for _, sentence in seed_needs(study))


def cost(opened: OpenProject) -> Iterator[str]:
    """Equal runs count once. What a search or added seeds will need is not known beforehand."""
    project, trainer = opened.project, opened.trainer
    arms, unknown = _planned_arms(project)
    total = f"In all: {len(arms)} arms, {sum(len(arm.seeds) for arm in arms)} runs"
    if steps := sum(len(arm.seeds) * (arm.config.row_steps() or [0])[-1] for arm in arms):
        total += f", {steps:,} {trainer.diagnostics.step_name}"
    yield ""
    yield f"{total}."

    distinct = {digest(arm.config.read_by("train")): arm for arm in arms}.values()
    new, changes = [], list[str]()
    for arm in distinct:
        if count := _untrained(arm, opened, changes):
            new.append((arm, count))
            changes += opened.history.changes(trainer.inputs(arm.config))
    new_count, unknown_count = (sum(count for _, count in each) for each in (new, unknown))
    line = f"{new_count} runs are new"
    if unknown:
        line += f", and up to {unknown_count} more depend on the results"
    line += f". The store holds {sum(len(arm.seeds) for arm in distinct) - new_count}."
    if time := _time_for(new + unknown, opened):
        line += f" That takes about {time}."
    yield line
    if added := _most_added_seeds(project, arms):
        line = (
            f"That is the least. Until each pick is settled, `max_seeds` adds up to"
            f" {sum(count for _, count in added)} more runs"
        )
        if time := _time_for(new + unknown + added, opened):
            line += f", and then all takes at most about {time}"
        yield f"{line}."
    if changes:
        yield f"Some {why_new(changes)}."


def _time_for(runs: Sequence[tuple[Arm, int]], opened: OpenProject) -> str | None:
    """Such as "3 minutes on 2 workers". None if the trainer cannot say."""
    project = opened.project
    costs = [(opened.trainer.cost(arm.config), count) for arm, count in runs]
    if not costs or any(each.seconds is None for each, _ in costs):
        return None
    workers = worker_count(project.params.compute, [each for each, _ in costs])
    seconds = sum((each.seconds or 0) * count for each, count in costs)
    seconds /= min(workers, sum(count for _, count in costs))
    seconds += START_SECONDS * (4 + len(project.studies)) + costs[0][0].setup_seconds
    return f"{_duration(seconds)} on {counted(workers, 'worker')}"


def _most_added_seeds(project: Project, planned: Sequence[Arm]) -> list[tuple[Arm, int]]:
    """For each distinct arm of a study that races, the runs that it gets if none drops out."""
    added: dict[str, tuple[Arm, int]] = {}
    for arm in planned:
        study = project.studies.get(arm.study or "", project.host)
        if not study or not study.options.max_seeds:
            continue
        count = study.options.max_seeds - len(arm.seeds)
        if study.options.search and arm.study:  # the best of both sides, and their controls
            count *= 3 + len(LEVELS)
        elif study.options.controls and _is_adaptive(arm):
            count *= 1 + len(LEVELS)
        key = digest(arm.config.read_by("train"))
        if key not in added or added[key][1] < count:
            added[key] = arm, count
    return list(added.values())


def _is_adaptive(arm: Arm) -> bool:
    return any(schedule.target_kl for schedule in arm.config.schedules().values())


def _planned_arms(project: Project) -> tuple[list[Arm], list[tuple[Arm, int]]]:
    """The arms that are known beforehand, and how many more runs each may lead to."""
    arms, unknown = list(project.arms), []
    for study in project.studies.values():
        options = study.options
        if options.search:
            unknown += [(own, study.search_sides * options.search.budget) for own in study.tuned_on]
        for arm in project.as_judged(study).arms:
            if options.search and arm.study:
                unknown.append((arm, study.search_sides * len(arm.seeds)))
            elif options.controls and _is_adaptive(arm):
                unknown.append((arm, len(LEVELS) * len(arm.seeds)))
            elif options.controls:
                arms += controls_of(arm, lambda _: NotImplemented)
    return arms, unknown


def _untrained(arm: Arm, opened: OpenProject, changes: list[str]) -> int:
    """The seeds whose training the store does not hold. It adds what has changed to `changes`."""
    folder = store_folder(Workspace.here().home)
    if not folder:
        return len(arm.seeds)
    store, count = Store(folder, warn), 0
    steps = chain_of(opened.trainer, arm.config, ("pretrain", "train"))
    for seed in arm.seeds:
        blobs = opened.trainer.first_blobs(arm.config, seed)
        for step in steps:
            entry, stale = reusable_entry(store, opened.history, step.key(seed, blobs))
            changes += stale
            if not entry or not entry.finished:
                count += 1
                break
            blobs = entry.blobs
    return count


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{round(seconds, -1):.0f} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 6000 else f"{seconds / 3600:,.1f} hours"


def _schedules(arm: Arm, indent: str, constant_too: bool) -> Iterator[str]:
    schedules = arm.config.schedules() if constant_too else arm.config.scheduled()
    courses = {name: schedule.at for name, schedule in schedules.items()}
    courses |= {name: ramp.at for name, ramp in arm.config.ramps().items()}
    for name, at in courses.items():
        cells = ["off" if (value := at(mark)) is None else f"{value:.3g}" for mark in MARKS]
        if name in schedules and schedules[name].target_kl:
            cells[1:] = ["adaptive"] * len(cells[1:])
        yield f"{indent + name:<26}" + "".join(f"{cell:>11}" for cell in cells)
