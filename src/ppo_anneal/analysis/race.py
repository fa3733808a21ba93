"""Which arm to pick, how far it may be behind the best, and which arms need more seeds to tell.

The bound is from ranking and selection, after Hsu (1984). The best arm is unknown but fixed, so the
bounds of all k arms hold together as soon as its k − 1 leads over the others are not underrated.
Any arm may therefore be picked, by any rule, and its bound still holds. Everything here is a
function of the scores so far, so a study can stop, be read back from its files, and go on.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Literal, NamedTuple

from ppo_anneal.analysis.odds import Odds, expected_mean, has_odds
from ppo_anneal.analysis.score_table import ScoreTable
from ppo_anneal.analysis.statistics import fewest_seeds, next_look

Reason = Literal["ahead", "tiebreak", "simplest", "only_arm", "nothing"]
CLEARLY_LEARNED = 5  # deviations of its runs, by which an arm has risen from its start


class Choice(NamedTuple):
    arm: str
    reason: Reason
    close: Sequence[str]  # the arms that were within the margin of the best


class Race:
    """The ranked arms of one table, of which there is at least one."""

    def __init__(self, table: ScoreTable) -> None:
        self.table, self.arms, self.margin = table, table.ranked, table.margin or 0.0
        self.claims = table.decisions * max(len(self.arms) - 1, 1)
        self.alpha = table.alpha / self.claims
        self.best_first = sorted(self.arms, key=self.mean, reverse=True)
        self._ceilings: dict[tuple[str, bool], float] = {}

    @cached_property
    def odds(self) -> Odds | None:
        return Odds(self.table) if has_odds(self.table) else None

    def runs(self, arm: str) -> int:
        return len(self.table.samples[arm])

    def mean(self, arm: str) -> float:
        return self.table.samples[arm].mean

    def gap(self, arm: str, rival: str, trusted: bool = False) -> float:
        """Return how far `rival` may be ahead of `arm`.

        `trusted` takes the runs of `arm` to have missed no failure. No rival's mean is taken to be
        above the best run of all. That ends a race on a task that saturates, where the t-test
        would credit a rival that has a failed run with more than the maximum.
        """
        lead = self.table.lead(arm, rival, self.claims)
        if trusted:
            lead = replace(lead, unseen_failures=0.0)
        gap = 0.0 - lead.at_least(self.alpha)
        if self.runs(rival) < fewest_seeds(1, self.table.alpha):
            return gap
        return min(gap, self._below_best_run(arm, trusted))

    def _below_best_run(self, arm: str, trusted: bool) -> float:
        if (arm, trusted) not in self._ceilings:
            lead = self.table.lead_over_best_run(arm, self.claims)
            lead = lead.as_seen() if trusted else lead
            self._ceilings[arm, trusted] = 0.0 - lead.at_least(self.alpha)
        return self._ceilings[arm, trusted]

    def bound(self, arm: str) -> float:
        return max([0.0, *(self.gap(arm, rival) for rival in self.arms if rival != arm)])

    def _shown_within_margin(self, trusted: bool) -> list[str]:
        return [
            arm
            for arm in self.arms
            if all(self.gap(arm, r, trusted) <= self.margin for r in self.best_first if r != arm)
        ]

    def _expected_within_margin(self) -> list[str]:
        expected = {arm: expected_mean(self.table, arm) for arm in self.arms}
        least = max(expected.values()) - self.margin
        return [arm for arm in self.arms if expected[arm] >= least]

    def is_behind(self, arm: str, rival: str) -> bool:
        """Whether the runs so far tell them apart."""
        if self.mean(arm) >= self.mean(rival):
            return False
        return self.table.lead(rival, arm, self.claims).as_seen().at_least(self.alpha) > 0

    def is_slower(self, arm: str, rival: str) -> bool:
        """Whether `arm` is shown to lose on the tiebreak.

        This needs no wait for rare failures, since the winner is then given the seeds to show them.
        """
        tiebreak = self.table.tiebreak
        if not tiebreak or arm not in tiebreak.samples or rival not in tiebreak.samples:
            return False
        if tiebreak.samples[arm].mean >= tiebreak.samples[rival].mean:
            return False
        if tiebreak.smallest_p_value(arm, rival) > self.table.alpha:
            return False
        return tiebreak.lead(rival, arm).as_seen().at_least(self.alpha) > 0

    def _choose(self, close: Sequence[str]) -> Choice:
        """Keep the arms that none beats, then those that win the tiebreak. Take the simplest."""
        tied = [arm for arm in close if not any(self.is_behind(arm, other) for other in close)]
        reason: Reason = "simplest" if len(tied) > 1 else "ahead"
        while faster := [rival for rival in tied[1:] if self.is_slower(tied[0], rival)]:
            tied, reason = faster, "tiebreak"
        return Choice(tied[0], reason, close)

    @cached_property
    def favourite(self) -> Choice:
        """The arm that would be picked if its own runs had missed no failure."""
        return self._choose(self._shown_within_margin(True) or self._expected_within_margin())

    @cached_property
    def pick(self) -> Choice:
        """The pick is among the arms that are shown to be within the margin of the best.

        While there is none, it is among those that are expected to be. So it is the best estimate,
        unless a faster or simpler arm is expected to cost less than the margin.
        """
        if len(self.arms) == 1:
            return Choice(self.arms[0], "only_arm", self.arms)
        if self.bound(self.favourite.arm) <= self.margin:
            return self.favourite
        if shown := self._shown_within_margin(False):
            return self._choose(shown)
        return self._choose(sorted(self._expected_within_margin(), key=self._simplest_then_best))

    def _simplest_then_best(self, arm: str) -> tuple[tuple[int, bool], float]:
        complexity = self.table.complexity.get(arm, (self.arms.index(arm), True))
        return complexity, -expected_mean(self.table, arm)

    def shown_ahead_of(self, arm: str) -> str | None:
        """Return the best of the arms that the runs so far show to be ahead of that one."""
        if arm not in self.table.samples:
            return None
        return next((rival for rival in self.best_first if self.is_behind(arm, rival)), None)

    def _needs_own_seeds(self, arm: str) -> bool:
        """Whether failures that its seeds have missed could still undo it.

        A lead that could pay for them needs no more seeds. But what a failure costs is known only
        of an arm that has clearly risen from an untrained start.
        """
        sample = self.table.samples[arm]
        if not sample.can_fail or self.table.sees_failures(len(sample), self.claims):
            return False
        if sample.start is None or self.bound(arm) > self.margin:
            return True
        return bool(sample.mean - sample.start <= CLEARLY_LEARNED * sample.gains.std())

    def rivals_of(self, arm: str) -> list[str]:
        """Return the arms that may be ahead of that one by more than the margin."""
        return [r for r in self.arms if r != arm and self.gap(arm, r, trusted=True) > self.margin]

    def contenders(self) -> list[str]:
        """Return the arms whose further runs could change the pick, the favourite first."""
        if len(self.arms) == 1:
            return []
        favourite = self.favourite.arm
        if self.table.is_blank:  # any arm may hide rare luck
            return [a for a in self.arms if not self.table.sees_failures(self.runs(a), self.claims)]
        rivals = self.rivals_of(favourite)
        return [favourite, *rivals] if rivals or self._needs_own_seeds(favourite) else []

    def runs_to_next_look(self, arms: Sequence[str], max_seeds: int) -> Counter[str]:
        """Bring those of the arms that have the fewest runs to the next look."""
        look = min(next_look(min(map(self.runs, arms)), self.table.first_seeds), max_seeds)
        return +Counter({arm: look - self.runs(arm) for arm in arms})

    def runs_to_settle(self, arm: str) -> dict[str, int]:
        """Estimate how many runs that arm and its rivals need in all, for it to be settled on.

        It is empty if no number would do.
        """
        enough = self.runs(arm)
        while not self.table.sees_failures(enough, self.claims):
            enough = next_look(enough, self.table.first_seeds)
        needs = {arm: enough}
        for rival in self.rivals_of(arm):
            if math.isinf(self.gap(arm, rival)):
                return {}
            seeds = self.table.seeds_to_show(arm, rival, -self.margin, self.claims)
            if seeds is None:
                return {}
            needs |= {rival: seeds, arm: max(needs[arm], seeds)}
        return needs
