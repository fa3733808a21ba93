"""`ppo-anneal ui`: serve MLflow's pages."""

from pathlib import Path
from typing import Any

from ppo_anneal.config.parsing import valid_project
from ppo_anneal.tracking import ui
from ppo_anneal.tracking.address import Address


def serve_project(data: dict[str, Any], home: Path, port: int | None) -> None:
    ui.serve(
        Address.checked(valid_project(data).params.tracking, home),
        port,
        lambda message: print(message, flush=True),
    )
