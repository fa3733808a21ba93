"""Evidence must be real, and a few runs say what they can. Each study has a known answer."""

import math
import re

import numpy as np
import pandas as pd
import pytest
from results import table_of
from simulation import carry_out, named_arms, trainer_of

import ppo_anneal
from ppo_anneal.analysis.diagnostics import Diagnostics
from ppo_anneal.analysis.race import Race
from ppo_anneal.analysis.results import CRASHED, Run
from ppo_anneal.analysis.table import Table
from ppo_anneal.outcome.existing_runs import Options, decide_existing


def noise(run, purpose=0):
    return np.random.default_rng([run.seed, purpose, len(run.hyperparams["arm"])])


def compared(seeded=False, **arms):
    rows = [(arm, seed, score) for arm, each in arms.items() for seed, score in enumerate(each)]
    frame = pd.DataFrame(rows, columns=["arm", "seed", "reward"])
    return ppo_anneal.compare(
        scores=frame if seeded else frame.drop(columns="seed"), metric="reward"
    )


def pick_of(comparison):
    return comparison.recommendations.iloc[0]


@pytest.mark.parametrize("has_curve", [True, False])
def test_where_every_run_scores_the_same_there_is_no_bound(has_curve):
    def train(run):
        for step in range(1, 6) if has_curve else ():
            run.log(step, -200)
        return -200

    result, runs = carry_out(named_arms("ab"), train)
    assert (result.settled, result.regret_bound, result.chance_best) == (False, math.inf, None)
    assert "nothing was learned" in f"{result.headline} {result.risk}".lower()
    assert runs == (20 if has_curve else 80)  # without a curve, −200 may be the most there is
    assert result.comparisons["b"].test.verdict == "inconclusive"


def test_noisy_curves_that_never_rise_have_learned_nothing_either():
    def train(run):
        for step, value in enumerate(noise(run).normal(-1200, 50, 40), 1):
            run.log(step, value)

    result, runs = carry_out(named_arms(["a", "bb"]), train)
    assert (result.headline, result.regret_bound, runs) == ("Nothing was learned.", math.inf, 20)


@pytest.mark.parametrize("what", ["all is fixed", "its evaluation varies", "it logs no curve"])
def test_runs_of_a_trainer_that_ignores_its_seed_count_once(what):
    def train(run):
        fixed, level = np.random.default_rng(42), 100 * len(run.hyperparams["arm"])
        for step in range(1, 11) if what != "it logs no curve" else ():
            run.log(step, level * step / 10 + fixed.normal(), fps=noise(run).random())
        return level + (noise(run) if what == "its evaluation varies" else fixed).normal()

    result, runs = carry_out(named_arms(["a", "bb"]), train)
    assert (result.pick, result.settled, result.regret_bound, runs) == ("bb", False, math.inf, 20)
    assert "ignores the run's seed" in result.notices[0]
    assert [len(row.runs) for row in result.standings] == [1, 1]
    assert "all 10" not in " ".join(result.answers)


def test_honest_ties_at_a_tasks_maximum_are_no_repeats():
    result = compared(a=[500] * 10, b=[500] * 7 + [310, 420, 280])
    assert set(result.runs.state) == {"finished"}
    assert pick_of(result).arm == "a"


@pytest.mark.parametrize("level", [100, -100])
def test_a_run_that_fails_costs_more_than_the_worst_run_that_did_not(level):
    generator = np.random.default_rng(0)
    scores = {"steady": generator.normal(level, 1, 40), "risky": generator.normal(level + 3, 1, 40)}
    scores["risky"][:13] = math.nan
    trained, _ = carry_out(named_arms(scores, seeds=40), trainer_of(scores))
    assert (trained.pick, trained.comparisons["risky"].test.verdict) == ("steady", "worse")
    scores["risky"][:20] = math.nan
    judged = compared(**scores)
    assert pick_of(judged).arm == "steady"
    assert judged.runs.state.value_counts().to_dict() == {"finished": 60, "failed": 20}


