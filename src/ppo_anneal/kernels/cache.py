"""Where compiled code is kept: once per machine and version, whatever folder the source is in."""

import hashlib
import os
import platform
import sys
import tempfile
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

import platformdirs

PACKAGE = Path(__file__).parents[1]


@cache
def cache_folder() -> Path:
    """Numba notices a change only in a function's own file, so the folder's name covers all."""
    machine = [sys.version, platform.machine(), version("numba"), version("numpy")]
    sources = sorted([*PACKAGE.glob("kernels/*.py"), *PACKAGE.glob("agent/*.py")])
    name = hashlib.sha256(b"".join([repr(machine).encode(), *map(Path.read_bytes, sources)]))
    home = os.environ.get("PPO_ANNEAL_CACHE") or platformdirs.user_cache_dir("ppo-anneal")
    for parent in (Path(home), Path(".ppo-anneal")):
        folder = parent.absolute() / "kernels" / name.hexdigest()[:16]
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                return folder
    return Path(tempfile.mkdtemp(prefix="ppo-anneal-"))


def is_compiled() -> bool:
    return (cache_folder() / "ready").exists()
