"""The paired sign-flip test, the interval that agrees with it, and Holm's correction."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

EXACT_SEEDS = 20  # up to here every sign pattern is counted
SAMPLED_PATTERNS = 2**17 - 1
POWER = 0.8


class PairedTest(NamedTuple):
    difference: float
    ci_low: float  # infinite if there are too few seeds to bound it
    ci_high: float
    p_value: float


def sign_flip_test(differences: np.ndarray, alpha: float) -> PairedTest:
    """Two-sided. The interval is every shift that the test would not reject.

    Flipping the signs of a subset lowers the total exactly when the subset's mean is positive.
    So the p-value counts subset means on either side of 0, and the interval's ends are order
    statistics of those same means (Hartigan's typical values).
    """
    means = np.sort(_subset_means(differences))
    means[np.abs(means) <= 1e-12 * np.abs(differences).max()] = 0  # ties, but for rounding
    patterns = len(means) + 1  # with the pattern that flips nothing
    p_value = min(1.0, 2 * (min((means <= 0).sum(), (means >= 0).sum()) + 1) / patterns)
    rank = math.floor(alpha * patterns / 2)
    low, high = (means[rank - 1], means[-rank]) if rank else (-math.inf, math.inf)
    return PairedTest(float(differences.mean()), float(low), float(high), float(p_value))


def _subset_means(values: np.ndarray) -> np.ndarray:
    exact, generator = len(values) <= EXACT_SEEDS, np.random.default_rng(0)
    sums, sizes = np.zeros((2, 1 if exact else SAMPLED_PATTERNS))
    for value in values:
        if exact:
            sums, sizes = np.concatenate([sums, sums + value]), np.concatenate([sizes, sizes + 1])
        else:
            chosen = generator.integers(2, size=SAMPLED_PATTERNS, dtype=bool)
            sums, sizes = sums + chosen * value, sizes + chosen
    return sums[sizes > 0] / sizes[sizes > 0]


def holm(p_values: Sequence[float]) -> list[float]:
    order = np.argsort(p_values, kind="stable")
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.sort(p_values) * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1).tolist()


def fewest_seeds(comparisons: int, alpha: float) -> int:
    """With fewer, the test cannot reach α even if every seed agrees."""
    return math.ceil(math.log2(2 * max(comparisons, 1) / alpha))


def seeds_to_settle(differences: np.ndarray, comparisons: int, alpha: float) -> int | None:
    """Roughly how many seeds would find an effect of the observed size, four times in five."""
    if len(differences) < 2 or abs(differences.mean()) <= 1e-12 * np.abs(differences).max():
        return None
    critical = NormalDist().inv_cdf(1 - alpha / (2 * comparisons))
    noise = differences.std(ddof=1) / differences.mean()
    needed = ((critical + NormalDist().inv_cdf(POWER)) * noise) ** 2 + critical**2 / 2
    return max(math.ceil(needed), fewest_seeds(comparisons, alpha), len(differences) + 1)


def interquartile_mean(values: np.ndarray) -> float:
    cut = len(values) // 4
    return float(np.sort(values)[cut : len(values) - cut].mean())
