"""`ui`, `sync` and `gc`. None of them needs the environments to be installed."""

import shutil
from pathlib import Path
from typing import Any

from ppo_anneal.config.parsing import parse
from ppo_anneal.config.project import Project
from ppo_anneal.errors import InputError, RunError, refuse
from ppo_anneal.pipeline.exits import warn
from ppo_anneal.runner.store import Store
from ppo_anneal.runner.workspace import STATE, store_folder
from ppo_anneal.tracking import labels, ui
from ppo_anneal.tracking.address import Address
from ppo_anneal.tracking.publisher import Publisher
from ppo_anneal.tracking.sync import arms_on_disk, sync


def _project(data: dict[str, Any]) -> Project:
    project, problems = parse(data)
    refuse(problems)
    return project


def _address(project: Project, home: Path) -> Address:
    try:
        return Address.of(project.params.tracking, home)
    except Exception:
        raise InputError("the tracking URI cannot be read") from None


def serve_project(data: dict[str, Any], home: Path, port: int | None) -> None:
    ui.serve(_address(_project(data), home), port, lambda message: print(message, flush=True))


def sync_project(data: dict[str, Any], folder: Path, home: Path) -> str:
    project = _project(data)
    address = _address(project, home)
    if not arms_on_disk(project, folder):
        raise InputError(
            f"{folder.resolve()} has no outputs to sync: run `dvc repro` or `dvc pull`"
        )
    try:
        with Publisher(
            address, labels.origin(home, from_outputs=folder.samefile(home))
        ) as publisher:
            arms = sync(publisher, project, folder, warn)
            publisher.close("FINISHED")
    except InputError:
        raise
    except Exception as error:
        raise RunError(
            f"cannot update MLflow at {address.shown}: {address.explain(error)}"
        ) from None
    return f"MLflow holds {len(arms)} arms; {publisher.points_added:,} points were added."


def collect_garbage(data: dict[str, Any], home: Path, limit_gb: float | None) -> str:
    limit_gb = _project(data).params.compute.store_gb if limit_gb is None else limit_gb
    shutil.rmtree(
        home / STATE / "resume", ignore_errors=True
    )  # the first release's, keyed by its code
    if (folder := store_folder(home)) is None:
        return "The store is bypassed, so there is nothing to remove."
    removed, kept = Store(folder, warn).shrink(limit_gb * 1e9)
    return (
        f"Removed {removed.entries:,} entries ({removed.bytes / 1e6:,.1f} MB). {folder} keeps"
        f" {kept.entries:,} ({kept.bytes / 1e6:,.1f} MB), within a limit of {limit_gb:g} GB"
        + ("." if kept.bytes <= limit_gb * 1e9 else " once the running jobs have ended.")
    )
