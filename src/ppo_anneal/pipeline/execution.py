"""Run a job with its listeners: the one way in for stages, commands and notebooks."""

from contextlib import ExitStack

from ppo_anneal.pipeline.exits import warn
from ppo_anneal.pipeline.progress import ProgressDisplay
from ppo_anneal.pipeline.runs.job import Job, Workspace
from ppo_anneal.pipeline.runs.ledger import open_ledger
from ppo_anneal.pipeline.runs.listener import Listener
from ppo_anneal.pipeline.runs.runner import run_job
from ppo_anneal.pipeline.tracking.store import Store
from ppo_anneal.pipeline.tracking.tracker import Tracker
from ppo_anneal.settings.project import Tracking


def tracker_for(tracking: Tracking, workspace: Workspace) -> Tracker:
    return Tracker(Store.of(tracking, workspace.home), workspace.home, workspace.outputs, warn)


def execute(job: Job, tracking: Tracking | None) -> None:
    with open_ledger(job.workspace.state, job.key, warn) as ledger, ExitStack() as stack:
        listeners: list[Listener] = [stack.enter_context(ProgressDisplay())]
        if tracking:
            listeners.append(stack.enter_context(tracker_for(tracking, job.workspace)))
        run_job(job, ledger, listeners, warn)
