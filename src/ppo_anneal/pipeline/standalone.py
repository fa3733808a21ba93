"""Pretrain, train and evaluate without DVC, into a folder of its own."""

import json
import re
from pathlib import Path
from typing import Any

from ppo_anneal.pipeline.execution import execute
from ppo_anneal.pipeline.exits import warn
from ppo_anneal.pipeline.preflight import load_project
from ppo_anneal.pipeline.runs.job import Job, Workspace
from ppo_anneal.pipeline.runs.ledger import has_state
from ppo_anneal.pipeline.runs.locks import STATE
from ppo_anneal.pipeline.runs.outputs import OUTPUT_FOLDERS, atomic, write_json
from ppo_anneal.pipeline.runs.tasks import Tasks
from ppo_anneal.settings.errors import InputError, without_credentials
from ppo_anneal.settings.files import read_params
from ppo_anneal.settings.parsing import parse
from ppo_anneal.settings.project import Params, Project
from ppo_anneal.settings.run import STEPS, Run

SETTINGS = "settings.json"
ELSEWHERE = "choose another --out, or remove it"
LATEST = STATE / "latest"  # names the folder of the run that was started last


def train(data: dict[str, Any], out: Path | None, keep_finished: bool = False) -> Path:
    """The default folder is named after settings and code, so the same command again resumes."""
    here, tasks = Path(), Tasks()
    project = load_project(data | {"ablation": {}}, here, tasks)
    job = Job(project.params, [project.configured], STEPS, tasks, Workspace(here, here, here))
    name = re.sub(r"[^\w.-]", "_", project.configured.run.env.id)
    out = out or Path("runs", f"{name}-{job.key[:8]}")
    job.workspace = Workspace(here, out, here)
    places = job.places(project.configured)
    if not (out / SETTINGS).exists():
        if taken := [folder for folder in OUTPUT_FOLDERS if (out / folder).exists()]:
            raise InputError(f"{out} already has {', '.join(taken)}: choose another --out")
    elif not _holds_settings(out, project):
        raise InputError(f"{out} holds a run with other settings: {ELSEWHERE}")
    elif places.manifest("train").exists():
        if places.read_manifest("train")["fingerprint"] != job.subjects[0].fingerprint:
            raise InputError(f"{out} holds a run that other code or data made: {ELSEWHERE}")
        if keep_finished and places.manifest("evaluate").exists():
            print(f"The run in {out} has already finished.")
            return out
    elif not has_state(job.workspace.state, job.key):
        warn(
            f"{out} has no resume state for this code, data and device: starting from the beginning"
        )
    write_json(out / SETTINGS, _storable(project.params))
    with atomic(LATEST) as file:
        file.write(str(out))
    execute(job, project.params.tracking)
    return out


def earlier_run(resume: str, out: Path | None) -> tuple[Path, dict[str, Any]]:
    """The folder and settings that `--resume` means."""
    if resume != "latest":
        out = Path(resume)
    elif out is None and LATEST.exists():
        out = Path(LATEST.read_text(encoding="utf-8"))
    if out is None or not (out / SETTINGS).exists():
        raise InputError(
            f"--resume {resume}: no run of `ppo-anneal train` was started"
            f" {f'in {out}' if out else 'here'}"
        )
    return out, stored_settings(out)


def stored_settings(out: Path) -> dict[str, Any]:
    """Empty for a folder that `train` did not make."""
    return read_params(out / SETTINGS) if (out / SETTINGS).exists() else {}


def _storable(params: Params) -> dict[str, Any]:
    """A URI that holds credentials is left for the next command to give again."""
    stored, uri = params.model_dump(mode="json", exclude={"ablation"}), params.tracking.uri
    if uri is None or uri != without_credentials(uri):
        del stored["tracking"]["uri"]
    return stored


def _holds_settings(out: Path, project: Project) -> bool:
    """Those that results depend on, with defaults for any that is newer than the stored run."""
    stored, given = (
        own.params.model_dump(mode="json", include={"seeds", *Run.model_fields})
        for own in (parse(stored_settings(out))[0], project)
    )
    return stored == given


def evaluation_return(out: Path) -> float:
    return json.loads((out / "data" / "evaluate" / "metrics.json").read_text())["return_mean"]
