"""What this machine has, and so how many workers it can run."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from ppo_anneal.config.compute import GPU_VARIABLE, Compute
from ppo_anneal.errors import InputError
from ppo_anneal.runner.protocol import Cost

WORKER_BYTES = 600e6  # Python, with torch or with Numba while it compiles
JOB_BYTES = 450e6  # the process that hands out the work, with MLflow
CGROUPS = Path("/sys/fs/cgroup")


def worker_count(compute: Compute, costs: Sequence[Cost], on_cluster: int = 1) -> int:
    """Return as many as are wanted, fit in memory, and keep within the trainer's own limits."""
    limits = [cost.most_at_once for cost in costs if cost.most_at_once]
    if compute.scheduler:
        return min([on_cluster, *limits])
    if compute.gpus:
        limits.append(len(compute.gpus))
        limits += [] if compute.workers == "auto" else [compute.workers]
    elif compute.workers != "auto":
        limits.append(compute.workers)
    elif any(cost.uses_gpu for cost in costs):
        limits.append(1)  # one process is enough to feed a GPU
    else:
        limits.append(usable_cores())
    largest = max(cost.memory_bytes for cost in costs)
    return max(1, min(*limits, int((memory_limit() - JOB_BYTES) // (WORKER_BYTES + largest))))


def gpu_variables(gpu: int | None) -> dict[str, str]:
    """Return the variables under which a process sees only that GPU of those that this one sees."""
    if gpu is None:
        return {}
    device, visible = str(gpu), os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is not None:  # as under a job scheduler, whose GPUs are numbered from 0 for us
        devices = [name.strip() for name in visible.split(",") if name.strip()]
        if gpu >= len(devices):
            raise InputError(
                f"compute.gpus has {gpu}, but CUDA_VISIBLE_DEVICES = {visible!r} leaves"
                f" {len(devices)} of the GPUs, which count from 0"
            )
        device = devices[gpu]
    return {"CUDA_VISIBLE_DEVICES": device, GPU_VARIABLE: str(gpu)}


def usable_cores() -> int:
    """Return the physical cores, or what a container or a job scheduler allows if that is set."""
    logical = allowed = psutil.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):
        allowed = len(os.sched_getaffinity(0))
    for group in _control_groups():
        old_style = [f"cpu/{group}/cpu.cfs_{name}_us" for name in ("quota", "period")]
        for files in ([group / "cpu.max"], old_style):
            with suppress(OSError, ValueError):  # "max" is no limit, and nor is -1
                quota, period = " ".join((CGROUPS / file).read_text() for file in files).split()
                if int(quota) > 0:
                    allowed = min(allowed, math.ceil(int(quota) / int(period)))
    if allowed < logical:
        return allowed
    return psutil.cpu_count(logical=False) or logical


def memory_limit() -> int:
    """Return the machine's memory, or less if a container or a job scheduler allows less."""
    limits = [psutil.virtual_memory().total]
    for group in _control_groups():
        for file in (group / "memory.max", "memory" / group / "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):  # "max" is no limit
                limits.append(int((CGROUPS / file).read_text()))
    return min(limits)


def _control_groups() -> Iterator[Path]:
    """Yield the control groups of this process, and all above them."""
    groups = [Path()]
    with suppress(OSError):
        lines = Path("/proc/self/cgroup").read_text().splitlines()
        groups += [Path(line.split(":", 2)[2].lstrip("/")) for line in lines]
    yield from {above for group in groups for above in (group, *group.parents)}
