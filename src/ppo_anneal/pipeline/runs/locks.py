"""Locks between the jobs of one workspace."""

from pathlib import Path

from filelock import FileLock

STATE = Path(".ppo-anneal")  # in the workspace, and ignored by git


def lock_for(state: Path, purpose: str, key: str) -> FileLock:
    """A lock file cannot be deleted safely, so keys share a bounded number of empty ones."""
    (state / "locks").mkdir(parents=True, exist_ok=True)
    return FileLock(state / "locks" / f"{purpose}-{key[:3]}")
