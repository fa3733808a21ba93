"""Each kind of false claim is held to α per study, at its least favourable truth, and true ones are
made. The studies go through the real loop, with their default rules, wherever they stop."""

import re
from dataclasses import replace

import numpy as np
import pytest
from results import table_of
from simulation import (
    NOISES,
    Truth,
    carry_out,
    drawn,
    made_up,
    named_arms,
    resampled,
    simulate,
    study_of,
    successes,
    trainer_of,
)

from ppo_anneal.analysis.all_tasks import over_all_tasks
from ppo_anneal.analysis.race import Race
from ppo_anneal.analysis.score_table import Sample, ScoreTable
from ppo_anneal.analysis.verdicts import compare_arms, compare_controls

ALPHA = 0.05
FALSE_CLAIMS = ("false verdict", "false equivalent", "wrong settled pick", "broken bound")
each_noise = pytest.mark.parametrize("noise", NOISES.values(), ids=NOISES)


def assert_few_false_claims(shares):
    assert {claim: shares[claim] for claim in FALSE_CLAIMS if shares[claim] > ALPHA} == {}


@each_noise
@pytest.mark.parametrize("seeds", [None, 10], ids=["race", "ten seeds"])
def test_equal_arms(noise, seeds):
    truth = made_up({"baseline": 0, "arm": -1e-9}, noise)  # so that a bound of 0 on it is broken
    assert_few_false_claims(simulate(truth, 150, seeds=seeds, margin=0.5))


@each_noise
def test_an_arm_that_is_worse_by_just_the_margin(noise):
    shares = simulate(made_up({"baseline": 0, "arm": -0.501}, noise), 150, margin=0.5)
    assert_few_false_claims(shares)
    assert shares["wrong pick"] <= ALPHA
    assert shares["settled"] > 0.95


@each_noise
def test_a_better_arm_is_picked_and_called_better(noise):
    shares = simulate(made_up({"baseline": 0, "arm": 1, "worse": -1}, noise), 40, margin=0.2)
    assert shares["picks arm"] == 1
    assert shares["settled"] > 0.9
    assert shares["arm is better"] > 0.5


@each_noise
def test_equal_arms_are_called_equivalent(noise):
    shares = simulate(made_up({"baseline": 0, "arm": 0}, noise), 30, seeds=60, margin=1)
    assert shares["arm is equivalent"] > 0.8


@pytest.mark.parametrize("untrained", [-400, None])
def test_an_arm_that_gains_5_and_loses_400_in_one_seed_of_ten(untrained):
    def draw(generator, seeds):
        risky = generator.normal(5, 2, seeds) - 400 * (generator.random(seeds) < 0.1)
        return trainer_of({"baseline": np.zeros(seeds), "risky": risky}, untrained)

    shares = simulate(Truth({"baseline": 0, "risky": -35}, draw), 150)
    assert shares["picks risky"] <= ALPHA
    assert_few_false_claims(shares)


@pytest.mark.parametrize("task", ["pendulum", "mountain_car"])
@pytest.mark.parametrize("equal", [False, True], ids=["as they are", "equal"])
def test_real_scores(task, equal):
    assert_few_false_claims(simulate(resampled(task, equal=equal), 40))


def test_on_pendulum_the_rate_that_learns_early_and_ends_worse_is_not_picked():
    shares = simulate(resampled("pendulum", ["lr_1e-3", "lr_3e-4"]), 60)
    assert shares["picks lr_3e-4"] >= 1 - ALPHA
    assert shares["settled"] > 0.95


def test_mountain_car_settles_on_the_best_arm_if_it_may_have_the_seeds():
    shares = simulate(resampled("mountain_car", ["lr_decay", "lr_1e-3"]), 20, max_seeds=1000)
    assert shares["picks lr_1e-3"] == shares["settled"] == 1


def test_raising_max_seeds_again_and_again_is_valid_and_costs_only_the_new_runs():
    truth = made_up({"baseline": 0, "arm": 0}, NOISES["gaussian"])
    studies = [named_arms(truth.means, seeds=10, max_seeds=most) for most in range(10, 130, 11)]
    generator, false = np.random.default_rng(0), 0
    for _ in range(40):
        train, members, total, verdicts = truth.draw(generator, 130), (), 0, set()
        for study in studies:
            result, runs = carry_out(study, train, members)
            members, total = list(result.results.values()), total + runs
            verdicts.add(result.comparisons["arm"].test.verdict)
        assert total == sum(len(member.seeds) for member in members)
        false += bool(verdicts & {"better", "worse"})
    assert false <= ALPHA * 40


def test_the_advice_on_seeds_is_about_enough():
    truth = made_up({"baseline": 0, "arm": 0.2}, NOISES["gaussian"])
    first = named_arms(truth.means, seeds=10, max_seeds=40, margin=0.1)
    generator, settled, ratios = np.random.default_rng(0), [], []
    while len(settled) < 25:
        train = truth.draw(generator, 10_000)
        result, _ = carry_out(first, train)
        if not result.settled:
            advice = re.search(r'max_seeds: (\d+)".* about (\d+) more', result.to_settle)
            options = first.options.model_copy(update={"max_seeds": int(advice[1])})
            result, runs = carry_out(
                replace(first, options=options), train, result.results.values()
            )
            settled.append(result.settled)
            ratios.append(int(advice[2]) / runs)
    assert np.mean(settled) > 0.6
    assert np.median(ratios) < 3


