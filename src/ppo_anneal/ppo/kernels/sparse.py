"""Products that skip the zeros in their left factor, of which a ReLU leaves about half.

Each entry is summed in `matmul`'s order, so the choice between the two changes no result.
"""

import math
import platform

from numpy import ndarray as Array

from ppo_anneal.ppo.kernels.decorators import cpu_name, has_avx512, inlined, kernel
from ppo_anneal.ppo.kernels.matrices import STRIP, TILE, fma_strip, load_strip, store_strip
from ppo_anneal.ppo.kernels.vector import (
    LANES,
    Vector,
    broadcast,
    fma,
    load,
    lowest_bit,
    nonzero_lanes,
    splat,
    store,
    total,
)

MOST_TERMS = 64  # one bit for each; and a longer right factor would leave the L1 cache
# A row on its own takes a load for each multiply-add. That is as fast as `matmul`'s tile only on
# CPUs that multiply 16 floats in a cycle. On wider ones, skipping must save more to pay.
_IS_NARROW = platform.machine() in ("x86_64", "AMD64") and (
    not has_avx512() or cpu_name() == "znver4"
)
DENSEST = 0.64 if _IS_NARROW else 0.3  # the share of nonzero entries up to which it pays


@inlined
def fits_sparse(b: Array) -> bool:
    """Whether the products here can take this right factor."""
    return len(b) <= MOST_TERMS and b.shape[1] % STRIP == 0


@kernel
def skipping_pays(a: Array, b: Array) -> bool:
    """For the product of `a` or its transpose with `b`, judged by `a`'s first rows."""
    if not fits_sparse(b):
        return False
    nonzero = splat(0.0)
    for i in range(TILE):
        for j in range(0, a.shape[1], LANES):
            nonzero += abs(load(a, i, j)) > 0.0
    return total(nonzero) < DENSEST * TILE * a.shape[1]


@inlined
def _row(a: Array, i: int, terms: int, b: Array, out: Array, start: Array, lowest: Vector) -> None:
    """Row i of the product, from the terms whose bits are set."""
    start_row = i if len(start) > 1 else 0
    for j in range(0, out.shape[1], STRIP):
        sums, left = load_strip(start, start_row, j), terms
        while left:
            k = lowest_bit(left)
            sums = fma_strip(broadcast(a, i, k), load_strip(b, k, j), sums)
            left &= left - 1
        store_strip(out, i, j, sums, lowest)


@kernel
def sparse_matmul(a: Array, b: Array, out: Array, start: Array, floor: float) -> None:
    """As `matmul`, for any number of rows."""
    in_use = ~(-2 << len(b) - 1)
    for i in range(len(out)):
        terms = 0
        for k in range(0, len(b), LANES):
            terms |= nonzero_lanes(load(a, i, k)) << k
        _row(a, i, terms & in_use, b, out, start, splat(floor))


@kernel
def add_transposed_product(a: Array, b: Array, out: Array, scratch: Array) -> None:
    """out += a.T @ b. `scratch` is [4, 16]: each entry holds the bits of 16 rows of a column."""
    groups, transposed = (len(a) + LANES - 1) // LANES, a.T
    for first in range(0, len(out), LANES):
        for group in range(groups):
            bits = splat(0.0)
            for k in range(min(len(a), (group + 1) * LANES) - 1, group * LANES - 1, -1):
                bits = fma(bits, 2.0, abs(load(a, k, first)) > 0.0)
            store(scratch, group, 0, bits)
        for lane in range(LANES):
            terms = 0
            for group in range(groups):
                terms |= int(scratch[group, lane]) << group * LANES
            _row(transposed, first + lane, terms, b, out, out, splat(-math.inf))
