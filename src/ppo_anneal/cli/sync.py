"""`ppo-anneal sync`: fill MLflow from the outputs. It needs no environment to be installed."""

from pathlib import Path
from typing import Any

from ppo_anneal.config.parsing import valid_project
from ppo_anneal.errors import InputError, RunError
from ppo_anneal.pipeline.exits import warn
from ppo_anneal.tracking import labels
from ppo_anneal.tracking.address import Address
from ppo_anneal.tracking.publisher import Publisher
from ppo_anneal.tracking.sync import arms_on_disk, sync


def sync_project(data: dict[str, Any], folder: Path, home: Path) -> str:
    project = valid_project(data)
    address = Address.checked(project.params.tracking, home)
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
