"""Pretrain, train and evaluate without DVC, into a folder of its own."""

import json
import re
from pathlib import Path
from typing import Any

from ppo_anneal.pipeline.execution import execute
from ppo_anneal.pipeline.preflight import check_datasets, load_project
from ppo_anneal.pipeline.runs.fingerprints import digest
from ppo_anneal.pipeline.runs.job import Workspace
from ppo_anneal.pipeline.runs.outputs import Places, atomic, write_json
from ppo_anneal.pipeline.runs.tasks import Tasks
from ppo_anneal.settings.errors import InputError
from ppo_anneal.settings.files import read_params
from ppo_anneal.settings.parsing import parse
from ppo_anneal.settings.project import Params
from ppo_anneal.settings.run import STEPS, Run

SETTINGS = "settings.json"
LATEST = Path(".ppo-anneal/latest")  # names the folder of the run that was started last


def train(data: dict[str, Any], out: Path | None, keep_finished: bool = False) -> Path:
    """The default folder is named after the settings, so the same command again resumes."""
    here, tasks = Path(), Tasks()
    project = load_project(data | {"ablation": {}}, here, tasks)
    check_datasets(project, here, tasks)
    settings = _results_settings(project.params)
    name = re.sub(r"[^\w.-]", "_", project.configured.run.env.id)
    out = out or Path("runs", f"{name}-{digest(settings)[:8]}")
    if (out / SETTINGS).exists():
        if _stored_settings(out) != settings:
            raise InputError(
                f"{out} holds a run with other settings: choose another --out, or remove it"
            )
    elif taken := [
        name
        for name in (
            "models/pretrained",
            "models/ppo",
            "data/pretrain",
            "data/train",
            "data/evaluate",
        )
        if (out / name).exists()
    ]:
        raise InputError(f"{out} already has {', '.join(taken)}: choose another --out")
    if keep_finished and Places.of(out, project.configured).manifest("evaluate").exists():
        print(f"The run in {out} has already finished.")
        return out
    write_json(out / SETTINGS, settings)
    with atomic(LATEST) as file:
        file.write(str(out))
    execute(project.params, [project.configured], STEPS, tasks, Workspace(here, out, here))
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
    return out, _stored_settings(out)


def _stored_settings(out: Path) -> dict[str, Any]:
    """With defaults for any setting that is newer than the run."""
    params = parse(read_params(out / SETTINGS))[0].params
    return _results_settings(params)


def _results_settings(params: Params) -> dict[str, Any]:
    return params.model_dump(mode="json", include={"seeds", *Run.model_fields})


def evaluation_return(out: Path) -> float:
    return json.loads((out / "data" / "evaluate" / "metrics.json").read_text())["return_mean"]
