"""`ppo-anneal preset`: write a preset's settings into params.yaml."""

import subprocess
from pathlib import Path

from ppo_anneal.cli.params_editor import with_preset
from ppo_anneal.errors import InputError
from ppo_anneal.outputs.files import write_text


def apply_preset(params: Path, name: str, force: bool) -> None:
    text = with_preset(params, name)
    status = subprocess.run(
        ["git", "status", "--porcelain", "--ignored", params.name],
        cwd=params.parent,
        capture_output=True,
    )
    unsaved = status.returncode != 0 or bool(status.stdout)
    if unsaved and not force and text != params.read_text(encoding="utf-8-sig"):
        raise InputError(
            f"{params} has changes that git does not hold: commit them, or pass --force"
        )
    write_text(params, text)