@pytest.mark.parametrize(
    "logged", [range(25, 501, 25), range(1, 501, 37), range(150, 501), [500]], ids=str
)
def test_the_same_curve_scores_the_same_however_it_was_logged(logged):
    def train(run):
        pace = np.random.default_rng(run.seed).normal(60, 3)
        for step in range(1, 501) if run.hyperparams["arm"] == "dense" else logged:
            run.log(step, 100 * (1 - math.exp(-step / pace)))

    result, _ = carry_out(named_arms(["dense", "other"], seeds=10), train)
    for score in ("return_auc", "final_return", "max_drawdown"):
        assert result.scores[score]["other"] == pytest.approx(result.scores[score]["dense"])
    assert (result.pick, result.tiebreak) == ("dense", None)


def logged_run(place, returns, first_step=1, **more):
    rows = [
        {"update": i, "step": first_step + i, "train/episode_return": each, "diverged": None}
        for i, each in enumerate(returns)
    ]
    return Run(place, {"train": Table.of(rows)}, name=f"run {place}", **more)


def judged(**arms):
    runs = {(None, arm): its_runs for arm, its_runs in arms.items()}
    return decide_existing(runs, "final_return", None, Options(), Diagnostics())


def rising(place, level, points=50, **more):
    wobble = np.random.default_rng(place).normal(0, 1, points)
    return logged_run(place, np.minimum(np.arange(points) * level / 5, level) + wobble, **more)


def test_curves_that_begin_late_are_scored_from_where_they_begin():
    curves = [logged_run(n, np.linspace(30, 40, 100) + n / 100, first_step=5400) for n in range(6)]
    scores = judged(a=curves[:3], b=curves[3:]).scores
    assert (scores["return_auc"]["a"][0], scores["final_return"]["a"][0]) == pytest.approx(
        (35, 39.5)
    )


def test_a_study_is_not_settled_while_its_short_runs_could_be_read_another_way():
    slow = [rising(place, 300) for place in range(100, 140)]
    fast = [rising(place, 475) for place in range(40)]
    assert judged(slow=slow, fast=fast).settled
    fast[:16] = [rising(n, 475, 10, state="short", note="it ends at step 10") for n in range(16)]
    result = judged(slow=slow, fast=fast)
    assert (result.pick, result.settled) == ("fast", False)
    assert "if the runs that ended early had failed, the pick would be slow" in result.answers[0]
    assert "16 runs of fast ended early" in result.remarks[0]


@pytest.mark.parametrize(("cause", "settled"), [(CRASHED + "out of memory", False), ("NaN", True)])
def test_a_crash_may_be_the_machines_fault_and_a_divergence_is_the_arms(cause, settled):
    slow = [rising(place, 300) for place in range(100, 160)]
    fast = [rising(n, 400).as_failed(cause) if n % 2 else rising(n, 400) for n in range(60)]
    result = judged(slow=slow, fast=fast)
    assert (result.pick, result.settled) == ("slow", settled)
    assert any("without the runs that crashed" in each for each in result.answers) != settled


def test_two_runs_an_arm_never_pick_the_worst_and_say_how_little_they_show():
    result = compared(current=[216, 97], no_decay=[179, 1000], new_entropy=[132, 113])
    assert (pick_of(result).arm, pick_of(result).settled) == ("no_decay", False)
    assert pick_of(result).likely_regret <= 1000
    assert "Its 2 runs would miss a failure that strikes one run in 3 half of the" in result.answer


def test_it_says_when_one_run_makes_the_lead_and_what_more_runs_would_buy():
    usual = [146, 120, 171, 133, 158, 149, 139, 152]
    result = compared(usual=usual, lucky=[150, 131, 178, 162, 140, 169, 158, 1000])
    assert "One run makes the lead. Without the run of lucky that scored 1,000" in result.answer
    assert 0.6 < pick_of(result).chance_best < 0.95
    assert re.search(r"Another 8 runs would cut the expected loss to about \d", result.answer)
    assert "One run" not in compared(usual=usual, better=[s + 50 for s in usual]).answer


