"""Elementary functions of a vector, to single precision. libm's take one number at a time."""

import math

from ppo_anneal.ppo.kernels.decorators import inlined
from ppo_anneal.ppo.kernels.vector import (
    Vector,
    fma,
    maximum,
    minimum,
    nearest_exponent,
    power_of_two,
    rint,
    where,
)

LOG_TWO_HIGH = 0.693359375  # exact in a few bits, so that its multiples are too
LOG_TWO_LOW = math.log(2) - LOG_TWO_HIGH


@inlined
def clip(x: Vector, low: Vector, high: Vector) -> Vector:
    return minimum(maximum(x, low), high)


@inlined
def _series(x: Vector) -> Vector:
    """eˣ − 1 − x by its Taylor series, for |x| up to log(2) / 2."""
    tail = fma(fma(fma(x, 1 / 5040, 1 / 720), x, 1 / 120), x, 1 / 24)
    return fma(fma(tail, x, 1 / 6), x, 1 / 2) * x * x


@inlined
def _split(x: Vector) -> tuple[Vector, Vector]:
    """(2ⁿ, eʳ − 1), where x = n log 2 + r."""
    n = rint(x * (1 / math.log(2)))
    r = fma(n, -LOG_TWO_LOW, fma(n, -LOG_TWO_HIGH, x))
    return power_of_two(n), _series(r) + r


@inlined
def exp(x: Vector) -> Vector:
    """This gives 0 below e⁻⁶⁰, which keeps slow denormal numbers out of what follows."""
    scale, rest = _split(clip(x, -61.0, 88.0))
    return where(x < -60.0, 0.0, fma(scale, rest, scale))


@inlined
def expm1(x: Vector) -> Vector:
    scale, rest = _split(clip(x, -61.0, 88.0))
    return fma(scale, rest, scale - 1.0)


@inlined
def log(x: Vector) -> Vector:
    """This computes n log 2 + 2 artanh(s), where s is small, for x from 2⁻¹²⁶ to 2¹²⁶."""
    n = nearest_exponent(x)
    near_one = x * power_of_two(-n)
    s = (near_one - 1.0) / (near_one + 1.0)
    square = s * s
    series = fma(fma(fma(fma(square, 2 / 9, 2 / 7), square, 2 / 5), square, 2 / 3), square, 2.0)
    return fma(n, math.log(2), series * s)


@inlined
def tanh(x: Vector) -> Vector:
    grown = expm1(minimum(x + x, 20.0))
    return grown / (grown + 2.0)


@inlined
def sigmoid(x: Vector) -> Vector:
    return 1.0 / (1.0 + exp(minimum(-x, 40.0)))
