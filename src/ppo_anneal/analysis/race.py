"""Which arm to ship, how far it may be behind the best, and which arms need more seeds to tell.

This is ranking and selection, after Hsu (1984). The best arm is unknown but fixed, so the bounds of
all k arms hold together as soon as its k − 1 leads over the others are not underrated. Any arm may
therefore be picked, by any rule, and its bound still holds. Everything here is a function of the
scores so far, so a study can stop, be read back from its files, and go on.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from ppo_anneal.analysis.score_table import Key, ScoreTable
from ppo_anneal.analysis.statistics import fewest_seeds, mean_interval, next_look

Reason = Literal["ahead", "tiebreak", "simplest", "lowest_bound", "only_arm", "nothing"]
CLEARLY_LEARNED = 5  # deviations of its seeds, by which an arm has risen from its start


@dataclass(frozen=True)
class Standing:
    """One arm's row in the ranking."""

    arm: str
    mean: float
    ci_low: float  # of that mean alone, for drawing
    ci_high: float
    seeds: int
    may_lead_by: float  # how far it may be ahead of the pick; negative if it is shown to be behind
    same: tuple[str, ...]  # the other arms with exactly these results


@dataclass(frozen=True)
class Decision:
    pick: str | None  # None if no arm can be ranked
    reason: Reason
    regret_bound: float  # how far the pick may be behind the best arm, at confidence 1 − α
    margin: float | None
    settled: bool  # the bound is within the margin, or is 0 without one
    ranking: tuple[Standing, ...] = ()  # the best mean first
    tied: tuple[str, ...] = ()  # the arms that the score cannot tell from the pick
    slower: tuple[str, ...] = ()  # those among them that are shown to lose on the tiebreak
    left_out: Mapping[str, str] = field(default_factory=dict)  # the arms not ranked, and why
    unseen_failures: float = 0.0  # what the bound allows for failures that the pick's seeds missed
    seeds_to_settle: int | None = None  # about the `max_seeds` that would settle it
    runs_to_settle: int | None = None  # and about how many more runs that trains


class Choice(NamedTuple):
    arm: str
    reason: Reason