@each_noise
@pytest.mark.parametrize("counts", [(5, 30), (30, 5), (20, 30), (60, 40)])
def test_unpaired_runs_of_unequal_number_and_variance(noise, counts):
    generator, names = np.random.default_rng(0), ["baseline", "arm"]

    def judged(lead):
        scores = [0.3 * generator.normal(size=counts[0]), lead + noise(generator, counts[1])]
        samples = {
            name: Sample(gains, tuple((name, run) for run in range(len(gains))))
            for name, gains in zip(names, scores, strict=True)
        }
        table = ScoreTable(samples, names, min(map(min, scores)))
        return compare_arms([table], "baseline", ["arm"])[0]["arm"].verdict, Race(table)

    trials = [judged(-1e-9) for _ in range(400)]
    assert np.mean([verdict != "inconclusive" for verdict, _ in trials]) <= ALPHA
    assert np.mean([race.bound("arm") == 0 for _, race in trials]) <= ALPHA
    if min(counts) > 5:
        assert np.mean([judged(2)[0] == "better" for _ in range(40)]) > 0.9


def schedule_verdicts(noise, schedule_lead, trials):
    """A schedule whose best constant is its last value, and whose others are far behind."""
    arms = {"constant": {}, "decay": {"schedule": {"x_final": 0.0}}}
    study = study_of(arms, {"x": 1.0}, controls=True, margin=1.5)
    generator, verdicts = np.random.default_rng(0), []
    for _ in range(trials):
        steady, noisy = 0.3 * generator.normal(size=(3, 80)), noise(generator, 80)

        def train(run, steady=steady, noisy=noisy):
            first, last = run.at(0)["x"], run.at(1)["x"]
            if first != last:
                return schedule_lead + noisy[run.seed]
            return -9 * first + steady[round(2 * first), run.seed]

        verdicts.append(carry_out(study, train)[0].controls["decay"].test.verdict)
    return verdicts


@each_noise
def test_claims_about_a_schedule_and_its_constants(noise):
    tied = schedule_verdicts(noise, 0, 60)
    assert tied.count("schedule_better") + tied.count("constant_better") <= ALPHA * 60
    assert schedule_verdicts(noise, 1.5, 40).count("equivalent") <= ALPHA * 40
    assert schedule_verdicts(noise, 4, 10).count("schedule_better") >= 9


@each_noise
@pytest.mark.parametrize(
    ("wrong", "others_lead"), [("constant_better", 0), ("schedule_better", -3), ("equivalent", 0)]
)
def test_false_claims_against_each_tasks_best_constant(noise, wrong, others_lead):
    """On each task another constant is best. It ties, or for `equivalent` is a margin behind."""
    generator, tasks, names, false = np.random.default_rng(0), "xyz", ["first", "mean", "last"], 0
    for _ in range(100):
        means = {(task, "0"): 0 for task in tasks}
        means |= {(task, "a"): 1.5 * (wrong == "equivalent") for task in tasks}
        for task, best in zip(tasks, names, strict=True):
            means |= {(task, name): others_lead * (name != best) for name in names}
        tables = [
            table_of(
                {
                    arm: mean + noise(generator, 60)
                    for (on, arm), mean in means.items()
                    if on == task
                },
                margin=1.5,
                constants={"a": dict.fromkeys(names, len(names))},
            )
            for task in tasks
        ]
        tables.append(over_all_tasks(tables, [1, 1, 1]))
        false += compare_controls(tables)[-1]["a"].verdict == wrong
    assert false <= ALPHA * 100


@pytest.mark.parametrize("seeds", [None, 10], ids=["race", "ten seeds"])
def test_an_arm_that_fails_one_seed_in_ten_is_not_merged_with_a_rival_that_it_ties(seeds):
    truth = drawn(
        failing=lambda generator, size: np.where(generator.random(size) < 0.1, 20.0, 500.0),
        steady=lambda generator, size: np.full(size, 500.0),
    )
    shares = simulate(truth, 100, seeds=seeds)
    assert_few_false_claims(shares)
    assert shares["steady is identical"] == 0
    assert seeds or shares["picks steady"] >= 1 - ALPHA


@pytest.mark.parametrize("rates", [(0.5, 0.5), (0.8, 0.9), (0.9, 1), (0, 0.1), (0.1, 0.2)])
@pytest.mark.parametrize("seeds", [None, 10], ids=["race", "ten seeds"])
def test_scores_of_0_or_1(rates, seeds):
    assert_few_false_claims(simulate(successes(*rates), 60, seeds=seeds, margin=0.05))


def test_no_bound_claims_to_cover_a_success_that_no_run_has_shown():
    generator = np.random.default_rng(0)
    scores = {"steady": generator.normal(100, 2, 80), "lucky": generator.normal(95, 2, 80)}
    result, _ = carry_out(named_arms(scores), trainer_of(scores))
    assert (result.pick, result.settled) == ("steady", True)
    assert "unless an arm has rare luck, good or bad, that no run has shown" in result.risk


@each_noise
def test_a_budget_that_goes_where_it_can_change_the_pick(noise):
    truth = made_up({"baseline": 0, "arm": -0.501, "other": -1e-9}, noise)
    shares = simulate(truth, 60, margin=0.5, max_runs=90)
    assert_few_false_claims(shares)
    assert shares["runs"] <= 90
