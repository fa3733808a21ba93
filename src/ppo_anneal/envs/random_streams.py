"""Random streams, keyed by seed, purpose and update.

A seed therefore has the same streams in every arm, which makes arms true pairs, and a resumed run
needs no generator's state.
"""

import zlib

import numpy as np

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
