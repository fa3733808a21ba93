"""The few operations that NumPy does better than torch on a CPU, on the same memory.

NumPy makes one BLAS call per learner, so a learner's product is the same in any population,
a population of one included. Its tanh and square root are also several times faster.
"""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def on_host(tensor: Tensor) -> bool:
    return tensor.is_cpu


def matmul(left: Tensor, right: Tensor, out: Tensor | None = None) -> Tensor:
    if left.shape[-1] == 1:  # an outer product, which NumPy would not hand to BLAS
        return torch.mul(left, right, out=out)
    if not on_host(left):
        return left @ right if out is None else out.copy_(left @ right)
    if out is None:
        return torch.from_numpy(np.matmul(left.numpy(), right.numpy()))
    np.matmul(left.numpy(), right.numpy(), out=out.numpy())
    return out


def tanh_(tensor: Tensor) -> Tensor:
    if not on_host(tensor):
        return tensor.tanh_()
    np.tanh(array := tensor.numpy(), out=array)
    return tensor


def sqrt(tensor: Tensor, out: Tensor) -> Tensor:
    if not on_host(tensor):
        return torch.sqrt(tensor, out=out)
    np.sqrt(tensor.numpy(), out=out.numpy())
    return out


@contextmanager
def reproducible() -> Iterator[None]:
    """One thread, so that sums have one order, and no slow denormals in Adam's moments."""
    if platform.libc_ver()[0] == "glibc":
        # Keep freed temporaries in the heap. Mapping them anew costs page faults at every step.
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 128 << 20)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    try:
        # Overflow is a learner's divergence, which is recorded rather than warned about.
        with ThreadpoolController().limit(limits=1, user_api="blas"), np.errstate(all="ignore"):
            yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)
