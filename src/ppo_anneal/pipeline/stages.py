"""The bodies of the DVC stages. They read and write relative to the working directory."""

import os
from pathlib import Path

from ppo_anneal.pipeline.execution import execute, tracker_for
from ppo_anneal.pipeline.exits import plain_errors, stop_with_dvc
from ppo_anneal.pipeline.preflight import load_project
from ppo_anneal.pipeline.runs.job import Job, Workspace
from ppo_anneal.pipeline.runs.startup import collect_garbage_rarely
from ppo_anneal.pipeline.runs.tasks import Tasks
from ppo_anneal.pipeline.tracking.sync import sync
from ppo_anneal.settings.errors import InputError, did_you_mean
from ppo_anneal.settings.files import read_params
from ppo_anneal.settings.project import Project
from ppo_anneal.settings.run import STEPS, Step


def _open(tasks: Tasks) -> tuple[Project, Workspace]:
    collect_garbage_rarely()
    stop_with_dvc()
    here = Path()
    project = load_project(read_params(here / "params.yaml"), here, tasks, under_dvc=True)
    return project, Workspace(here, here, home=Path(os.environ.get("DVC_ROOT", here)))


@plain_errors()
def run_step(step: Step) -> None:
    """One step of the configured run."""
    tasks = Tasks()
    project, workspace = _open(tasks)
    execute(
        Job(project.params, [project.configured], [step], tasks, workspace), project.params.tracking
    )


@plain_errors()
def ablate() -> None:
    """Every step of every arm of one study. Its name comes from DVC, and so never meets a shell."""
    tasks = Tasks()
    project, workspace = _open(tasks)
    study = os.environ.get("DVC_STAGE", "").partition("@")[2]
    if study not in project.studies:
        raise InputError(
            f"run this as `dvc repro ablate@<study>`; {did_you_mean(study, project.studies)}"
        )
    job = Job(project.params, project.studies[study], STEPS, tasks, workspace)
    execute(job, project.params.tracking)


@plain_errors()
def report() -> None:
    project, workspace = _open(Tasks())
    from ppo_anneal.pipeline.reporting import REPORT, print_verdicts, write_report

    print_verdicts(write_report(project, workspace.outputs))
    print(f"Report: {REPORT / 'index.html'}")
    with tracker_for(project.params.tracking, workspace) as tracker:
        # This also publishes stages that DVC restored from its cache, which ran no code.
        tracker.submit(lambda publisher: sync(publisher, project.arms, workspace.outputs))
