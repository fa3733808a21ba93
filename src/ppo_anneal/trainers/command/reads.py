"""The earlier names of `CommandRecord`, until `task.py` uses that."""

from collections.abc import Sequence
from pathlib import Path

from ppo_anneal.runner.reads import CommandRecord


def watching(notes: Path) -> dict[str, str]:
    return CommandRecord(notes, ["python"], ()).variables


def reads_of(
    notes: Path, arguments: Sequence[str], own: Sequence[Path], listed: Sequence[str], began: float
) -> dict[str, str]:
    record = CommandRecord(notes, arguments, listed)
    record.began = began
    return record.reads_outside(own)
