"""Products and other passes over small matrices. Widths are multiples of 16, and rows of 4."""

from numpy import ndarray as Array

from ppo_anneal.ppo.kernels.decorators import has_avx512, inlined, kernel
from ppo_anneal.ppo.kernels.vector import (
    LANES,
    SQUARE,
    Vector,
    broadcast,
    fma,
    load,
    maximum,
    splat,
    store,
    total,
    transpose_square,
)

TILE = 4  # rows whose sums stay in registers together
# Two multiply-add units need eight independent sums to stay busy. Without AVX-512 a vector fills
# several registers, so a tile of one vector a row has that many. With it, a row takes a strip.
USES_STRIPS, STRIP = has_avx512(), 4 * LANES
Strip = tuple[Vector, Vector, Vector, Vector]


@inlined
def load_strip(array: Array, i: int, j: int) -> Strip:
    first, second = load(array, i, j), load(array, i, j + LANES)
    return first, second, load(array, i, j + 2 * LANES), load(array, i, j + 3 * LANES)


@inlined
def fma_strip(factor: Vector, row: Strip, sums: Strip) -> Strip:
    first, second = fma(factor, row[0], sums[0]), fma(factor, row[1], sums[1])
    return first, second, fma(factor, row[2], sums[2]), fma(factor, row[3], sums[3])


@inlined
def store_strip(array: Array, i: int, j: int, sums: Strip, lowest: Vector) -> None:
    for part in range(4):
        store(array, i, j + part * LANES, maximum(sums[part], lowest))


@kernel
def matmul(a: Array, b: Array, out: Array, start: Array, floor: float) -> None:
    """out = max(start + a @ b, floor), for a [m, k], b [k, n] and out [m, n].

    `start` is one row for all, or may be `out` itself. `a` may be a transposed view, and may be
    larger than is needed. Each entry is summed in the same order, in a strip or not.
    """
    down, lowest = int(len(start) > 1), splat(floor)
    in_strips = out.shape[1] // STRIP * STRIP if USES_STRIPS else 0
    for j in range(0, in_strips, STRIP):
        for i in range(0, len(out), TILE):
            sums0, sums1 = load_strip(start, down * i, j), load_strip(start, down * (i + 1), j)
            sums2 = load_strip(start, down * (i + 2), j)
            sums3 = load_strip(start, down * (i + 3), j)
            for k in range(len(b)):
                strip = load_strip(b, k, j)
                sums0 = fma_strip(broadcast(a, i, k), strip, sums0)
                sums1 = fma_strip(broadcast(a, i + 1, k), strip, sums1)
                sums2 = fma_strip(broadcast(a, i + 2, k), strip, sums2)
                sums3 = fma_strip(broadcast(a, i + 3, k), strip, sums3)
            store_strip(out, i, j, sums0, lowest)
            store_strip(out, i + 1, j, sums1, lowest)
            store_strip(out, i + 2, j, sums2, lowest)
            store_strip(out, i + 3, j, sums3, lowest)
    for j in range(in_strips, out.shape[1], LANES):
        for i in range(0, len(out), TILE):
            sum0, sum1 = load(start, down * i, j), load(start, down * (i + 1), j)
            sum2, sum3 = load(start, down * (i + 2), j), load(start, down * (i + 3), j)
            for k in range(len(b)):
                row = load(b, k, j)
                sum0 = fma(broadcast(a, i, k), row, sum0)
                sum1 = fma(broadcast(a, i + 1, k), row, sum1)
                sum2 = fma(broadcast(a, i + 2, k), row, sum2)
                sum3 = fma(broadcast(a, i + 3, k), row, sum3)
            store(out, i, j, maximum(sum0, lowest))
            store(out, i + 1, j, maximum(sum1, lowest))
            store(out, i + 2, j, maximum(sum2, lowest))
            store(out, i + 3, j, maximum(sum3, lowest))


@kernel
def dot_rows(weight: Array, bias: Array, x: Array, out: Array) -> None:
    """out = weight @ x.T + bias, for a head's weight [outputs, width] and x [rows, width]."""
    for output in range(len(weight)):
        for i in range(0, len(x), TILE):
            sum0 = sum1 = sum2 = sum3 = splat(0.0)
            for j in range(0, x.shape[1], LANES):
                row = load(weight, output, j)
                sum0, sum1 = fma(load(x, i, j), row, sum0), fma(load(x, i + 1, j), row, sum1)
                sum2, sum3 = fma(load(x, i + 2, j), row, sum2), fma(load(x, i + 3, j), row, sum3)
            offset = bias[0, output]
            out[output, i], out[output, i + 1] = total(sum0) + offset, total(sum1) + offset
            out[output, i + 2], out[output, i + 3] = total(sum2) + offset, total(sum3) + offset


@kernel
def transpose(source: Array, out: Array) -> None:
    for i in range(0, len(source), SQUARE):
        for j in range(0, source.shape[1], SQUARE):
            transpose_square(source, i, j, out)


@kernel
def sum_of_squares(values: Array) -> float:
    sum0 = sum1 = sum2 = sum3 = splat(0.0)  # they take turns, so that none waits for another
    for i in range(len(values)):
        for j in range(0, values.shape[1], LANES):
            value = load(values, i, j)
            sum0, sum1, sum2, sum3 = sum1, sum2, sum3, fma(value, value, sum0)
    return float(total(sum0 + sum1 + sum2 + sum3))


@kernel
def clear(values: Array) -> None:
    for i in range(len(values)):
        for j in range(0, values.shape[1], LANES):
            store(values, i, j, splat(0.0))
