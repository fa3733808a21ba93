"""What a few runs say of each arm's true mean: its chances, and what a pick may cost.

Everything here comes from one set of draws of the arms' true means, [draws, arms]. These are
estimates, which `benchmarks/few_runs.py` holds to real scores. `race.py` has the strict bound.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np
import scipy

from ppo_anneal.analysis.score_table import Sample, ScoreTable

DRAWS = 4000
# The spread of all arms counts as so many runs of each. Arms may be alike in their spread, or one
# may be far steadier than the rest, so half of the draws take each view.
POOLED_WEIGHTS = (0.01, 3)
PAIRS_DOUBTED = 2  # so many pairs that share no luck are added to those that were seen
UNSEEN_FAILURES = 0.05  # each arm is taken to have had this much of a failed run
LIKELY = 0.95
TIE = 1e-4  # of the way from a failure to the best run: means that are closer than this tie


def expected_mean(table: ScoreTable, arm: str) -> float:
    """Return the best estimate of an arm's true mean, which allows for failures not yet seen."""
    sample = table.samples[arm]
    if not sample.can_fail:
        return sample.mean
    rate = UNSEEN_FAILURES / (UNSEEN_FAILURES + len(sample) + 1)
    return sample.mean + rate * (table.failure - sample.mean)


def has_odds(table: ScoreTable) -> bool:
    """Without an arm that has two runs, nothing says how much runs differ by luck."""
    return any(len(sample) > 1 and sample.can_fail for sample in table.samples.values())


class Odds:
    def __init__(self, table: ScoreTable) -> None:
        self._table = table
        self._tie = TIE * (table.best_run - table.failure)
        samples = list(dict.fromkeys(table.samples.values()))
        columns = {sample: column for column, sample in enumerate(samples)}
        as_seen, means = plausible_means(samples, table.failure)
        self._means = {arm: means[:, columns[each]] for arm, each in table.samples.items()}
        self._as_seen = {arm: as_seen[:, columns[each]] for arm, each in table.samples.items()}
        ranked = [columns[table.samples[arm]] for arm in table.ranked]
        self._best = means[:, ranked].max(1)
        # Each arm's chance is taken from the view of the draws that is least kind to it.
        views = [half[:, ranked] for draws in (as_seen, means) for half in np.split(draws, 2)]
        wins = [(view >= view.max(1, keepdims=True) - self._tie).mean(0) for view in views]
        chances = np.min(wins, axis=0)
        chances /= min(1.0, chances.sum()) or 1.0
        self._chances = dict(zip(table.ranked, chances.tolist(), strict=True))

    def chance_best(self, arm: str) -> float:
        """Return the chance that no other arm is better. It is never above that for one of them."""
        if not self._chances[arm]:  # among many arms most have none, and need no comparing
            return 0.0
        tie = -2 * self._tie
        rivals = (other for other in self._table.ranked if other != arm)
        return min([self._chances[arm], *(self.chance_ahead(arm, other, tie) for other in rivals)])

    def _possible(self, means: np.ndarray) -> np.ndarray:
        """No mean is taken to be above the best run of all, since a task may allow no more."""
        return means.clip(self._table.failure, self._table.best_run)

    def _regrets(self, arm: str) -> np.ndarray:
        return np.asarray(self._possible(self._best) - self._possible(self._means[arm]))

    def expected_regret(self, arm: str) -> float:
        return float(self._regrets(arm).mean())

    def likely_regret(self, arm: str) -> float:
        return float(np.quantile(self._regrets(arm), LIKELY))

    def chance_ahead(self, arm: str, other: str, by: float = 0.0) -> float:
        """Return the chance that `arm` leads `other` by more than `by`. A tie counts half.

        Failures that no run has shown may make that less sure, but never more.
        """
        chances = []
        for means in (self._as_seen, self._means):
            excess = means[arm] - means[other] - by
            chances.append((excess > self._tie).mean() + (abs(excess) <= self._tie).mean() / 2)
        return float(np.clip(0.5, min(chances), max(chances)))

    def likely_lead(self, arm: str, other: str) -> tuple[float, float]:
        """Return the range in which the lead of `arm` over `other` very likely lies."""
        low, high = np.quantile(self._means[arm] - self._means[other], [0.025, 0.975]).tolist()
        return low, high

    def next_runs(self, leader: str, rivals: Sequence[str], count: int) -> Counter[str]:
        """Share out `count` runs. Each goes to the leader or its most dangerous rival, whichever
        has fewer, so that their seeds stay paired. A rival is dangerous by how much it may lead."""
        danger = {
            rival: float((self._means[rival] - self._means[leader]).clip(min=0).mean()) + self._tie
            for rival in rivals
        }
        added = Counter[str]()

        def runs(arm: str) -> int:
            return len(self._table.samples[arm]) + added[arm]

        def remaining_danger(rival: str) -> float:
            return danger[rival] * (1 - added[rival] / runs(rival)) ** 2 / runs(rival)

        for _ in range(count):
            pair = [leader, max(rivals, key=remaining_danger)] if rivals else [leader]
            added[min(pair, key=runs)] += 1
        return added

    def regret_after(self, added: Mapping[str, int], preferred: str | None = None) -> float:
        """Estimate the expected regret of the pick that would be made after these added runs.

        More runs move an arm's estimate part of the way to its true mean. The best estimate is then
        picked, unless a `preferred` arm, which is simpler or faster, is within the margin of it.
        """
        estimates = {}
        for arm in self._table.ranked:
            means, more = self._possible(self._means[arm]), added.get(arm, 0)
            revealed = more / (len(self._table.samples[arm]) + more)
            estimates[arm] = means.mean() + np.sqrt(revealed) * (means - means.mean())
        picked = np.max(list(estimates.values()), axis=0)
        if preferred:
            stays = estimates[preferred] >= picked - (self._table.margin or 0)
            picked = np.where(stays, estimates[preferred], picked)
        return max(0.0, float(self._possible(self._best).mean() - picked.mean()))


