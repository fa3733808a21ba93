"""The few operations whose fastest form on a CPU is not torch's default.

Which form is used depends on one learner's shapes alone, never on the size of the population,
so a learner's results do not either. NumPy works on the tensors' own memory: it makes one BLAS
call per learner, and its tanh is several times faster than torch's.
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
