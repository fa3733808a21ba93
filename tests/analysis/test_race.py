"""The pick and its bound, on plain arrays. `test_error_rates.py` drives whole studies."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from results import table_of

from ppo_anneal.analysis.all_tasks import over_all_tasks
from ppo_anneal.analysis.race import Race
from ppo_anneal.analysis.score_table import Sample, ScoreTable


def race_of(scores, margin=10, start=20, faster=None, first_seeds=10, **rules):
    if faster:
        rules["tiebreak"] = table_of(faster, start, first_seeds=first_seeds)
    return Race(table_of(scores, start, margin=margin, first_seeds=first_seeds, **rules))


def around(mean, seeds, deviation=1.0, seed=0):
    return np.random.default_rng(seed).normal(mean, deviation, seeds)


def wanted(race, max_seeds=80):
    """The runs that each arm is to have at the next look."""
    arms = race.contenders()
    added = race.runs_to_next_look(arms, max_seeds) if arms else {}
    return {arm: race.runs(arm) + count for arm, count in added.items()}


def is_settled(race):
    return race.bound(race.pick.arm) <= race.margin


def test_on_a_task_that_saturates_only_the_pick_needs_more_seeds():
    scores = {"mine": [500] * 10, "other": [500] * 10, "shaky": [500] * 9 + [200]}
    assert not is_settled(race_of(scores))
    assert wanted(race_of(scores)) == {"mine": 20}
    race = race_of(scores | {"mine": [500] * 40})
    assert (*race.pick[:2], race.bound("mine")) == ("mine", "simplest", 0)
    assert not wanted(race)


def test_ten_perfect_seeds_claim_no_more_than_they_can_show():
    race = race_of({"a": [500] * 10, "b": [500] * 10})
    assert race.bound("a") == pytest.approx(480 * (1 - 0.025**0.1))
    assert race.runs_to_settle("a") == {"a": 40}


def test_a_lead_that_could_pay_for_a_failure_needs_no_wait():
    scores = {"a": around(100, 10), "b": around(500, 10, seed=1)}
    assert race_of(scores).pick.reason == "ahead"
    assert not wanted(race_of(scores))
    # Without an untrained score, nothing says what a failure costs.
    assert wanted(race_of(scores, start=None)) == {"b": 20}


def test_an_arm_that_is_clearly_behind_drops_out():
    means = {"a": 400, "b": 400, "behind": 100}
    scores = {arm: around(mean, 10, 30, seed) for seed, (arm, mean) in enumerate(means.items())}
    assert wanted(race_of(scores)) == {"a": 20, "b": 20}
    assert wanted(race_of(scores), 15) == {"a": 15, "b": 15}
    assert not wanted(race_of(scores), 10)


def test_among_ties_the_faster_wins_and_then_the_simplest():
    ties = {arm: [500] * 60 for arm in ("schedule", "constant", "mine")}

    def choice(*speeds):
        faster = {arm: around(speeds[i], 60, 10, i) for i, arm in enumerate(ties)}
        return race_of(ties, faster=faster, ranked=["mine", "constant", "schedule"]).pick[:2]

    assert choice(300, 300, 300) == ("mine", "simplest")
    assert choice(350, 300, 300) == ("schedule", "tiebreak")
    assert choice(350, 350, 300) == ("constant", "tiebreak")


def test_learning_faster_does_not_make_up_for_a_policy_that_is_shown_to_be_worse():
    scores = {"fast": around(495, 60), "good": around(500, 60, seed=1)}
    faster = {"fast": around(400, 60), "good": around(300, 60, seed=1)}
    assert race_of(scores, faster=faster).pick.arm == "good"


@pytest.mark.parametrize(("behind", "pick"), [(9, "simple"), (11, "best")])
def test_a_simpler_arm_is_picked_only_if_it_is_expected_to_cost_less_than_the_margin(behind, pick):
    scores = {"simple": np.array([300, 500, 400]) - behind, "best": [500, 400, 300]}
    assert race_of(scores, first_seeds=3).pick.arm == pick


def test_one_seed_gives_a_pick_but_no_bound_and_no_odds():
    race = race_of({"a": [100], "b": [200]}, first_seeds=1)
    assert (race.pick.arm, race.bound("b"), race.odds) == ("b", math.inf, None)


def test_paired_seeds_sharpen_the_odds():
    luck = around(400, 5, 100)
    scores = {"a": luck, "b": luck + around(40, 5, 2, seed=1)}
    paired = table_of(scores, 20)
    unpaired = {"b": replace(paired.samples["b"], ids=tuple("vwxyz"))}
    chances = [
        Race(table).odds.chance_ahead("b", "a")
        for table in (paired, replace(paired, samples={**paired.samples, **unpaired}))
    ]
    assert chances[0] > 0.95 > 0.9 > chances[1] > 0.6


def test_added_runs_go_to_the_leader_and_its_closest_rival_and_cut_the_expected_regret():
    means = {"leader": 400, "rival": 390, "far": 100}
    scores = {
        arm: mean + np.array([-40, 0, 40]) * (-1) ** i
        for i, (arm, mean) in enumerate(means.items())
    }
    odds = race_of(scores, first_seeds=3).odds
    added = odds.next_runs("leader", ["rival", "far"], 8)
    assert added == {"leader": 4, "rival": 4}
    assert 0 < odds.regret_after(added) < odds.regret_after({"far": 8})
    assert odds.regret_after({}) == pytest.approx(odds.expected_regret("leader"))


def test_each_task_has_its_pick_and_so_have_all_together():
    x = table_of({"a": around(500, 60), "b": around(100, 60, seed=1)}, margin=10)
    y = table_of({"a": around(45, 60, seed=2), "b": around(50, 60, seed=3)}, margin=1)
    assert [Race(t).pick.arm for t in (x, y, over_all_tasks([x, y], [500, 50]))] == ["a", "b", "a"]


def test_over_all_tasks_every_unpaired_run_counts():
    tables = [
        ScoreTable({"a": Sample(gains, tuple((task, run) for run in range(len(gains))))}, ["a"], -8)
        for task, gains in enumerate([np.zeros(4), np.array([0.0] * 7 + [-8])])
    ]
    assert over_all_tasks(tables, [1, 1]).samples["a"].mean == -0.5


ARMS = st.lists(st.lists(st.integers(0, 50), min_size=2, max_size=45), min_size=2, max_size=4)


@given(ARMS, st.sampled_from([None, 1.5, 20.5]))
def test_a_decision_is_consistent_and_the_same_when_lower_is_better(arms, margin):
    scores = {f"arm{index}": np.array(values) for index, values in enumerate(arms)}
    race = race_of(scores, margin, start=-1, first_seeds=2)
    pick, odds = race.pick.arm, race.odds
    assert race.bound(pick) >= race.mean(race.best_first[0]) - race.mean(pick) - 1e-9
    assert is_settled(race) or wanted(race, 1000)
    assert 0 <= odds.expected_regret(pick) <= 51
    assert odds.chance_ahead("arm0", "arm1") + odds.chance_ahead("arm1", "arm0") == pytest.approx(1)

    costs = {arm: -values for arm, values in scores.items()}
    mirrored = race_of(costs, margin, start=1, first_seeds=2, higher=False)
    assert (mirrored.pick.arm, mirrored.bound(pick)) == (pick, race.bound(pick))