def plausible_means(samples: Sequence[Sample], failure: float) -> tuple[np.ndarray, np.ndarray]:
    """Draw each arm's true mean, as [draws, arms]. The same scores always give the same draws.

    A mean follows Student's t, with a spread that leans on that of the other arms. Arms that have
    shared their luck on paired seeds are drawn together. Those are the first draws. In the second,
    each arm also gets some failed runs that its seeds may have missed.
    """
    runs = np.array([len(sample) for sample in samples])
    products, pooled = _spreads(samples)
    normal, ranks = _random_numbers(len(samples))
    errors = []
    for weight in POOLED_WEIGHTS:
        scale = np.sqrt((runs - 1 + weight) * runs)
        variances, axes = np.linalg.eigh((products + weight * pooled) / np.outer(scale, scale))
        root = (axes * np.sqrt(variances.clip(min=0))) @ axes.T
        degrees = np.minimum(runs - 1 + weight, (runs - 1).sum()).clip(min=1)
        widening = np.column_stack([_widening(round(each)) for each in degrees])
        errors.append((normal @ root) * widening)
    usual = np.array([sample.mean for sample in samples]) + np.concatenate(errors)
    rates = np.zeros_like(usual)
    for column, sample in enumerate(samples):
        if sample.can_fail:
            rates[:, column] = _failure_rates(len(sample))[ranks[column]]
    return usual, usual + rates * (failure - usual)


def _spreads(samples: Sequence[Sample]) -> tuple[np.ndarray, np.ndarray]:
    """Return the sums of products of the arms' deviations, and the covariance that one run of
    each would have if all arms were alike. Both are [arms, arms]."""
    columns = {run: None for sample in samples for run in sample.ids}
    place = {run: column for column, run in enumerate(columns)}
    deviations, has_run = np.zeros((2, len(samples), len(place)))
    for row, sample in enumerate(samples):
        where = [place[run] for run in sample.ids]
        deviations[row, where], has_run[row, where] = sample.gains - sample.mean, 1
    products, shared = deviations @ deviations.T, has_run @ has_run.T
    runs = shared.diagonal()
    trained = np.array([sample.can_fail for sample in samples])  # a rule has no luck in training
    pooled = products.diagonal()[trained].sum() / (runs[trained] - 1).sum()
    # The luck that two arms share on a seed, on average. A few pairs are not taken at their word.
    pairs = np.triu(shared - 1, 1).clip(min=0).sum()
    together = np.triu(products, 1).sum() / (pairs + PAIRS_DOUBTED)
    overlap = shared / np.sqrt(np.outer(runs, runs))
    prior = np.clip(together, 0, pooled) * overlap
    np.fill_diagonal(prior, pooled)
    return products, prior


@lru_cache(maxsize=16)
def _random_numbers(arms: int) -> tuple[np.ndarray, np.ndarray]:
    """Return normal numbers as [draws, arms], and a shuffle of the draws for each arm."""
    generator = np.random.default_rng(0)
    normal = generator.normal(size=(DRAWS // 4, 1, arms)) * [[1], [-1]]
    ranks = np.array([generator.permutation(DRAWS) for _ in range(arms)])
    return normal.reshape(DRAWS // 2, arms), ranks


def _quantiles(count: int) -> np.ndarray:
    return (np.arange(count) + 0.5) / count


@lru_cache(maxsize=256)
def _widening(degrees: int) -> np.ndarray:
    """Return the factors that turn normal numbers into Student's t."""
    return np.sqrt(degrees / scipy.special.chdtri(degrees, _quantiles(DRAWS // 2)))


@lru_cache(maxsize=256)
def _failure_rates(runs: int) -> np.ndarray:
    return np.asarray(scipy.special.betaincinv(UNSEEN_FAILURES, runs + 1, _quantiles(DRAWS)))
