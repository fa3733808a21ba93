"""The pick and its bound, on plain arrays. `test_error_rates.py` drives whole studies."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ppo_anneal.analysis.race import decide, seeds_wanted
from ppo_anneal.analysis.score_table import ScoreTable


def table_of(scores, margin=10, start=20, faster=None, **rules):
    by_key = {(None, arm): np.asarray(values, float) for arm, values in scores.items()}
    rules.setdefault("first_seeds", 10)
    if faster:
        rules["tiebreak"] = table_of(faster)
    starts = {} if start is None else dict.fromkeys(by_key, start)
    return ScoreTable(by_key, list(scores), margins={None: margin}, starts=starts, **rules)


def around(mean, seeds, deviation=1.0, seed=0):
    return np.random.default_rng(seed).normal(mean, deviation, seeds)


def test_on_a_task_that_saturates_only_the_pick_needs_more_seeds():
    scores = {"mine": [500] * 10, "other": [500] * 10, "shaky": [500] * 9 + [200]}
    assert not decide(table_of(scores)).settled
    assert seeds_wanted(table_of(scores), 80) == {(None, "mine"): 20}
    table = table_of(scores | {"mine": [500] * 40})
    decision = decide(table)
    assert (decision.pick, decision.reason, decision.regret_bound) == ("mine", "simplest", 0)
    assert decision.settled
    assert not seeds_wanted(table, 80)


def test_ten_perfect_seeds_claim_no_more_than_they_can_show():
    decision = decide(table_of({"a": [500] * 10, "b": [500] * 10}))
    assert decision.regret_bound == pytest.approx(480 * (1 - 0.025**0.1))
    assert decision.unseen_failures == pytest.approx(decision.regret_bound)
    assert (decision.seeds_to_settle, decision.runs_to_settle) == (40, 30)


def test_a_lead_that_could_pay_for_a_failure_needs_no_wait():
    scores = {"a": around(100, 10), "b": around(500, 10, seed=1)}
    assert decide(table_of(scores)).reason == "ahead"
    assert not seeds_wanted(table_of(scores), 80)
    # Without an untrained score, nothing says what a failure costs.
    assert seeds_wanted(table_of(scores, start=None), 80) == {(None, "b"): 20}


def test_an_arm_that_is_clearly_behind_drops_out():
    means = {"a": 400, "b": 400, "behind": 100}
    scores = {arm: around(mean, 10, 30, seed) for seed, (arm, mean) in enumerate(means.items())}
    assert seeds_wanted(table_of(scores), 80) == {(None, "a"): 20, (None, "b"): 20}
    assert seeds_wanted(table_of(scores), 15) == {(None, "a"): 15, (None, "b"): 15}
    assert not seeds_wanted(table_of(scores), 10)


def test_among_ties_the_faster_wins_and_then_the_simplest():
    ties = {arm: [500] * 60 for arm in ("schedule", "constant", "mine")}
    order = {"simplest_first": ["mine", "constant", "schedule"]}

    def choice(*speeds):
        faster = {arm: around(speeds[i], 60, 10, i) for i, arm in enumerate(ties)}
        decision = decide(table_of(ties, faster=faster, **order))
        return decision.pick, decision.reason, decision.slower

    assert choice(300, 300, 300) == ("mine", "simplest", ())
    assert choice(350, 300, 300) == ("schedule", "tiebreak", ("mine", "constant"))
    assert choice(350, 350, 300) == ("constant", "tiebreak", ("mine",))


def test_learning_faster_does_not_make_up_for_a_policy_that_is_shown_to_be_worse():
    scores = {"fast": around(495, 60), "good": around(500, 60, seed=1)}
    faster = {"fast": around(400, 60), "good": around(300, 60, seed=1)}
    assert decide(table_of(scores, faster=faster)).pick == "good"


def test_duplicates_run_as_one_under_the_simplest_name():
    scores = {"a": [500] * 40, "b": [490] * 10, "mine": [500] * 10}
    table = table_of(scores, same_as={(None, "mine"): "a"}, simplest_first=["mine"])
    decision = decide(table)
    assert [(row.arm, row.seeds, row.same) for row in decision.ranking] == [
        ("mine", 40, ("a",)),
        ("b", 10, ()),
    ]
    assert not seeds_wanted(table, 80)


def test_arms_that_cannot_be_ranked_are_left_out():
    scores = {"a": [1] * 10, "other": [900] * 10, "nan": [np.nan] * 10, "dead": [2] * 10}
    rules = {"not_comparable": {(None, "other"): "why"}, "all_diverged": [(None, "dead")]}
    decision = decide(table_of(scores, **rules))
    assert (decision.pick, decision.reason) == ("a", "only_arm")
    assert list(decision.left_out) == ["other", "nan", "dead"]
    table = table_of(scores, all_diverged=[(None, arm) for arm in scores])
    assert (decide(table).pick, decide(table).settled, seeds_wanted(table, 80)) == (None, False, {})


def test_one_seed_gives_a_pick_and_no_bound():
    decision = decide(table_of({"a": [1], "b": [2]}, first_seeds=1))
    assert (decision.pick, decision.regret_bound, decision.settled) == ("b", math.inf, False)


def test_each_task_has_its_decision_and_so_have_all_together():
    means = {("x", "a"): 500, ("x", "b"): 100, ("y", "a"): 45, ("y", "b"): 50}
    scores = {key: around(mean, 60, seed=mean) for key, mean in means.items()}
    table = ScoreTable(scores, ["a", "b"], first_seeds=10, margins={"x": 10, "y": 1})
    table = table.with_overall({"x": 500, "y": 50})
    assert [decide(table, task).pick for task in ("x", "y", None)] == ["a", "b", "a"]


def test_over_all_tasks_every_unpaired_run_counts():
    scores = {("x", "a"): np.zeros(4), ("y", "a"): np.array([0.0] * 7 + [-8])}
    ids = {key: [(key, run) for run in range(len(runs))] for key, runs in scores.items()}
    table = ScoreTable(scores, ["a"], seed_ids=ids).with_overall({"x": 1, "y": 1})
    assert table.scores[None, "a"].mean() == -0.5


ARMS = st.lists(st.lists(st.integers(0, 50), min_size=2, max_size=45), min_size=1, max_size=4)


@given(ARMS, st.sampled_from([None, 1.5, 20.5]))
def test_a_decision_is_consistent_and_the_same_when_lower_is_better(arms, margin):
    scores = {f"arm{index}": np.array(values) for index, values in enumerate(arms)}
    table = table_of(scores, margin, start=-1, first_seeds=2)
    decision = decide(table)
    assert decision.settled == (decision.regret_bound <= (margin or 0))
    assert decision.regret_bound == max(row.may_lead_by for row in decision.ranking)
    behind = decision.ranking[0].mean - scores[decision.pick].mean()
    assert decision.regret_bound >= behind - 1e-9
    assert decision.settled or seeds_wanted(table, 1000)
    assert decision.settled or decision.runs_to_settle != 0
    costs = {arm: -values for arm, values in scores.items()}
    mirrored = decide(table_of(costs, margin, start=1, first_seeds=2, higher_is_better=False))
    assert (mirrored.pick, mirrored.regret_bound) == (decision.pick, decision.regret_bound)
