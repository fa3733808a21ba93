"""`ppo-anneal check` shows what the settings will do and cost."""

import contextlib
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ppo_anneal.cli.cost import cost
from ppo_anneal.config.overrides import apply_overrides
from ppo_anneal.config.params_file import read_params
from ppo_anneal.config.parsing import parse
from ppo_anneal.config.project import Arm, Project, Study
from ppo_anneal.pipeline.dvc_rules import dvc_options, require_current_pipeline
from ppo_anneal.pipeline.exits import warn
from ppo_anneal.pipeline.open_project import OpenProject
from ppo_anneal.pipeline.run import RunOptions, checked
from ppo_anneal.study.search_plan import describe_search
from ppo_anneal.study.seed_needs import seed_needs

MARKS = (0, 0.25, 0.5, 0.75, 1)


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
    about = f"{config.title}, {len(project.configured.seeds)} seeds"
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
        for arm in arms:
            baseline = arms[0].config
            if not arm.study and arm.config == baseline:
                continue
            changes = [f"{key}={value}" for key, value in arm.config.changes_from(baseline).items()]
            same = "the baseline" if arm is arms[0] else "the same as the baseline"
            yield f"  {arm.name}{f' on {task}' if task else ''}: {', '.join(changes) or same}"
            yield from _schedules(arm, "    ", constant_too=False)
    for name, patterns in study.logs.items():
        yield f"  {name}: the runs in {', '.join(patterns)}"
    if study.options.search:
        yield f"  {describe_search(study)} It tunes:"
        for each in study.tunables(study.tasks[0]):
            yield f"    {each.name}: {each.describe()}{', and schedules' if each.scheduled else ''}"
    yield from (f"  {sentence}" for _, sentence in seed_needs(study))


def _schedules(arm: Arm, indent: str, constant_too: bool) -> Iterator[str]:
    schedules = arm.config.schedules() if constant_too else arm.config.scheduled()
    courses = {name: schedule.at for name, schedule in schedules.items()}
    courses |= {name: ramp.at for name, ramp in arm.config.ramps().items()}
    for name, at in courses.items():
        cells = ["off" if (value := at(mark)) is None else f"{value:.3g}" for mark in MARKS]
        if name in schedules and schedules[name].target_kl:
            cells[1:] = ["adaptive"] * len(cells[1:])
        yield f"{indent + name:<26}" + "".join(f"{cell:>11}" for cell in cells)


def auto_values(settings: Mapping[str, Any], opened: OpenProject) -> Iterator[str]:
    """Yield lines for the user's settings, and for each task's baseline that has other values."""
    trainer: Any = opened.trainer
    as_written, shown = parse(settings)[0], list[Any]()
    baselines = [as_written.configured]
    for study in as_written.studies.values():
        baselines += {arm.task: arm for arm in reversed(study.arms)}.values()
    for arm in baselines:
        if not arm.config.unresolved():
            continue
        choices = trainer.choices(arm.config, arm.config).items()
        if any(choices <= earlier for earlier in shown):
            continue
        shown.append(choices)
        where = f", in study {arm.study}" if arm.study else ""
        yield f"On {arm.config.title}{where}, auto means:"
        for key, (value, why) in choices:
            yield f"  {key}: {json.dumps(value)}  ({why})"
