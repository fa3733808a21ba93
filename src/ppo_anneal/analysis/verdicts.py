"""A study's two questions: is an arm better than the baseline, and is a schedule better than a
constant? Each kind of claim is wrong in at most α of studies, by Holm's correction."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ppo_anneal.analysis.score_table import Key, ScoreTable
from ppo_anneal.analysis.statistics import (
    PairedTest,
    fewest_seeds,
    holm,
    probability_of_improvement,
    seeds_to_settle,
)

Verdict = Literal[
    "better", "worse", "equivalent", "inconclusive", "identical", "too_few_seeds", "not_comparable"
]
ControlVerdict = Literal["schedule_better", "constant_better", "equivalent", "inconclusive"]
UNDEFINED = PairedTest(math.nan, -math.inf, math.inf, 1.0)


@dataclass(frozen=True)
class ArmComparison:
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
    fewest_seeds: int  # with fewer, no outcome could show the leader to be better
    unbeaten: tuple[str, ...]  # the constants on which more seeds could change the verdict


def _distinct(table: ScoreTable, keys: Iterable[Key]) -> dict[Key, Key]:
    """For each key, the one whose test it is. Over a single task, that is the task's own."""
    only, *others = table.tasks
    return {key: (only, key[1]) if len(others) == 1 else key for key in keys}


def _family_size(table: ScoreTable, keys: Iterable[Key]) -> int:
    """Into how many shares α is cut for the strictest test."""
    return max(len(set(_distinct(table, keys).values())) + table.reserved, 1) * table.shares


def _adjusted(table: ScoreTable, p_values: Mapping[Key, float]) -> dict[Key, float]:
    tests = _distinct(table, p_values)
    family = {test: table.shares * p_values[key] for key, test in tests.items()}
    adjusted = dict(zip(family, holm([*family.values(), *[1.0] * table.reserved]), strict=False))
    return {key: adjusted[test] for key, test in tests.items()}


def compare_arms(table: ScoreTable) -> dict[Key, ArmComparison]:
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
    shares = _family_size(table, tests)

    def comparison(key: Key) -> ArmComparison:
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
        return ArmComparison(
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
    # For each constant: against "it is no better than the schedule", and "worse by the margin".
    beats: dict[Key, dict[str, float]] = {key: {} for key in tests}
    keeps_up: dict[Key, dict[str, float]] = {key: {} for key in tests}
    matches = {}
    for key, each in tests.items():
        not_worse = []
        for name, test in each.items():
            above, below = (test.p_above, test.p_below)[:: table.sign]
            chances = table.picked_from(key, name)
            beats[key][name] = chances * (test.p_value if table.sign * test.difference < 0 else 1)
            keeps_up[key][name] = chances * below
            not_worse.append(above)
        matches[key] = max(*not_worse, min(keeps_up[key].values()))
    losses = {key: min(each.values()) for key, each in beats.items()}
    differ = _adjusted(table, {key: min(wins[key], losses[key]) for key in tests})
    match = _adjusted(table, matches)
    strictest = table.alpha / _family_size(table, tests)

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
        unbeaten = tuple(name for name, p in leads[key].items() if p > strictest or name == best)
        seeds = len(table.paired(key, best)[0])
        fewest = fewest_seeds(table.picked_from(key, best) if lead[best] < 0 else 1, strictest)
        return ControlComparison(best, *tests[key][best][:3], verdict, seeds, fewest, unbeaten)

    return {key: comparison(key) for key, names in table.constants.items() if names}


def constants_ahead(table: ScoreTable) -> set[Key]:
    """The controls that are shown to beat the baseline. They are a family of their own."""
    tests = {
        (key[0], name): test
        for key, names in table.constants.items()
        if key not in table.not_comparable
        for name in names
        if name not in table.arms and name not in table.mixtures
        if (test := table.test((key[0], name), table.arms[0])) and test.difference
    }
    adjusted = _adjusted(table, {key: test.p_value for key, test in tests.items()})
    return {k for k in tests if adjusted[k] <= table.alpha and table.sign * tests[k].difference > 0}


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
            for key in ((each, arm), (each, table.on_task(each, other))):
                if len(table.scores[key]) < look:
                    wanted[key] = max(wanted.get(key, 0), look)
    return wanted