class Race:
    """The distinct arms and controls of one task, and how far each may be behind each other."""

    def __init__(self, table: ScoreTable, task: str | None) -> None:
        self.table, self.task = table, task
        self.margin = table.margins.get(task) or 0.0
        names = [arm for on, arm in table.scores if on == task and arm not in table.mixtures]
        self.left_out = {arm: why for arm in names if (why := _why_left_out(table, (task, arm)))}
        # Arms with the same results run as one, under the name of the simplest.
        groups: dict[Key, list[str]] = {}
        for arm in dict.fromkeys([*table.simplest_first, *names]):
            if arm in names and arm not in self.left_out:
                groups.setdefault(table.original((task, arm)), []).append(arm)
        self.same = {arm: tuple(others) for arm, *others in groups.values()}
        self.arms = list(self.same)
        # α is shared among the tasks' decisions.
        self.claims = len(table.distinct_tasks) * max(len(self.arms) - 1, 1)
        self.alpha = table.alpha / self.claims
        self.leads = {
            arm: {
                rival: table.lead((task, arm), rival, self.claims)
                for rival in self.arms
                if rival != arm
            }
            for arm in self.arms
        }
        self.gaps = {arm: self._gaps(arm, trusted=False) for arm in self.arms}
        # What they would be, if the arm's own seeds were known to have missed no failure.
        self.hopeful_gaps = {arm: self._gaps(arm, trusted=True) for arm in self.arms}

    def seeds(self, arm: str) -> int:
        return self.table.seeds((self.task, arm))

    def mean(self, arm: str) -> float:
        return float(self.table.gains((self.task, arm)).mean())

    def _gaps(self, arm: str, trusted: bool) -> dict[str, float]:
        """How far each rival may be ahead of that arm.

        No rival's mean is above the best seed of all. That ends a race on a task that saturates,
        where the t-test would credit a rival that has a failed seed with more than the maximum.
        """
        leads = dict(self.leads[arm])
        ceiling = self.table.lead_over_best_seed((self.task, arm), self.claims)
        if trusted:
            leads = {rival: replace(lead, unseen_failures=0.0) for rival, lead in leads.items()}
            ceiling = ceiling.as_seen()
        gaps = {rival: 0.0 - lead.at_least(self.alpha) for rival, lead in leads.items()}
        at_most = 0.0 - ceiling.at_least(self.alpha)
        for rival in gaps:
            if self.seeds(rival) >= fewest_seeds(1, self.table.alpha):
                gaps[rival] = min(gaps[rival], at_most)
        return gaps

    def bound(self, arm: str) -> float:
        return max([0.0, *self.gaps[arm].values()])

    def is_behind(self, arm: str, rival: str) -> bool:
        """Whether the seeds so far tell them apart."""
        return self.leads[rival][arm].as_seen().at_least(self.alpha) > 0

    def is_slower(self, arm: str, rival: str) -> bool:
        """Whether it is shown to lose on the tiebreak.

        This needs no wait for rare failures, since the winner is then given the seeds to show them.
        """
        tiebreak, keys = self.table.tiebreak, [(self.task, arm), (self.task, rival)]
        if not tiebreak or not all(k in tiebreak.scores and tiebreak.is_defined(k) for k in keys):
            return False
        if any(key in tiebreak.not_comparable for key in keys):
            return False
        if tiebreak.smallest_p_value(keys[0], rival) > self.table.alpha:
            return False
        return tiebreak.lead(keys[1], arm).as_seen().at_least(self.alpha) > 0

    def choose(self, gaps: Mapping[str, Mapping[str, float]]) -> Choice:
        """Of the arms with a bound within the margin, or else with about the lowest bound: those
        that none of the others beats, then one that wins the tiebreak, then the simplest."""
        bounds = {arm: max([0.0, *gaps[arm].values()]) for arm in self.arms}
        lowest = min(bounds.values())
        if math.isinf(lowest):
            return Choice(max(self.arms, key=self.mean), "lowest_bound")
        limit = self.margin if lowest <= self.margin else lowest + self.margin
        close = [arm for arm in self.arms if bounds[arm] <= limit]
        tied = [a for a in close if not any(self.is_behind(a, b) for b in close if b != a)]
        reason: Reason = "simplest" if len(tied) > 1 else "ahead"
        while faster := [rival for rival in tied[1:] if self.is_slower(tied[0], rival)]:
            tied, reason = faster, "tiebreak"
        return Choice(tied[0], reason)

    def needs_own_seeds(self, arm: str) -> bool:
        """Whether failures that its seeds have missed could still undo it.

        A lead that could pay for them needs no more seeds. But what a failure costs is known only
        of an arm that has clearly risen from an untrained start.
        """
        key = (self.task, arm)
        if len(self.arms) == 1 or self.table.sees_failures(self.seeds(arm), self.claims):
            return False
        if key not in self.table.starts or self.bound(arm) > self.margin:
            return True
        learned = self.mean(arm) - self.table.sign * self.table.starts[key]
        return bool(learned <= CLEARLY_LEARNED * self.table.gains(key).std())

    def seeds_wanted(self, max_seeds: int) -> dict[str, int]:
        """The favourite and the rivals that may be ahead of it by the margin take the next look,
        those with the fewest seeds first. So a favourite with no such rival goes on alone."""
        if not self.arms:
            return {}
        favourite = self.choose(self.hopeful_gaps).arm
        rivals = [rival for rival, gap in self.hopeful_gaps[favourite].items() if gap > self.margin]
        if not rivals and not self.needs_own_seeds(favourite):
            return {}
        running = [favourite, *rivals]
        fewest = min(map(self.seeds, running))
        look = min(next_look(fewest, self.table.first_seeds or fewest), max_seeds)
        return {arm: look for arm in running if self.seeds(arm) < look}

    def cost_to_settle(self, pick: str) -> tuple[int, int] | tuple[None, None]:
        """About how many seeds of the pick it takes, and how many more runs in all."""
        trusted = self.seeds(pick)
        while not self.table.sees_failures(trusted, self.claims):
            trusted = next_look(trusted, self.table.first_seeds or self.seeds(pick))
        needs = {pick: trusted}
        for rival, gap in self.hopeful_gaps[pick].items():
            if gap > self.margin:
                seeds = self.table.seeds_to_show(
                    (self.task, pick), rival, -self.margin, self.claims
                )
                if seeds is None:
                    return None, None
                needs |= {rival: seeds, pick: max(needs[pick], seeds)}
        runs = sum(
            max(0, seeds - self.table.seeds(key))
            for arm, seeds in needs.items()
            for key in _trained_for(self.table, (self.task, arm))
        )
        return needs[pick], runs

    def ranking(self, pick: str) -> tuple[Standing, ...]:
        rows = []
        for arm in sorted(self.arms, key=self.mean, reverse=True):
            scores = self.table.scores[self.table.original((self.task, arm))]
            low, high = mean_interval(scores, self.table.alpha)
            gap = self.gaps[pick].get(arm, 0.0)
            rows.append(
                Standing(arm, float(scores.mean()), low, high, len(scores), gap, self.same[arm])
            )
        return tuple(rows)


