"""`rng` in compiled code: Numba's Generator on a row of `pcg64`, with the usual calls it lacks."""

from functools import cache
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.extending import intrinsic, overload, overload_method, register_model
from numba.np.random.generator_core import NumPyRandomGeneratorTypeModel

from ppo_anneal.ppo.kernels import pcg64
from ppo_anneal.ppo.kernels.decorators import c_function

PLAIN = types.NumPyRandomGeneratorType("NumPyRandomGeneratorType")
BITS = types.NumPyRandomBitGeneratorType("bit_generator")


class RngType(types.NumPyRandomGeneratorType):
    """This subclass exists so that our methods come before Numba's."""


RNG = RngType("rng")
register_model(RngType)(NumPyRandomGeneratorTypeModel)


@cache
def drawing_functions() -> list[Any]:
    """Return the C functions through which a Generator draws, in the order of `generator_at`."""
    words = types.CPointer(types.uint64)
    return [
        c_function(pcg64.next_uint64, types.uint64(words)),
        c_function(pcg64.next_uint32, types.uint32(words)),
        c_function(pcg64.next_double, types.float64(words)),
    ]


@intrinsic
def generator_at(_: Any, words: Any, next_uint64: Any, next_uint32: Any, next_double: Any) -> Any:
    """Build a Generator from the addresses of its state and of its three drawing functions."""

    def emit(context: Any, builder: Any, signature: Any, addresses: Any) -> Any:
        bits = cgutils.create_struct_proxy(BITS)(context, builder)
        bits.state, bits.fnptr_next_uint64, bits.fnptr_next_uint32, bits.fnptr_next_double = (
            addresses
        )
        generator = cgutils.create_struct_proxy(RNG)(context, builder)
        generator.bit_generator = bits._getvalue()
        return generator._getvalue()

    return RNG(words, next_uint64, next_uint32, next_double), emit


@intrinsic
def _plain(_: Any, rng: Any) -> Any:
    """Return the same generator with Numba's own methods. It owns no memory to count."""
    return PLAIN(rng), lambda context, builder, signature, arguments: arguments[0]


def _is_left_out(argument: Any) -> bool:
    return argument is None or isinstance(argument, types.NoneType | types.Omitted)


@overload_method(RngType, "integers")
def _integers(rng, low, high=None, size=None, dtype=np.int64, endpoint=False):  # type: ignore[no-untyped-def]
    def below_low(rng, low, high=None, size=None, dtype=np.int64, endpoint=False):  # type: ignore[no-untyped-def]
        return _plain(rng).integers(0, low, size, dtype, endpoint)

    def between(rng, low, high=None, size=None, dtype=np.int64, endpoint=False):  # type: ignore[no-untyped-def]
        return _plain(rng).integers(low, high, size, dtype, endpoint)

    return below_low if _is_left_out(high) else between


@overload_method(RngType, "choice")
def _choice(rng, a, size=None, replace=True, p=None):  # type: ignore[no-untyped-def]
    """Draw one member of `a`, or a number below `a` if that is an integer."""

    def number(rng, a, size=None, replace=True, p=None):  # type: ignore[no-untyped-def]
        if p is None:
            return _plain(rng).integers(0, a)
        shares = np.cumsum(np.asarray(p, np.float64))
        if len(shares) != a or abs(shares[-1] - 1) > 1e-3:
            raise ValueError("p needs one probability for each choice, and they must sum to 1")
        return np.searchsorted(shares / shares[-1], rng.random(), side="right")

    def member(rng, a, size=None, replace=True, p=None):  # type: ignore[no-untyped-def]
        return a[rng.choice(len(a), p=p)]

    if not _is_left_out(size):
        raise TypingError("rng.choice draws one at a time here: call it in a loop, with no size")
    return number if isinstance(a, types.Integer) else member


@overload(np.clip)
def _clip_number(a, a_min, a_max):  # type: ignore[no-untyped-def]
    if all(isinstance(each, types.Integer | types.Float) for each in (a, a_min, a_max)):
        return lambda a, a_min, a_max: min(max(a, a_min), a_max)
    return None
