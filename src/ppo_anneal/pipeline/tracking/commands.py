"""`ppo-anneal sync` and `ppo-anneal ui`. Neither needs the environments to be installed."""

from pathlib import Path
from typing import Any

from ppo_anneal.pipeline.runs.outputs import Places
from ppo_anneal.pipeline.tracking.publisher import Publisher
from ppo_anneal.pipeline.tracking.store import Store
from ppo_anneal.pipeline.tracking.sync import sync
from ppo_anneal.pipeline.tracking.ui import serve
from ppo_anneal.settings.errors import InputError, RunError, refuse
from ppo_anneal.settings.parsing import parse
from ppo_anneal.settings.project import Project


def _open(data: dict[str, Any], home: Path) -> tuple[Project, Store]:
    project, problems = parse(data)
    refuse(problems)
    return project, Store.of(project.params.tracking, home)


def serve_project(data: dict[str, Any], port: int) -> None:
    serve(_open(data, Path())[1], Path(), port, lambda message: print(message, flush=True))


def sync_project(data: dict[str, Any], folder: Path, home: Path) -> str:
    project, store = _open(data, home)
    if not any(Places.of(folder, arm).manifest("train").exists() for arm in project.arms):
        raise InputError(
            f"{folder.resolve()} has no outputs to sync: run `dvc repro` or `dvc pull`"
        )
    try:
        with Publisher(store, home) as publisher:
            arms = sync(publisher, project.arms, folder)
            publisher.close("FINISHED")
    except InputError:
        raise
    except Exception as error:
        raise RunError(
            store.redact(f"cannot update MLflow at {store.uri}: {error}")[:500]
        ) from None
    return f"MLflow holds {len(arms)} arms; {publisher.points_added:,} points were added."
