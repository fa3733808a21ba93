"""`ppo-anneal gc`: shrink the store of runs."""

from pathlib import Path
from typing import Any

from ppo_anneal.config.parsing import valid_project
from ppo_anneal.pipeline.exits import warn
from ppo_anneal.runner.store import Store
from ppo_anneal.runner.workspace import store_folder


def collect_garbage(data: dict[str, Any], home: Path, limit_gb: float | None) -> str:
    if limit_gb is None:
        limit_gb = valid_project(data).params.compute.store_gb
    if (folder := store_folder(home)) is None:
        return "The store is bypassed, so there is nothing to remove."
    removed, kept = Store(folder, warn).shrink(limit_gb * 1e9)
    return (
        f"Removed {removed.entries:,} entries ({removed.bytes / 1e6:,.1f} MB). {folder} keeps"
        f" {kept.entries:,} ({kept.bytes / 1e6:,.1f} MB), with a limit of {limit_gb:g} GB."
    )
