"""What the settings will do, shown before any compute."""

import json
from collections.abc import Iterator
from pathlib import Path

from ppo_anneal.analysis.statistics import fewest_seeds
from ppo_anneal.settings.project import CONFIGURED, Arm, Project

MARKS = (0, 0.25, 0.5, 0.75, 1)


def overview(project: Project) -> Iterator[str]:
    params, run = project.params, project.configured.run
    seeds = len(params.seeds)
    yield (
        f"The settings are valid: {run.env.id}, {seeds} seeds, {run.updates} updates of"
        f" {run.steps_per_update:,} steps."
    )
    yield ""
    yield f"{'configured':<26}" + "".join(f"{mark:>11.0%}" for mark in MARKS)
    yield from _schedules(project.configured, "  ", constant_too=True)
    for index, (name, arms) in enumerate(project.studies.items()):
        yield ""
        yield f"study {name}"
        baseline = arms[0].run
        guests = [project.configured] if index == 0 and run != baseline else []
        for arm in (*arms, *guests):
            changes = [f"{key}={value}" for key, value in arm.run.changes_from(baseline).items()]
            same = "the baseline" if arm is arms[0] else "the same as the baseline"
            yield f"  {arm.name}: {', '.join(changes) or same}"
            yield from _schedules(arm, "    ", constant_too=False)
        comparisons = len(arms) - 1 + len(guests)
        needed = fewest_seeds(comparisons, params.ablation.alpha)
        if comparisons:
            outcome = "enough" if seeds >= needed else "too few"
            yield (
                f"  {seeds} seeds are {outcome} for a verdict: {comparisons} comparisons at α ="
                f" {params.ablation.alpha} need at least {needed}."
            )
    steps = seeds * sum(arm.run.updates * arm.run.steps_per_update for arm in project.arms)
    yield ""
    yield (
        f"In all: {len(project.arms)} arms, {seeds * len(project.arms)} learners, {steps:,} PPO"
        " steps."
    )


def stale_report(project: Project, summary: Path) -> Iterator[str]:
    """DVC ignores the order of keys, so it reruns nothing when only a baseline has changed."""
    if not summary.exists() or not project.studies:
        return
    for own in json.loads(summary.read_text(encoding="utf-8"))["comparisons"]:
        arms, first = project.studies.get(own["study"]), next(iter(project.studies))
        if arms and (
            own["baseline"] != arms[0].name or (own["arm"] == CONFIGURED and own["study"] != first)
        ):
            yield (
                "The report has other baselines than params.yaml. If you only reordered arms or"
                " studies, DVC cannot tell: run `dvc repro -f -s report`."
            )
            return


def _schedules(arm: Arm, indent: str, constant_too: bool) -> Iterator[str]:
    courses = {
        name: own.at for name, own in arm.run.schedules().items() if own.forms or constant_too
    }
    courses |= {f"env.{name}": ramp.at for name, ramp in arm.run.env.curriculum.items()}
    for name, at in courses.items():
        cells = ("off" if (value := at(mark)) is None else f"{value:.3g}" for mark in MARKS)
        yield f"{indent + name:<26}" + "".join(f"{cell:>11}" for cell in cells)
