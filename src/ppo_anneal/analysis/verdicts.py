"""The strict verdicts: is an arm better than the baseline, and is a schedule better than a
constant? Each kind of claim is wrong in at most α of studies, by Holm's correction."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypeVar

from ppo_anneal.analysis.score_table import Sample, ScoreTable
from ppo_anneal.analysis.statistics import Lead, fewest_seeds, holm, probability_of_improvement

Verdict = Literal[
    "better", "worse", "equivalent", "inconclusive", "identical", "too_few_seeds", "not_comparable"
]
ControlVerdict = Literal["schedule_better", "constant_better", "equivalent", "inconclusive"]
OpenBecause = Literal["noise", "unseen_failures", "many_comparisons"]
Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True)
class ArmComparison:
    """An arm against its baseline. The defaults are for one that cannot be judged."""

    difference: float = math.nan  # the arm's score minus the baseline's
    ci_low: float = -math.inf
    ci_high: float = math.inf
    p_value: float = 1.0  # of the plain test, which allows for nothing else
    p_adjusted: float = 1.0
    verdict: Verdict = "inconclusive"
    seeds: int = 0  # of the one that has fewer
    seeds_needed: int | None = None
    share_improved: float = math.nan
    probability_of_improvement: float = math.nan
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

    difference: float
    ci_low: float
    ci_high: float
    p_value: float
    p_better: float
    p_worse: float
    p_not_worse: float = 1.0  # against "it is worse by the margin or more"
    p_not_better: float = 1.0  # against "it is better by the margin or more"

    @property
    def p_differs(self) -> float:
        return min(self.p_better, self.p_worse)

    @property
    def p_equivalent(self) -> float:
        return max(self.p_not_worse, self.p_not_better)


def pair_test(
    table: ScoreTable, arm: str, other: str, claims: int = 1, as_seen: bool = False
) -> PairTest:
    """`as_seen` takes the runs to have shown everything that can happen."""
    ahead, behind = _lead(table, arm, other, claims), _lead(table, other, arm, claims)
    if as_seen:
        ahead, behind = ahead.as_seen(), behind.as_seen()
    smallest, margin = table.smallest_p_value(arm, other), table.margin_between(arm, other)
    low, high = -math.inf, math.inf
    if smallest <= table.alpha:
        low, high = ahead.at_least(table.alpha / 2), -behind.at_least(table.alpha / 2)
    if table.sign < 0:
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


def _lead(table: ScoreTable, arm: str, other: str, claims: int) -> Lead:
    """However many runs an arm has, its lead must survive one more with the worst luck of any arm.

    Closely paired arms would otherwise get a verdict on a gap that a rare bad run closes.
    """
    lead, one_bad_run = table.lead(arm, other, claims), table.worst_luck / len(table.samples[arm])
    return replace(lead, unseen_failures=max(lead.unseen_failures, one_bad_run))


def _adjusted(p_values: Mapping[Key, float]) -> dict[Key, float]:
    return dict(zip(p_values, holm(list(p_values.values())), strict=True))


def _distinct(table: ScoreTable, arms: Sequence[str]) -> dict[Sample, str]:
    """Return one name for each distinct arm among these that has scores."""
    return {table.samples[arm]: arm for arm in reversed(arms) if arm in table.samples}


def compare_arms(
    tables: Sequence[ScoreTable], baseline: str, arms: Sequence[str]
) -> list[dict[str, ArmComparison]]:
    """Judge each arm on each table. Only distinct tests share α, over all of the tables."""
    distinct = {table: _distinct(table, arms) for table in tables}
    tested = [
        (table, arm)
        for table in tables
        if baseline in table.samples
        for arm in distinct[table].values()
        if not table.is_same(arm, baseline)
    ]
    claims = max(len(tested), 1)
    tests = {(table, arm): pair_test(table, arm, baseline, claims) for table, arm in tested}
    differ = _adjusted({key: test.p_differs for key, test in tests.items()})
    match = _adjusted({key: test.p_equivalent for key, test in tests.items()})

    def comparison(table: ScoreTable, arm: str) -> ArmComparison:
        if arm not in table.samples or baseline not in table.samples:
            return ArmComparison()
        ours, theirs = table.samples[arm], table.samples[baseline]
        seeds = min(len(ours), len(theirs))
        if ours is theirs:
            return ArmComparison(0.0, 0.0, 0.0, 1.0, 1.0, "identical", seeds, None, 0.0, 0.5)
        key = (table, distinct[table][ours])
        test, needed, open_because = tests[key], None, None
        verdict: Verdict = "inconclusive"
        if differ[key] <= table.alpha:
            verdict = "better" if table.sign * test.difference > 0 else "worse"
        elif match[key] <= table.alpha:
            verdict = "equivalent"
        elif table.smallest_p_value(arm, baseline) > table.alpha / claims:
            verdict, needed = "too_few_seeds", fewest_seeds(claims, table.alpha)
        else:
            leader, trailer = (arm, baseline) if ours.mean > theirs.mean else (baseline, arm)
            if test.difference:
                needed = table.seeds_to_show(leader, trailer, 0.0, 2 * claims)
            open_because = _why_open(table, arm, baseline, test)
        our_pairs, their_pairs = table.paired(arm, baseline)
        return ArmComparison(
            *test[:4],
            differ[key],
            verdict,
            seeds,
            needed,
            float((our_pairs > their_pairs).mean()) if len(our_pairs) else math.nan,
            probability_of_improvement(ours.gains, theirs.gains),
            open_because,
        )

    return [{arm: comparison(table, arm) for arm in arms} for table in tables]


def _why_open(table: ScoreTable, arm: str, baseline: str, test: PairTest) -> OpenBecause:
    if min(test.p_differs, test.p_equivalent) <= table.alpha:
        return "many_comparisons"
    seen = pair_test(table, arm, baseline, as_seen=True)
    if min(seen.p_differs, seen.p_equivalent) <= table.alpha:
        return "unseen_failures"
    return "noise"


def compare_controls(tables: Sequence[ScoreTable]) -> list[dict[str, ControlComparison]]:
    """To be better, a schedule must beat every constant, which needs no correction across them.

    "A constant is better" picks among them, and pays for that. "Equivalent" means that no constant
    is better by the margin, and that at least one is not worse by it.
    """
    distinct = {table: _distinct(table, list(table.constants)) for table in tables}
    tested = [(table, arm) for table in tables for arm in distinct[table].values()]
    claims = max(len(tested), 1)
    tests, beats, keeps_up, wins, losses, matches = {}, {}, {}, {}, {}, {}
    for key in tested:
        table, arm = key
        picked_from = table.constants[arm]
        tests[key] = {
            name: pair_test(table, arm, name, claims * len(picked_from)) for name in picked_from
        }
        # For each constant: against "it is no better than the schedule", and "worse by the margin".
        beats[key] = {name: picked_from[name] * t.p_worse for name, t in tests[key].items()}
        keeps_up[key] = {name: picked_from[name] * t.p_not_better for name, t in tests[key].items()}
        wins[key] = max(test.p_better for test in tests[key].values())
        losses[key] = min(beats[key].values())
        not_worse = max(test.p_not_worse for test in tests[key].values())
        matches[key] = max(not_worse, min(keeps_up[key].values()))
    differ = _adjusted({key: min(wins[key], losses[key]) for key in tested})
    match = _adjusted(matches)

    def comparison(table: ScoreTable, arm: str) -> ControlComparison:
        arm = distinct[table][table.samples[arm]]
        key, strictest = (table, arm), table.alpha / claims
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
        best = max(shown, key=lambda name: table.samples[name].mean)
        ours, theirs = table.samples[arm], table.samples[best]
        chances = table.constants[arm][best] if theirs.mean > ours.mean else 1
        seeds, fewest = min(len(ours), len(theirs)), fewest_seeds(chances, strictest)
        return ControlComparison(best, *tests[key][best][:3], verdict, seeds, fewest)

    return [{arm: comparison(table, arm) for arm in table.constants} for table in tables]
