"""The test behind every verdict and bound, how α is spent as seeds are added, and Holm's method."""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count

import numpy as np
import scipy  # it loads `special` on first use, which spares most stages a third of a second

RARE = 0.1  # a failure that strikes one seed in ten must not go unnoticed


@dataclass(frozen=True)
class Lead:
    """How far one arm's mean is ahead of another's: a t-test, with two guards.

    PPO's harm is mostly a few failed seeds, which a t-test on its own misjudges. When it sees too
    few of them its error is too small, which `skew` makes up for. When it sees none, it
    cannot know of them, which `unseen_failures` and `unseen_successes` allow for.
    """

    estimate: float
    error: float  # the standard error; infinite with a single seed
    degrees: float  # of freedom
    skew: float = 0.0  # what the worst seed takes from it, less half what the best adds
    unseen_failures: float = 0.0  # what failures that its seeds missed could take from the lead
    unseen_successes: float = 0.0  # and successes that the other arm's seeds missed
    share: float = 1.0  # of α, for this look at the scores

    def at_least(self, alpha: float) -> float:
        """The true lead is smaller than this with a probability of at most `alpha`."""
        critical = -float(scipy.special.stdtrit(self.degrees, alpha * self.share))
        noise = critical * math.hypot(self.error, self.skew)
        return self.estimate - self.skew - math.hypot(noise, self._unseen)

    def p_above(self, threshold: float) -> float:
        """The smallest alpha at which the lead is shown to be above `threshold`."""
        excess = self.estimate - self.skew - threshold
        if excess <= self._unseen:
            return 1.0
        error = math.hypot(self.error, self.skew)
        if error == 0:
            return 0.0
        t_value = math.sqrt(excess**2 - self._unseen**2) / error
        return min(1.0, float(scipy.special.stdtr(self.degrees, -t_value)) / self.share)

    def as_seen(self) -> "Lead":
        """Taking the seeds to have shown everything that can happen."""
        return replace(self, unseen_failures=0.0, unseen_successes=0.0)

    def plain_p_value(self) -> float:
        """The two-sided t-test, with no guard, at a single look."""
        return min(1.0, 2 * Lead(abs(self.estimate), self.error, self.degrees).p_above(0))

    @property
    def _unseen(self) -> float:
        return max(self.unseen_failures, self.unseen_successes)


def lead_of(ours: np.ndarray, theirs: np.ndarray, pairs: int) -> Lead:
    """The first `pairs` seeds of both are paired, and all others are independent.

    With every seed paired this is the paired t-test, and with none it is Welch's.
    """
    estimate = float(ours.mean() - theirs.mean())
    if min(len(ours), len(theirs)) < 2:
        return Lead(estimate, math.inf, 1)
    if abs(estimate) <= 1e-12 * np.abs(ours).max():
        estimate = 0.0
    if pairs < 2:
        pairs = 0
    # What each seed adds to the estimate, beyond what an average seed does.
    our_parts = (ours - ours.mean()) / len(ours)
    their_parts = (theirs.mean() - theirs) / len(theirs)
    paired_parts = our_parts[:pairs] + their_parts[:pairs]
    groups = [
        (pairs, paired_parts),
        (len(ours) - pairs, our_parts),
        (len(theirs) - pairs, their_parts),
    ]
    terms = [(size * float(parts.var(ddof=1)), len(parts) - 1) for size, parts in groups if size]
    variance = sum(term for term, _ in terms)
    if variance == 0:
        return Lead(estimate, 0.0, 1)
    degrees = 1 / sum((term / variance) ** 2 / freedom for term, freedom in terms)
    parts = np.concatenate([paired_parts, our_parts[pairs:], their_parts[pairs:]])
    skew = max(0.0, -float(parts.min() + parts.max() / 2))
    return Lead(estimate, math.sqrt(variance), degrees, skew)


def pairs_first(
    our_ids: Sequence[Hashable], their_ids: Sequence[Hashable]
) -> tuple[list[int], list[int], int]:
    """An order for each arm's seeds that starts with those that both have, and their number."""
    ours = {seed: index for index, seed in enumerate(our_ids)}
    theirs = {seed: index for index, seed in enumerate(their_ids)}
    common = [seed for seed in ours if seed in theirs]
    our_order = [ours.pop(seed) for seed in common] + list(ours.values())
    their_order = [theirs.pop(seed) for seed in common] + list(theirs.values())
    return our_order, their_order, len(common)


def mean_interval(scores: np.ndarray, alpha: float) -> tuple[float, float]:
    """The t interval of one arm's mean."""
    if len(scores) < 2:
        return -math.inf, math.inf
    width = (
        -scipy.special.stdtrit(len(scores) - 1, alpha / 2)
        * scores.std(ddof=1)
        / math.sqrt(len(scores))
    )
    return float(scores.mean() - width), float(scores.mean() + width)


def looks(first_seeds: int) -> Iterator[int]:
    """The numbers of seeds at which a study is judged: 10, 20, 40, 60, 80, 120, 160, 240…"""
    yield first_seeds
    yield 2 * first_seeds
    for doublings in count():
        yield 4 * first_seeds * 2**doublings
        yield 6 * first_seeds * 2**doublings


def next_look(seeds: int, first_seeds: int) -> int:
    return next(look for look in looks(first_seeds) if look > seeds)


def share_of_alpha(seeds: int, first_seeds: int) -> float:
    """1/2 at the first look, then 1/6, 1/12…, which sum to 1 however long the study goes on."""
    number = next(number for number, look in enumerate(looks(first_seeds), 1) if look >= seeds)
    return 1 / (number * (number + 1))


def unseen_rate(seeds: int, alpha: float) -> float:
    """How often something may happen, although it did in none of so many seeds."""
    return 1 - alpha ** (1 / seeds)


def seeds_to_see_failures(alpha: float) -> int:
    """So many seeds miss a failure of one seed in ten with a probability of at most `alpha`."""
    return math.ceil(math.log(alpha) / math.log(1 - RARE))


def smallest_p_value(our_seeds: int, their_seeds: int, pairs: int) -> float:
    """How often equal arms put every seed on one side. No p-value is given as smaller."""
    orders = 2**pairs * math.comb(our_seeds + their_seeds - 2 * pairs, our_seeds - pairs)
    return min(1.0, 2 / orders)


def fewest_seeds(comparisons: int, alpha: float) -> int:
    """With fewer pairs, no verdict is given even if every seed agrees."""
    return math.ceil(math.log2(2 * max(comparisons, 1) / alpha))


def holm(p_values: Sequence[float]) -> list[float]:
    order = np.argsort(p_values, kind="stable")
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.sort(p_values) * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1).tolist()


def probability_of_improvement(scores: np.ndarray, baseline: np.ndarray) -> float:
    """That a random seed's score is above a random one of the baseline's. A tie counts half."""
    ordered = np.sort(baseline)
    below = np.searchsorted(ordered, scores, "left") + np.searchsorted(ordered, scores, "right")
    return float(below.mean() / (2 * len(ordered)))
