"""One task's scores as plain arrays, and how far one arm is shown to lead another."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ppo_anneal.analysis.statistics import (
    Lead,
    lead_of,
    looks,
    pairs_first,
    seeds_to_see_failures,
    share_of_alpha,
    smallest_p_value,
    unseen_rate,
)

# Where no untrained score says how bad a run can be, it may be this many deviations out.
OUTLIER = 5
MOST_SEEDS = 10_000
# Room for the scores that are still to come, in an estimate of the seeds that a claim will take.
HEADROOM = 1.2


@dataclass(frozen=True, eq=False)
class Sample:
    """One arm's scores. A gain is a score with the sign that makes higher better."""

    gains: np.ndarray  # [runs]
    ids: tuple[Hashable, ...]  # runs of two arms that have the same id are paired
    start: float | None = None  # the gain before any training, if a curve shows it
    added: int = 0  # how many of the runs were added after the study's first look
    has_failures: bool = False  # then it is equivalent to nothing
    can_fail: bool = True  # False for a rule, which is not trained

    @cached_property
    def mean(self) -> float:
        return float(self.gains.mean())

    def __len__(self) -> int:
        return len(self.gains)


@dataclass(frozen=True, eq=False)
class ScoreTable:
    samples: Mapping[str, Sample]  # for each arm that can be compared, under each of its names
    ranked: Sequence[str]  # the distinct arms that may be picked, the simplest first
    failure: float  # the gain of a run that fails
    sign: int = 1  # a gain times this is a score
    alpha: float = 0.05
    margin: float | None = None
    first_seeds: int = 10  # that each arm has at the first look
    decisions: int = 1  # a study with tasks makes several, which share α
    tiebreak: "ScoreTable | None" = None  # the same runs, by the score that decides among ties
    # For each scheduled arm, the constants that it has to beat. Each comes with the number of
    # constants from which it was picked, since all of those had their chance to win by luck.
    constants: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    # How complex each arm is, and then whether it is a change from the baseline.
    complexity: Mapping[str, tuple[int, bool]] = field(default_factory=dict)
    _leads: dict[tuple[str, str, int], Lead] = field(default_factory=dict, init=False)

    def is_same(self, arm: str, other: str) -> bool:
        """Whether the two names stand for the same settings, and so for the same runs."""
        return self.samples[arm] is self.samples[other]

    @cached_property
    def best_run(self) -> float:
        return max(float(sample.gains.max()) for sample in self.samples.values())

    @cached_property
    def _best_luck(self) -> float:
        """The most by which a run has beaten the mean of its own arm."""
        return max(float(sample.gains.max()) - sample.mean for sample in self.samples.values())

    @cached_property
    def worst_luck(self) -> float:
        """The most by which a run has fallen short of the mean of its own arm."""
        return max(sample.mean - float(sample.gains.min()) for sample in self.samples.values())

    @cached_property
    def all_tie(self) -> bool:
        """Whether every run of every arm has the same score."""
        return all((sample.gains == self.best_run).all() for sample in self.samples.values())

    @property
    def is_blank(self) -> bool:
        """Whether all runs tie, and no curve says if that score is the top or the bottom."""
        return self.all_tie and all(sample.start is None for sample in self.samples.values())

    def margin_between(self, arm: str, other: str) -> float | None:
        if self.is_blank or self.samples[arm].has_failures or self.samples[other].has_failures:
            return None
        return self.margin

    def aligned(self, arm: str, other: str) -> tuple[np.ndarray, np.ndarray, int]:
        """Return both arms' gains with the paired runs first, and the number of pairs."""
        ours, theirs = self.samples[arm], self.samples[other]
        pairs = min(len(ours), len(theirs))
        if ours.ids[:pairs] == theirs.ids[:pairs]:
            return ours.gains, theirs.gains, pairs
        our_order, their_order, pairs = pairs_first(ours.ids, theirs.ids)
        return ours.gains[our_order], theirs.gains[their_order], pairs

    def paired(self, arm: str, other: str) -> tuple[np.ndarray, np.ndarray]:
        ours, theirs, pairs = self.aligned(arm, other)
        return ours[:pairs], theirs[:pairs]

    def smallest_p_value(self, arm: str, other: str) -> float:
        """Where every run of one arm beats every run of the other, pairing weakens no claim."""
        ours, theirs, pairs = self.aligned(arm, other)
        if ours.min() > theirs.max() or theirs.min() > ours.max():
            pairs = 0
        return smallest_p_value(len(ours), len(theirs), pairs)

    def lead(self, arm: str, other: str, claims: int = 1) -> Lead:
        """Return how much better `arm` is than `other`, as one of so many claims that must hold.

        A run of `arm` that its seeds have missed may fail. One of `other` may do as well as the
        best run of the two, or be as lucky as any run of any arm has been.
        """
        if self.is_same(arm, other):
            return Lead(0.0, 0.0, 1)
        if (arm, other, claims) not in self._leads:
            ours, theirs = self.samples[arm], self.samples[other]
            lead = self._with_failures(ours, lead_of(*self.aligned(arm, other)), theirs, claims)
            lucky = min(theirs.mean + self._best_luck, self.best_run)
            if np.ptp(theirs.gains) == 0:  # it may be stuck at a floor, which a rare run leaves
                lucky = self.best_run
            rise = max(ours.gains.max(), theirs.gains.max(), lucky) - theirs.mean
            rise = float(rise * self._unseen_rate(theirs, claims))
            self._leads[arm, other, claims] = replace(lead, unseen_successes=rise)
        return self._leads[arm, other, claims]

    def lead_over_best_run(self, arm: str, claims: int) -> Lead:
        """Return its lead over an arm whose every run is as good as the best run of any."""
        ours = self.samples[arm]
        lead = lead_of(ours.gains, np.full(len(ours), self.best_run), len(ours))
        return self._with_failures(ours, lead, ours, claims)

    def _with_failures(self, ours: Sample, lead: Lead, theirs: Sample, claims: int) -> Lead:
        fall, runs = ours.mean - self.failure, min(len(ours), len(theirs))
        if runs > 1 and (ours.start is None or ours.gains.min() < ours.start):
            fall = max(fall, OUTLIER * lead.error * math.sqrt(runs))
        # Runs that were added to either arm make this a later look at the pair.
        share = share_of_alpha(self.first_seeds + max(ours.added, theirs.added), self.first_seeds)
        return replace(lead, unseen_failures=fall * self._unseen_rate(ours, claims), share=share)

    def sees_failures(self, runs: int, claims: int) -> bool:
        """Whether so many runs would have shown rare failures, in any of the `claims` + 1 arms."""
        return runs >= seeds_to_see_failures(self.alpha / (claims + 1))

    def _unseen_rate(self, sample: Sample, claims: int) -> float:
        if not sample.can_fail or self.sees_failures(len(sample), claims):
            return 0.0
        return unseen_rate(len(sample), self.alpha / (claims + 1))

    def seeds_to_show(self, arm: str, other: str, threshold: float, claims: int) -> int | None:
        """Estimate how many seeds of both arms would show a lead above `threshold`, if the scores
        go on as they began. It returns None if no number that a study can have would."""
        ours, theirs, pairs = self.aligned(arm, other)
        now, lead = min(len(ours), len(theirs)), self.lead(arm, other, claims)
        variance = lead_of(ours[:now], theirs[:now], pairs).error ** 2 * now
        if len(ours) != len(theirs):  # the added seeds may have shown more than the first did
            variance = max(variance, lead.error**2 * now)
        for seeds in looks(self.first_seeds):
            if seeds > MOST_SEEDS:
                break
            if seeds <= now or not self.sees_failures(seeds, claims):
                continue
            later = Lead(
                lead.estimate,
                HEADROOM * math.sqrt(variance / seeds),
                seeds - 1,
                lead.skew * now / seeds,
                share=share_of_alpha(seeds, self.first_seeds),
            )
            if later.at_least(self.alpha / claims) >= threshold:
                return seeds
        return None
