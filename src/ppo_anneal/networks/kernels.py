"""The few operations whose fastest form on a CPU is not torch's default.

Which form is used depends on one learner's shapes alone, never on the size of the population,
so a learner's results do not either. NumPy works on the tensors' own memory: it makes one BLAS
call per learner, and its tanh is several times faster than torch's.
"""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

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
    if _suits_one_dnn(left.shape, right.shape[2]):
        product = _one_dnn_product(left, right)
        return product if out is None else out.copy_(product)
    if out is None:
        return torch.from_numpy(np.matmul(left.numpy(), right.numpy()))
    np.matmul(left.numpy(), right.numpy(), out=out.numpy())
    return out


def as_operand(weights: Tensor, samples: int) -> Tensor:
    """Copy the weights now, once, if the forward and the backward product each would."""
    return (
        _packed(weights) if on_host(weights) and _suits_one_dnn(weights.shape, samples) else weights
    )


@cache
def _suits_one_dnn(left: torch.Size, columns: int) -> bool:
    return all(32 <= side <= 512 for side in (*left[1:], columns)) and _one_dnn_is_exact()


def _one_dnn_product(left: Tensor, right: Tensor) -> Tensor:
    """Allowing bfloat16 is the only way to have torch hand a float32 product to oneDNN."""
    backend = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before, backend.fp32_precision = backend.fp32_precision, "bf16"
    try:
        return torch.bmm(_packed(left), _packed(right))
    finally:
        backend.fp32_precision = before


def _packed(matrices: Tensor) -> Tensor:
    """Without gaps between learners, and still transposed if it was."""
    return matrices.contiguous() if matrices.stride(2) == 1 else matrices.mT.contiguous().mT


@cache
def _one_dnn_is_exact() -> bool:
    """True on CPUs such as AMD's Zen 4 and 5, where oneDNN is the fastest and stays in float32."""
    if not torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported():
        return False
    fine = torch.full((1, 64, 64), 1 + 2**-20)  # bfloat16 would round this to 1
    return torch.equal(_one_dnn_product(fine, torch.eye(64)[None]), fine)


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
