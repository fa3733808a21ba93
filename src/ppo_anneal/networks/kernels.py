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

SMALL_PRODUCT = 100**3  # multiplications, up to which OpenBLAS does not repack its operands
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def on_host(tensor: Tensor) -> bool:
    return tensor.is_cpu


def matmul(
    left: Tensor, right: Tensor, out: Tensor | None = None, by_column: bool = False
) -> Tensor:
    """`by_column` asks for a result whose columns are contiguous, or says that `out`'s are."""
    if by_column:
        return matmul(right.mT, left.mT, None if out is None else out.mT).mT
    if left.shape[2] == 1:  # an outer product, which NumPy would not hand to BLAS
        return torch.mul(left, right, out=out)
    if not on_host(left):
        return left @ right if out is None else out.copy_(left @ right)
    if out is None:
        out = torch.empty(*left.shape[:2], right.shape[2], dtype=left.dtype)
    _blas_product(left.numpy(), right.numpy(), out.numpy())
    return out


def _blas_product(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    """OpenBLAS is up to twice as fast on a small product whose right side has contiguous rows."""
    (learners, rows, inner), columns = left.shape, right.shape[2]
    if min(rows, inner, columns) >= 32 and right.strides[2] != right.itemsize:
        right = np.ascontiguousarray(right)
    if SMALL_PRODUCT < rows * inner * columns <= 2 * SMALL_PRODUCT and rows % 2 == 0:
        left, out = (own.reshape(learners, 2, rows // 2, -1) for own in (left, out))
        right = right[:, None]
    np.matmul(left, right, out=out)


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
