"""Run a job with its listeners: the one way in for stages, commands and notebooks."""

from collections.abc import Sequence
from contextlib import ExitStack

from ppo_anneal.pipeline.exits import warn
from ppo_anneal.pipeline.progress import ProgressDisplay
from ppo_anneal.pipeline.runs.job import Job, Workspace
from ppo_anneal.pipeline.runs.ledger import open_ledger
from ppo_anneal.pipeline.runs.listener import Listener
from ppo_anneal.pipeline.runs.runner import run_job
from ppo_anneal.pipeline.runs.tasks import Tasks
from ppo_anneal.pipeline.tracking.store import Store
from ppo_anneal.pipeline.tracking.tracker import Tracker
from ppo_anneal.settings.project import Arm, Params
from ppo_anneal.settings.run import Step


def tracker_for(params: Params, workspace: Workspace) -> Tracker:
    return Tracker(
        Store.of(params.tracking, workspace.home), workspace.home, workspace.outputs, warn
    )


def execute(
    params: Params,
    arms: Sequence[Arm],
    steps: Sequence[Step],
    tasks: Tasks,
    workspace: Workspace,
    track: bool = True,
) -> None:
    job = Job(params, arms, steps, tasks, workspace)
    # The tracker closes before the ledger's lock is released: a twin job shares its MLflow runs.
    with open_ledger(workspace.state / "resume", job.key, warn) as ledger, ExitStack() as stack:
        listeners: list[Listener] = (
            [stack.enter_context(tracker_for(params, workspace))] if track else []
        )
        run_job(job, ledger, [*listeners, stack.enter_context(ProgressDisplay())], warn)
