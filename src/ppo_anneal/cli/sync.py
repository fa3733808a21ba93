"""`ppo-anneal sync`: fill MLflow from the outputs. It needs no environment to be installed."""

from pathlib import Path
from typing import Any

from ppo_anneal.config.parsing import valid_project
from ppo_anneal.errors import InputError
from ppo_anneal.pipeline.exits import warn
from ppo_anneal.tracking.address import Address
from ppo_anneal.tracking.connection import connect
from ppo_anneal.tracking.sync import arms_on_disk, sync


def sync_project(data: dict[str, Any], folder: Path, home: Path) -> str:
    project = valid_project(data)
    if not (arms := arms_on_disk(project, folder)):
        raise InputError(
            f"{folder.resolve()} has no outputs to sync: run `dvc repro` or `dvc pull`"
        )
    with connect(Address.of(project.params.tracking, home)) as connection:
        sync(connection, project, folder, warn)
    return f"MLflow holds {len(arms)} arms; {connection.points_added:,} points were added."
