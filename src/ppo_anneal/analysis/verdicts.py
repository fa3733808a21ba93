"""The detail behind the pick: is an arm better than the baseline, and is a schedule better than a
constant? Each kind of claim is wrong in at most α of studies, by Holm's correction."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from ppo_anneal.analysis.score_table import Key, ScoreTable
from ppo_anneal.analysis.statistics import fewest_seeds, holm, probability_of_improvement

Verdict = Literal[
    "better", "worse", "equivalent", "inconclusive", "identical", "too_few_seeds", "not_comparable"
]
ControlVerdict = Literal["schedule_better", "constant_better", "equivalent", "inconclusive"]
OpenBecause = Literal["noise", "unseen_failures", "many_comparisons"]


@dataclass(frozen=True)
class ArmComparison:
    """An arm against its baseline."""

    difference: float  # the arm's score minus the baseline's; NaN if that means nothing
    ci_low: float
    ci_high: float
    p_value: float  # of the plain test, which allows for nothing else
    p_adjusted: float
    verdict: Verdict
    seeds: int  # of the one that has fewer
    seeds_needed: int | None
    share_improved: float
    probability_of_improvement: float
    open_because: OpenBecause | None = None  # why it is inconclusive


@dataclass(frozen=True)
class ControlComparison:
    """A scheduled arm against the best of its constants."""

    constant: str  # that arm's name
    difference: float  # the schedule's score minus the constant's
    ci_low: float
    ci_high: float
    verdict: ControlVerdict
    seeds: int
    fewest_seeds: int  # with fewer, no outcome could show the leader to be better


class PairTest(NamedTuple):
    """An arm against another. Each p-value is doubled, so that it agrees with the interval."""

    difference: float = math.nan
    ci_low: float = -math.inf
    ci_high: float = math.inf
    p_value: float = 1.0
    p_better: float = 1.0
    p_worse: float = 1.0
    p_not_worse: float = 1.0  # against "it is worse by the margin or more"
    p_not_better: float = 1.0  # against "it is better by the margin or more"

    @property
    def p_differs(self) -> float:
        return min(self.p_better, self.p_worse)

    @property
    def p_equivalent(self) -> float:
        return max(self.p_not_worse, self.p_not_better)


def pair_test(
    table: ScoreTable, key: Key, other: str, claims: int = 1, as_seen: bool = False
) -> PairTest:
    """`as_seen` takes the seeds to have shown everything that can happen."""
    if not (table.is_defined(key) and table.is_defined((key[0], other))):
        return PairTest()
    ahead, behind = table.lead(key, other, claims), table.lead((key[0], other), key[1], claims)
    if as_seen:
        ahead, behind = ahead.as_seen(), behind.as_seen()
    smallest, margin = table.smallest_p_value(key, other), table.margin(key, other)
    low, high = -math.inf, math.inf
    if smallest <= table.alpha:
        low, high = ahead.at_least(table.alpha / 2), -behind.at_least(table.alpha / 2)
    if not table.higher_is_better:
        low, high = -high, -low
    one_sided = [ahead.p_above(0), behind.p_above(0)]
    if margin:
        one_sided += [ahead.p_above(-margin), behind.p_above(-margin)]
    return PairTest(
        table.sign * ahead.estimate + 0.0,  # adding 0 turns −0 into 0
        low + 0.0,
        high + 0.0,
        max(smallest, ahead.plain_p_value()),
        *(min(1.0, max(smallest, 2 * p_value)) for p_value in one_sided),
    )


def _distinct(table: ScoreTable, keys: Iterable[Key]) -> dict[Key, Key]:
    """For each key, the one whose test it is. Over a single task, that is the task's own."""
    tasks = table.distinct_tasks
    return {key: key if key[0] in tasks else (tasks[0], key[1]) for key in keys}


def _family_size(table: ScoreTable, keys: Iterable[Key]) -> int:
    """Into how many shares α is cut for the strictest test."""
    return max(len(set(_distinct(table, keys).values())), 1)


def _adjusted(table: ScoreTable, p_values: Mapping[Key, float]) -> dict[Key, float]:
    tests = _distinct(table, p_values)
    family = {test: p_values[key] for key, test in tests.items()}
    adjusted = dict(zip(family, holm(list(family.values())), strict=True))
    return {key: adjusted[test] for key, test in tests.items()}