def decide(table: ScoreTable, task: str | None = None) -> Decision:
    race, margin = Race(table, task), table.margins.get(task)
    if not race.arms:
        return Decision(None, "nothing", math.nan, margin, False, left_out=race.left_out)
    pick, reason = race.choose(race.hopeful_gaps)
    if race.bound(pick) > race.margin:
        pick, reason = race.choose(race.gaps)
    settled = race.bound(pick) <= race.margin
    tied = [rival for rival in race.leads[pick] if not race.is_behind(rival, pick)]
    if len(race.arms) == 1:
        reason = "only_arm"
    elif not settled:
        reason = "lowest_bound"
    seeds, runs = (None, None) if settled else race.cost_to_settle(pick)
    if not settled and seeds is None:  # more seeds would settle on the arm that is ahead
        seeds, runs = race.cost_to_settle(max(race.arms, key=race.mean))
    closest = max(race.gaps[pick], key=race.gaps[pick].__getitem__, default=None)
    return Decision(
        pick,
        reason,
        race.bound(pick),
        margin,
        settled,
        race.ranking(pick),
        tied=tuple(tied),
        slower=tuple(rival for rival in tied if race.is_slower(rival, pick)),
        left_out=race.left_out,
        unseen_failures=race.leads[pick][closest].unseen_failures if closest else 0.0,
        seeds_to_settle=seeds,
        runs_to_settle=runs,
    )


def shown_ahead(table: ScoreTable, key: Key) -> str | None:
    """The best of the arms that the seeds so far show to be ahead of that one."""
    race = Race(table, key[0])
    arm = next((a for a, others in race.same.items() if key[1] in (a, *others)), None)
    if arm is None:
        return None
    ahead = [rival for rival in race.leads[arm] if race.is_behind(arm, rival)]
    return max(ahead, key=race.mean, default=None)


def seeds_wanted(table: ScoreTable, max_seeds: int) -> dict[Key, int]:
    """The arms that could still change a pick, and how many seeds each should have next."""
    wanted: dict[Key, int] = {}
    for task in table.tasks:
        for arm, seeds in Race(table, task).seeds_wanted(max_seeds).items():
            for key in _trained_for(table, (task, arm)):
                if table.seeds(key) < seeds:
                    wanted[key] = max(wanted.get(key, 0), seeds)
    return wanted


def _trained_for(table: ScoreTable, key: Key) -> Sequence[Key]:
    """The arms whose runs give it more seeds: over all tasks, one on each."""
    if table.is_overall(key[0]):
        return [table.original((task, key[1])) for task in table.averaged]
    return [table.original(key)]


def _why_left_out(table: ScoreTable, key: Key) -> str | None:
    if key in table.not_comparable:
        return table.not_comparable[key]
    if key in table.all_diverged:
        return "every seed diverged"
    if not table.is_defined(key):
        return "its score is undefined for some seeds"
    return None
