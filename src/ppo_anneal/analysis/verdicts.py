"""Each arm against its study's baseline, paired by seed."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ppo_anneal.analysis.statistics import (
    PairedTest,
    fewest_seeds,
    holm,
    seeds_to_settle,
    sign_flip_test,
)

Verdict = Literal["better", "worse", "inconclusive", "identical", "too_few_seeds"]


@dataclass(frozen=True)
class Comparison:
    arm: str
    difference: float  # the arm's score minus the baseline's; NaN if a score is undefined
    ci_low: float
    ci_high: float
    p_value: float
    p_adjusted: float
    verdict: Verdict
    seeds: int
    seeds_needed: int | None
    share_improved: float


def compare(
    differences: Mapping[str, np.ndarray], identical: set[str], higher_is_better: bool, alpha: float
) -> list[Comparison]:
    """One study's verdicts. An identical arm is not a test, and takes no share of α."""
    tests = {
        arm: sign_flip_test(own, alpha)
        for arm, own in differences.items()
        if arm not in identical and np.isfinite(own).all()
    }
    adjusted = dict(zip(tests, holm([test.p_value for test in tests.values()]), strict=True))
    fewest, sign = fewest_seeds(len(tests), alpha), 1 if higher_is_better else -1
    comparisons = []
    for arm, own in differences.items():
        verdict: Verdict
        test, needed = tests.get(arm), None
        if arm in identical:
            test, verdict = PairedTest(0.0, 0.0, 0.0, 1.0), "identical"
        elif test is None:
            test, verdict = PairedTest(math.nan, -math.inf, math.inf, 1.0), "inconclusive"
        elif len(own) < fewest:
            verdict, needed = "too_few_seeds", fewest
        elif adjusted[arm] <= alpha:
            verdict = "better" if sign * test.difference > 0 else "worse"
        else:
            verdict, needed = "inconclusive", seeds_to_settle(own, len(tests), alpha)
        improved = float((sign * own > 0).mean())
        comparisons.append(
            Comparison(arm, *test, adjusted.get(arm, 1.0), verdict, len(own), needed, improved)
        )
    return comparisons
