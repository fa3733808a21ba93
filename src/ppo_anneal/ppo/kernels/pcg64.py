"""NumPy's default generator (O'Neill, 2014), so that a compiled episode draws what Python's does.

A generator is a row of unsigned 64-bit words, which can be seeded without Python, and saved.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy import ndarray as Array
from numpy import uint64

from ppo_anneal.ppo.kernels.decorators import inlined, kernel

# A 32-bit draw leaves the other half of its 64 bits as a spare.
STATE_HIGH, STATE_LOW, INCREMENT_HIGH, INCREMENT_LOW, HAS_SPARE, SPARE = range(WORDS := 6)
MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645
LOW_HALF = 0xFFFFFFFF


@intrinsic
def _multiply_add(_: Any, high: Any, low: Any, add_high: Any, add_low: Any) -> Any:
    """Return the two words of a 128-bit number × MULTIPLIER + another."""
    wide = ir.IntType(128)

    def emit(context: Any, builder: Any, signature: Any, words: Any) -> Any:
        def joined(high: Any, low: Any) -> Any:
            shifted = builder.shl(builder.zext(high, wide), wide(64))
            return builder.or_(shifted, builder.zext(low, wide))

        result = builder.add(builder.mul(joined(*words[:2]), wide(MULTIPLIER)), joined(*words[2:]))
        halves = [builder.lshr(result, wide(64)), result]
        narrow = [builder.trunc(half, ir.IntType(64)) for half in halves]
        return context.make_tuple(builder, signature.return_type, narrow)

    return types.UniTuple(types.uint64, 2)(high, low, add_high, add_low), emit


@inlined
def _next(words: Array) -> Any:
    high, low = _multiply_add(
        words[STATE_HIGH], words[STATE_LOW], words[INCREMENT_HIGH], words[INCREMENT_LOW]
    )
    words[STATE_HIGH], words[STATE_LOW] = high, low
    folded, rotation = high ^ low, high >> uint64(58)
    return folded >> rotation | folded << (uint64(64) - rotation & uint64(63))


def next_uint64(words: Array) -> Any:
    return _next(words)


def next_uint32(words: Array) -> Any:
    if words[HAS_SPARE]:
        words[HAS_SPARE] = 0
        return np.uint32(words[SPARE])
    bits = _next(words)
    words[HAS_SPARE], words[SPARE] = 1, bits >> uint64(32)
    return np.uint32(bits)


def next_double(words: Array) -> Any:
    return (_next(words) >> uint64(11)) * 2.0**-53


@inlined
def _scramble(value: Any, key: int, key_factor: int) -> tuple[int, int]:
    """Return a 32-bit hash of `value`, and the key for the next one."""
    next_key = key * key_factor & LOW_HALF
    value = (value ^ key) * next_key & LOW_HALF
    return value ^ value >> 16, next_key


@inlined
def _spread_word(pool: Array, first: int, key: int) -> tuple[Any, int]:
    low, key = _scramble(np.int64(pool[first]), key, 0x58F38DED)
    high, key = _scramble(np.int64(pool[first + 1]), key, 0x58F38DED)
    return uint64(high << 32 | low), key


@kernel
def seed_generator(words: Array, seed: int) -> None:
    """Seed as `np.random.default_rng(seed)` does below 2³². The constants are SeedSequence's."""
    pool, key = words, 0x43B0D7E5
    for index in range(4):
        pool[index], key = _scramble(0 if index else seed, key, 0x931E8875)
    for source in range(4):
        for index in range(4):
            if index != source:
                other, key = _scramble(np.int64(pool[source]), key, 0x931E8875)
                mixed = (0xCA01F9DD * np.int64(pool[index]) - 0x4973F715 * other) & LOW_HALF
                pool[index] = mixed ^ mixed >> 16
    start_high, key = _spread_word(pool, 0, 0x8B51F9DD)
    start_low, key = _spread_word(pool, 2, key)
    stream_high, key = _spread_word(pool, 0, key)
    stream_low, key = _spread_word(pool, 2, key)

    words[INCREMENT_HIGH] = stream_high << uint64(1) | stream_low >> uint64(63)
    words[INCREMENT_LOW] = stream_low << uint64(1) | uint64(1)
    words[STATE_LOW] = start_low + words[INCREMENT_LOW]
    carry = uint64(words[STATE_LOW] < start_low)
    words[STATE_HIGH] = start_high + words[INCREMENT_HIGH] + carry
    words[HAS_SPARE] = words[SPARE] = 0
    _next(words)


def as_numpy(words: Array) -> np.random.Generator:
    """A generator that draws what these words would."""
    high, low, increment_high, increment_low, has_spare, spare = words.tolist()
    bits = np.random.PCG64()
    bits.state = {
        "bit_generator": "PCG64",
        "state": {"state": high << 64 | low, "inc": increment_high << 64 | increment_low},
        "has_uint32": has_spare,
        "uinteger": spare,
    }
    return np.random.Generator(bits)