def compare_arms(table: ScoreTable) -> dict[Key, ArmComparison]:
    """Only distinct tests share α: not a duplicate, nor an arm that cannot be compared."""
    baseline, *others = table.arms
    keys = [(task, arm) for task in table.tasks for arm in others]
    tested = [
        key
        for key in keys
        if key not in table.same_as and key not in table.not_comparable
        if table.is_defined(key) and table.is_defined((key[0], baseline))
    ]
    claims = _family_size(table, tested)
    tests = {key: pair_test(table, key, baseline, claims) for key in tested}
    differ = _adjusted(table, {key: test.p_differs for key, test in tests.items()})
    match = _adjusted(table, {key: test.p_equivalent for key, test in tests.items()})

    def comparison(key: Key) -> ArmComparison:
        seeds = min(table.seeds(key), table.seeds((key[0], baseline)))
        undefined = ArmComparison(
            *PairTest()[:4], 1.0, "inconclusive", seeds, None, math.nan, math.nan
        )
        if key in table.not_comparable:
            return replace(undefined, verdict="not_comparable")
        key = table.original(key)
        if key[1] == baseline:
            return ArmComparison(0.0, 0.0, 0.0, 1.0, 1.0, "identical", seeds, None, 0.0, 0.5)
        if key not in tests:
            return undefined
        test, needed, open_because = tests[key], None, None
        verdict: Verdict = "inconclusive"
        if differ[key] <= table.alpha:
            verdict = "better" if table.sign * test.difference > 0 else "worse"
        elif match[key] <= table.alpha:
            verdict = "equivalent"
        elif table.smallest_p_value(key, baseline) > table.alpha / claims:
            verdict, needed = "too_few_seeds", fewest_seeds(claims, table.alpha)
        else:
            needed = _seeds_to_differ(table, key, test, claims)
            open_because = _why_open(table, key, test)
        ours, theirs = (table.sign * scores for scores in table.paired(key, baseline))
        return ArmComparison(
            *test[:4],
            differ[key],
            verdict,
            seeds,
            needed,
            float((ours > theirs).mean()) if len(ours) else math.nan,
            probability_of_improvement(table.gains(key), table.gains((key[0], baseline))),
            open_because,
        )

    found = {key: comparison(key) for key in keys}
    if table.averaged:  # the mean over the tasks, as Agarwal et al. (2021)
        for arm in others:
            each = [found[task, arm].probability_of_improvement for task in table.averaged]
            found[None, arm] = replace(
                found[None, arm], probability_of_improvement=float(np.mean(each))
            )
    return found


def _seeds_to_differ(table: ScoreTable, key: Key, test: PairTest, claims: int) -> int | None:
    """About how many seeds would show a difference of the size that was seen."""
    if test.difference == 0:
        return None
    leader, trailer = key[1], table.arms[0]
    if table.sign * test.difference < 0:
        leader, trailer = trailer, leader
    return table.seeds_to_show((key[0], leader), trailer, 0.0, 2 * claims)


def _why_open(table: ScoreTable, key: Key, test: PairTest) -> OpenBecause:
    if min(test.p_differs, test.p_equivalent) <= table.alpha:
        return "many_comparisons"
    seen = pair_test(table, key, table.arms[0], as_seen=True)
    if min(seen.p_differs, seen.p_equivalent) <= table.alpha:
        return "unseen_failures"
    return "noise"


def compare_controls(table: ScoreTable) -> dict[Key, ControlComparison]:
    """To be better, a schedule must beat every constant, which needs no correction across them.

    "A constant is better" picks among them, and pays for that. "Equivalent" means that no constant
    is better by the margin, and that at least one is not worse by it.
    """
    schedules = [key for key, names in table.constants.items() if names]
    tested = [key for key in schedules if not _has_twin(table, key)]
    claims = _family_size(table, tested)
    strictest = table.alpha / claims
    tests = {
        key: {
            name: pair_test(table, key, name, claims * len(table.constants[key]))
            for name in table.constants[key]
        }
        for key in tested
    }
    # For each constant: against "it is no better than the schedule", and "worse by the margin".
    beats: dict[Key, dict[str, float]] = {key: {} for key in tests}
    keeps_up: dict[Key, dict[str, float]] = {key: {} for key in tests}
    wins, losses, matches = {}, {}, {}
    for key, each in tests.items():
        for name, test in each.items():
            beats[key][name] = table.picked_from(key, name) * test.p_worse
            keeps_up[key][name] = table.picked_from(key, name) * test.p_not_better
        wins[key] = max(test.p_better for test in each.values())
        losses[key] = min(beats[key].values())
        not_worse = max(test.p_not_worse for test in each.values())
        matches[key] = max(not_worse, min(keeps_up[key].values()))
    differ = _adjusted(table, {key: min(wins[key], losses[key]) for key in tests})
    match = _adjusted(table, matches)

    def comparison(key: Key) -> ControlComparison:
        key = table.original(key) if _has_twin(table, key) else key
        verdict: ControlVerdict = "inconclusive"
        shown = list(tests[key])  # the constants of which the verdict is true
        if differ[key] <= table.alpha and wins[key] < losses[key]:
            verdict = "schedule_better"
        elif differ[key] <= table.alpha:
            verdict = "constant_better"
            shown = [name for name in shown if beats[key][name] <= max(losses[key], strictest)]
        elif match[key] <= table.alpha:
            verdict = "equivalent"
            shown = [name for name in shown if keeps_up[key][name] <= max(matches[key], strictest)]
        lead = {name: table.sign * tests[key][name].difference for name in shown}
        best = min(shown, key=lambda name: np.nan_to_num(lead[name], nan=np.inf))
        seeds = min(table.seeds(key), table.seeds((key[0], best)))
        fewest = fewest_seeds(table.picked_from(key, best) if lead[best] < 0 else 1, strictest)
        return ControlComparison(best, *tests[key][best][:3], verdict, seeds, fewest)

    return {key: comparison(key) for key in schedules}


def _has_twin(table: ScoreTable, key: Key) -> bool:
    """Whether an earlier arm has the same results, and controls of its own."""
    return key in table.same_as and bool(table.constants.get(table.original(key)))
