"""A study's two questions: is an arm better than the baseline, and is a schedule better than a
constant? Each kind of claim is wrong in at most α of studies, by Holm's correction."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ppo_anneal.analysis.statistics import (
    PairedTest,
    fewest_seeds,
    holm,
    probability_of_improvement,
    seeds_to_settle,
)
from ppo_anneal.analysis.table import Key, ScoreTable

Verdict = Literal[
    "better", "worse", "equivalent", "inconclusive", "identical", "too_few_seeds", "not_comparable"
]
ControlVerdict = Literal["schedule_better", "constant_better", "equivalent", "inconclusive"]
UNDEFINED = PairedTest(math.nan, -math.inf, math.inf, 1.0)


@dataclass(frozen=True)
class Comparison:
    """An arm against its baseline."""

    difference: float  # the arm's score minus the baseline's; NaN if that means nothing
    ci_low: float
    ci_high: float
    p_value: float
    p_adjusted: float
    verdict: Verdict
    seeds: int
    seeds_needed: int | None
    share_improved: float
    probability_of_improvement: float


@dataclass(frozen=True)
class ControlComparison:
    """A scheduled arm against the best of its constants."""

    constant: str  # that arm's name
    difference: float  # the schedule's score minus the constant's
    ci_low: float
    ci_high: float
    verdict: ControlVerdict
    seeds: int
    unbeaten: tuple[str, ...]  # the constants on which more seeds could change the verdict


def _adjusted(table: ScoreTable, p_values: Mapping[Key, float]) -> dict[Key, float]:
    family = [*(table.shares * p for p in p_values.values()), *[1.0] * table.reserved]
    return dict(zip(p_values, holm(family), strict=False))


def compare_arms(table: ScoreTable) -> dict[Key, Comparison]:
    """Only distinct tests share α: not a duplicate, nor an arm that cannot be compared."""
    baseline, *others = table.arms
    keys = [(task, arm) for task in table.tasks for arm in others]
    tests = {
        key: test
        for key in keys
        if key not in table.same_as and key not in table.not_comparable
        if (test := table.test(key, baseline))
    }
    differ = _adjusted(table, {key: test.p_value for key, test in tests.items()})
    match = _adjusted(table, {key: max(t.p_above, t.p_below) for key, t in tests.items()})
    shares = (len(tests) + table.reserved) * table.shares

    def comparison(key: Key) -> Comparison:
        key = key if key in table.not_comparable else table.original(key)
        ours, theirs = (table.sign * scores for scores in table.paired(key, baseline))
        test, needed, fewest = tests.get(key, UNDEFINED), None, fewest_seeds(shares, table.alpha)
        verdict: Verdict = "inconclusive"
        if key in table.not_comparable:
            verdict, ours = "not_comparable", ours * math.nan
        elif key[1] == baseline:
            test, verdict = PairedTest(0.0, 0.0, 0.0, 1.0), "identical"
        elif key not in tests:
            pass
        elif differ[key] <= table.alpha:
            verdict = "better" if table.sign * test.difference > 0 else "worse"
        elif match[key] <= table.alpha:
            verdict = "equivalent"
        elif len(ours) < fewest:
            verdict, needed = "too_few_seeds", fewest
        else:
            needed = seeds_to_settle(ours - theirs, shares, table.alpha)
        defined = np.isfinite(ours - theirs).all()
        improved = float((ours > theirs).mean()) if defined else math.nan
        probability = probability_of_improvement(ours, theirs) if defined else math.nan
        return Comparison(
            *test[:4], differ.get(key, 1.0), verdict, len(ours), needed, improved, probability
        )

    found = {key: comparison(key) for key in keys}
    for arm in others if len(table.tasks) > 1 else ():  # over all tasks, as Agarwal et al. (2021)
        each = [found[task, arm].probability_of_improvement for task in table.tasks if task]
        found[None, arm] = replace(
            found[None, arm], probability_of_improvement=float(np.mean(each))
        )
    return found


def compare_controls(table: ScoreTable) -> dict[Key, ControlComparison]:
    """To be better, a schedule must beat every constant, which needs no correction across them.

    "A constant is better" picks among them, and pays for that. "Equivalent" means that no constant
    is better by the margin, and that at least one is not worse by it.
    """
    tests = {
        key: {name: table.test(key, name) or UNDEFINED for name in names}
        for key, names in table.constants.items()
        if names and not _has_twin(table, key)
    }
    leads = {
        key: {name: t.p_value if table.sign * t.difference > 0 else 1.0 for name, t in each.items()}
        for key, each in tests.items()
    }
    wins = {key: max(each.values()) for key, each in leads.items()}
    losses, matches = {}, {}
    for key, each in tests.items():
        behind = [t.p_value for t in each.values() if table.sign * t.difference < 0]
        losses[key] = len(each) * min(behind, default=1.0)
        not_worse, not_better = zip(
            *((t.p_above, t.p_below)[:: table.sign] for t in each.values()), strict=True
        )
        matches[key] = max(*not_worse, len(each) * min(not_better))
    differ = _adjusted(table, {key: min(wins[key], losses[key]) for key in tests})
    match = _adjusted(table, matches)
    strictest = table.alpha / table.shares / max(len(tests) + table.reserved, 1)

    def comparison(key: Key) -> ControlComparison:
        key = table.original(key) if _has_twin(table, key) else key
        best = min(
            tests[key],
            key=lambda name: np.nan_to_num(table.sign * tests[key][name].difference, nan=np.inf),
        )
        verdict: ControlVerdict = "equivalent" if match[key] <= table.alpha else "inconclusive"
        if differ[key] <= table.alpha:
            verdict = "schedule_better" if wins[key] < losses[key] else "constant_better"
        unbeaten = tuple(name for name, p in leads[key].items() if p > strictest or name == best)
        seeds = len(table.paired(key, best)[0])
        return ControlComparison(best, *tests[key][best][:3], verdict, seeds, unbeaten)

    return {key: comparison(key) for key, names in table.constants.items() if names}


def _has_twin(table: ScoreTable, key: Key) -> bool:
    """Whether an earlier arm has the same results, and controls of its own."""
    return key in table.same_as and bool(table.constants.get(table.original(key)))


def seeds_wanted(table: ScoreTable, only_for: str | None = None) -> dict[Key, int]:
    """The arms that an open comparison takes to the next look, and that look's number of seeds.

    With `only_for`, only that arm's comparisons count.
    """
    open_pairs = [
        (key, table.arms[0])
        for key, comparison in compare_arms(table).items()
        if comparison.verdict in ("inconclusive", "too_few_seeds")
        and not math.isnan(comparison.difference)
    ]
    open_pairs += [
        (key, constant)
        for key, comparison in compare_controls(table).items()
        if comparison.verdict == "inconclusive"
        and not math.isnan(comparison.difference)
        and not _has_twin(table, key)
        for constant in comparison.unbeaten
    ]
    wanted: dict[Key, int] = {}
    for (task, arm), other in open_pairs:
        if only_for not in (None, arm) or ((task, arm) in table.same_as and other == table.arms[0]):
            continue
        seeds = len(table.paired((task, arm), other)[0])
        look = next((count for count in table.looks if count > seeds), 0)
        is_overall = task is None and len(table.tasks) > 1
        for each in filter(None, table.tasks) if is_overall else [task]:
            for key in ((each, arm), (each, other)):
                if len(table.scores[key]) < look:
                    wanted[key] = max(wanted.get(key, 0), look)
    return wanted
