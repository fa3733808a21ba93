"""The folders that a job reads and writes."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from ppo_anneal.outputs.layout import STATE as STATE
from ppo_anneal.runner.store import Store

STORE_VARIABLE = "PPO_ANNEAL_STORE"
# A worker is ended by a kill, and so cleans nothing up. It sets this to a folder that goes with it.
worker_folder: Path | None = None


def temporary_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="ppo-anneal-", dir=worker_folder)


def home_folder() -> Path:
    """Return the folder that gets the store and mlflow.db.

    Under `dvc exp run --temp`, it is the original project, and not the copy that runs.
    """
    return Path(os.environ.get("DVC_ROOT") or project_root(Path()))


def project_root(folder: Path) -> Path:
    """Return the nearest folder, from this one up, that holds our pipeline, or else this one."""
    if (folder / "params.yaml").exists():
        return folder
    above = folder.resolve().parents
    return next(
        (p for p in above if (p / "params.yaml").exists() and (p / "stages/ablate.py").exists()),
        folder,
    )


def store_folder(home: Path) -> Path | None:
    """Return the store's folder, or None if the store is bypassed."""
    given = os.environ.get(STORE_VARIABLE, "")
    if given.lower() == "off":
        return None
    if given:  # that folder is the user's, so the store is one of our own inside it
        return home / Path(given).expanduser() / "ppo-anneal-store"
    return home / STATE / "store"


@contextmanager
def open_store(home: Path, limit_gb: float, say: Callable[[str], None]) -> Iterator[Store]:
    """Open the store. One that is bypassed, or cannot be written, is a temporary folder."""
    folder = store_folder(home)
    if folder:
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            with (folder / ".gitignore").open("x") as file:
                file.write("*\n")
        if not os.access(folder, os.W_OK):
            say(f"warning: cannot write to {folder}, so nothing is reused: set {STORE_VARIABLE}")
            folder = None
    with ExitStack() as stack:
        if not folder:
            folder = Path(stack.enter_context(temporary_folder()))
        yield stack.enter_context(closing(Store(folder.absolute(), say, limit_gb * 1e9)))
