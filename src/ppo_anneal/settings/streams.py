"""Random streams, keyed by seed and purpose and never by a learner's place in a population.

The same seed in two arms is therefore a true pair, and a resumed run needs no generator state.
"""

import zlib

import numpy as np


def stream(seed: int, purpose: str, position: int = 0) -> np.random.Generator:
    return np.random.default_rng([seed, zlib.crc32(purpose.encode()), position])


def scramble(keys: np.ndarray, counters: np.ndarray) -> np.ndarray:
    """Output number `counters` of the SplitMix64 streams `keys`: many streams in one call."""
    bits = keys + (counters.astype(np.uint64) + 1) * 0x9E3779B97F4A7C15
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    return bits ^ (bits >> 31)


def environment_keys(seed: int, purpose: str, copies: int, position: int = 0) -> np.ndarray:
    """One key per copy. Only evaluation's are odd, which keeps its episodes held out."""
    keys = stream(seed, f"{purpose} environments", position).integers(
        2**63, size=copies, dtype=np.uint64
    )
    return keys * 2 + np.uint64(purpose == "evaluate")


def episode_seeds(keys: np.ndarray, episodes: np.ndarray) -> np.ndarray:
    """Seeds below 2**31, which any environment accepts, with the parity of their keys."""
    return (scramble(keys, episodes) >> 34) * 2 + (keys & 1)