def test_more_runs_are_not_said_to_win_back_what_the_simpler_arm_gives_up():
    """The other arm leads by 70 ± 40, so more runs will mostly leave the baseline as the pick."""
    luck, wobble = np.linspace(-300, 300, 10), np.resize([-120, 120], 10)
    arms = {"usual": 3000 + luck, "other": 3070 + luck + wobble}
    rows = [(arm, seed, score) for arm, each in arms.items() for seed, score in enumerate(each)]
    scores = pd.DataFrame(rows, columns=["arm", "seed", "reward"])
    result = ppo_anneal.compare(scores=scores, metric="reward", margin=100)
    assert (pick_of(result).arm, pick_of(result).reason) == ("usual", "simplest")
    promised = re.search(r"would cut the expected loss to about (\d+)", result.answer)
    assert float(promised[1]) > pick_of(result).expected_regret / 2


def test_a_clear_lead_in_ten_runs_is_called_very_likely():
    good = [378, 385, 391, 402, 388, 379, 410, 395, 383, 399]
    result = compared(old=[289, 285, 293, 287, 291, 290, 288, 286, 292, 289], new=good)
    assert result.answer.startswith(
        "new is very likely better than old: it scores 391 against 289."
    )
    assert result.verdicts.chance_better[0] > 0.95


def test_a_column_of_seeds_does_not_weaken_the_answer():
    arms = {"good": [1000, 998, 1000, 995, 1000], "bad": [10, 12, 9, 11, 10]}
    with_seeds, without = compared(True, **arms), compared(**arms)
    assert with_seeds.verdicts.verdict[0] == without.verdicts.verdict[0] == "worse"
    assert pick_of(with_seeds).settled == pick_of(without).settled


def test_the_first_screen_names_no_loss_that_the_task_makes_impossible():
    scores = {"a": [-163, -150, -176], "b": [-140, -420, -260], "c": [-900, -170, -300]}
    result, _ = carry_out(named_arms(scores, seeds=3), trainer_of(scores, untrained=-1200))
    assert result.pick == "a"
    assert result.regret_bound > 2 * result.likely_regret
    assert f"{result.regret_bound:,.0f}"[:-1] not in result.risk
    assert "The main risk is that its own runs were lucky." in result.risk


def test_a_sentence_counts_ties_and_speaks_of_one_set_of_runs():
    tied = compared(True, a=[500] * 7 + [400, 300, 450], b=[500] * 10).answer
    assert "higher in 3 of 10 seeds and tied in 7" in tied
    unequal = compared(True, a=range(100, 110), b=range(200, 260)).answer
    assert "230 against 104, from 60 and 10 runs" in unequal


def test_one_long_run_does_not_make_its_arms_other_runs_lose():
    def climbing(place, points, **more):
        wobble = np.random.default_rng(place).normal(0, 2, points)
        return logged_run(place, 20 * np.sqrt(np.arange(points)) + wobble, **more)

    old = [climbing(n, 50, state="short", note="it ends early") for n in range(5)]
    result = judged(old=[*old, climbing(5, 150)], new=[climbing(n, 150) for n in range(6, 12)])
    assert any("in doubt: over only the first 50 steps" in each for each in result.answers)
    assert not result.settled


def test_an_arm_that_only_crashed_leaves_the_study_open():
    crashed = [rising(0, 400).as_failed(CRASHED + "out of memory")]
    result = judged(slow=[rising(place, 300) for place in range(1, 61)], fast=crashed)
    assert (result.pick, result.settled) == ("slow", False)


@pytest.mark.parametrize("runs", [2, 3])
def test_of_two_equal_arms_one_is_seldom_called_very_likely_the_better(runs):
    generator, sure = np.random.default_rng(0), 0
    for _ in range(200):
        race = Race(
            table_of(dict(zip("ab", generator.normal(200, 12, (2, runs)), strict=True)), 20)
        )
        best, other = race.best_first
        assert (
            race.odds.chance_best(best) <= race.odds.chance_ahead(best, other) + 0.01
        )  # both are drawn
        sure += race.odds.chance_best(best) >= 0.95
    assert sure <= 0.1 * 200
