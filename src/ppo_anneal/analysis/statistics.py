"""The paired sign-flip test, the interval that agrees with it, and Holm's correction."""

import math
from collections.abc import Sequence
from functools import lru_cache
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
    # Against "the effect is −margin or less", and against "it is +margin or more". They are
    # doubled like `p_value`, so both are at most α exactly when the interval is inside the margin.
    p_above: float = 1.0
    p_below: float = 1.0


def sign_flip_test(
    differences: np.ndarray, alpha: float, margin: float | None = None
) -> PairedTest:
    """Two-sided. The interval is every shift that the test would not reject.

    Flipping the signs of a subset lowers the total exactly when the subset's mean is positive.
    So the p-value counts subset means on either side of 0, and the interval's ends are order
    statistics of those same means (Hartigan, 1969).
    """
    return _sign_flip_test(tuple(differences.tolist()), alpha, margin)


@lru_cache(maxsize=4096)  # a study that adds seeds asks again after every round
def _sign_flip_test(values: tuple[float, ...], alpha: float, margin: float | None) -> PairedTest:
    differences = np.array(values, float)
    means, rounding = _subset_means(differences), 1e-12 * np.abs(differences).max()
    patterns = len(means) + 1  # with the pattern that flips nothing

    def p_value(as_extreme: np.ndarray) -> float:
        return min(1.0, 2 * (int(np.count_nonzero(as_extreme)) + 1) / patterns)

    two_sided = min(p_value(means <= rounding), p_value(means >= -rounding))
    within = (
        (p_value(means <= rounding - margin), p_value(means >= margin - rounding)) if margin else ()
    )
    rank, ends = math.floor(alpha * patterns / 2), [-math.inf, math.inf]
    if rank:
        means.partition([rank - 1, len(means) - rank])
        ends = [float(end) if abs(end) > rounding else 0.0 for end in means[[rank - 1, -rank]]]
    return PairedTest(float(differences.mean()), ends[0], ends[1], two_sided, *within)


def _subset_means(values: np.ndarray) -> np.ndarray:
    if len(values) > EXACT_SEEDS:
        generator, (sums, sizes) = np.random.default_rng(0), np.zeros((2, SAMPLED_PATTERNS))
        for value in values:
            chosen = generator.integers(2, size=SAMPLED_PATTERNS, dtype=bool)
            sums += chosen * value
            sizes += chosen
        return sums[sizes > 0] / sizes[sizes > 0]
    sums, sizes = np.zeros(2 ** len(values)), np.zeros(2 ** len(values), np.uint8)
    for index, value in enumerate(values):
        known = 2**index
        np.add(sums[:known], value, out=sums[known : 2 * known])
        np.add(sizes[:known], 1, out=sizes[known : 2 * known])
    return np.divide(sums[1:], sizes[1:], out=sums[1:])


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


def unseen_rate(seeds: int, alpha: float) -> float:
    """How often something may happen, although it did in none of so many seeds."""
    return 1 - alpha ** (1 / seeds)


def probability_of_improvement(scores: np.ndarray, baseline: np.ndarray) -> float:
    """That a random seed's score is above a random one of the baseline's. A tie counts half."""
    ordered = np.sort(baseline)
    below = np.searchsorted(ordered, scores, "left") + np.searchsorted(ordered, scores, "right")
    return float(below.mean() / (2 * len(ordered)))


def interquartile_mean(values: np.ndarray) -> float:
    cut = len(values) // 4
    return float(np.sort(values)[cut : len(values) - cut].mean())
