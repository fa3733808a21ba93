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

import psutil

from ppo_anneal.runner.digests import cache_home, digest, remembered

KERNELS = Path(__file__).parent
# The kernels take their constants and tuples from these.
IMPORTED = ("agent.py", "architecture.py", "batch.py", "normalizers.py", "rollout.py")


@cache
def cache_folder() -> Path:
    """Return a folder whose name covers the kernels' whole source, and the kind of CPU.

    Numba notices a change only in a function's own file, and a cluster may share a home folder.
    """
    machine = [sys.version, platform.machine(), _cpu(), version("numba"), version("numpy")]
    sources = [*sorted(KERNELS.glob("*.py")), *(KERNELS.parent / name for name in IMPORTED)]
    name = hashlib.sha256(b"".join([repr(machine).encode(), *map(Path.read_bytes, sources)]))
    for parent in (cache_home(), Path(".ppo-anneal")):
        folder = parent.absolute() / "kernels" / name.hexdigest()[:16]
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            if (folder / "ready").exists() or os.access(folder, os.W_OK):
                return folder
    return Path(tempfile.mkdtemp(prefix="ppo-anneal-"))


def _cpu() -> list[str | None]:
    """Describe the CPU. LLVM takes 35 MB, so it is asked only once after each boot."""

    def ask_llvm() -> str:
        from llvmlite import binding

        return f"{binding.get_host_cpu_name()} {binding.get_host_cpu_features().flatten()}"

    host = remembered(digest(platform.node(), psutil.boot_time(), version("llvmlite")), ask_llvm)
    return [host, os.environ.get("NUMBA_CPU_NAME"), os.environ.get("NUMBA_CPU_FEATURES")]


def is_compiled() -> bool:
    return (cache_folder() / "ready").exists()
