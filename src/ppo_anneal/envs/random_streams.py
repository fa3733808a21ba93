"""Random streams, keyed by seed, purpose and update.

A seed therefore has the same streams in every arm, which makes arms true pairs, and a resumed run
needs no generator's state. An environment that draws from `np.random` or `random` is made to
repeat too.
"""

import random
import zlib
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from numpy.random import mtrand

_WORD = 2**64 - 1


def stream(seed: int, purpose: str, position: int = 0) -> np.random.Generator:
    return np.random.default_rng([seed, zlib.crc32(purpose.encode()), position])


def environment_keys(seed: int, purpose: str, num_envs: int, position: int = 0) -> list[int]:
    """Draw each environment's key. Only evaluation's are odd, so its episodes are held out."""
    generator = stream(seed, f"{purpose} environments", position)
    keys = generator.integers(2**63, size=num_envs, dtype=np.uint64).tolist()
    parity = 1 if purpose == "evaluate" else 0
    return [2 * key + parity for key in keys]


def episode_seed(key: int, episode: int) -> int:
    """Return a seed below 2**31, which any environment accepts, with the parity of its key.

    It is output number `episode` of the SplitMix64 stream `key`.
    """
    bits = (key + (episode + 1) * 0x9E3779B97F4A7C15) & _WORD
    bits = ((bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9) & _WORD
    bits = ((bits ^ (bits >> 27)) * 0x94D049BB133111EB) & _WORD
    return ((bits ^ (bits >> 31)) >> 34) * 2 + (key & 1)


def seed_globals(seed: int) -> None:
    np.random.seed(seed)
    random.seed(seed)


def global_state() -> tuple[Any, ...]:
    _, words, *position = np.random.get_state()
    return np.asarray(words).tobytes(), position, random.getstate()


class PrivateRandom(gymnasium.Wrapper):
    """This wrapper gives an environment its own global generators, seeded for each episode."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self._numpy, self._python = np.random.MT19937(seed), random.Random(seed).getstate()
        return self._call(lambda: self.env.reset(seed=seed, options=options))

    def step(self, action: Any) -> Any:
        return self._call(lambda: self.env.step(action))

    def _call(self, method: Callable[[], Any]) -> Any:
        outer = mtrand.get_bit_generator()
        mtrand.set_bit_generator(self._numpy)
        random.setstate(self._python)
        try:
            return method()
        finally:
            self._python = random.getstate()
            mtrand.set_bit_generator(outer)
