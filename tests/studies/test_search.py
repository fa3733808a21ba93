"""The search through the real study loop, on made-up scores where the truth is known."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import qmc
from searches import carry_out_search, picked

from ppo_anneal.config.external import ExternalConfig
from ppo_anneal.config.ppo import PPOConfig
from ppo_anneal.config.search import Search
from ppo_anneal.study.search import FIRST_TUNING_SEED
from ppo_anneal.study.space import Space

RATE = {"lr": [1e-4, 1.0]}
POINTS = np.linspace(0, 1, 21)


def trainer(truth, noise, generator):
    """`truth` is given the rate through the run, in decades."""

    def train(run):
        decades = np.log10([run.at(progress)["lr"] for progress in POINTS])
        return truth(decades) + generator.normal(0, noise)

    return train


def only_the_level_matters(decades):
    """No schedule beats the constant at its mean."""
    return -((math.log10(np.mean(10**decades)) + 2) ** 2)


def a_decay_is_best(decades):
    return -((decades[:6].max() + 1) ** 2) - (decades[-1] + 3) ** 2


def searched(truth, noise=0.3, budget=32, seed=0, **options):
    train = trainer(truth, noise, np.random.default_rng(seed))
    return carry_out_search(train, {"lr": 1.0}, RATE, budget, **{"seeds": 12} | options)


def tuning_scores(result):
    return {row["side"]: row["score"] for row in result.candidates if row["chosen"]}


def test_each_side_spends_its_budget_on_seeds_that_never_judge():
    result, tried = searched(only_the_level_matters, 0.1)
    assert result.results["best_constant"].config.hyperparams["lr"] == pytest.approx(0.01, 0.6)
    assert sorted(arm.name for arm in tried) == ["best_constant"] * 32 + ["best_schedule"] * 32
    assert min(arm.seeds[0] for arm in tried) >= FIRST_TUNING_SEED
    assert {arm.seeds for arm in result.results.values()} == {tuple(range(12))}


def test_a_larger_budget_starts_with_the_runs_of_a_smaller():
    small, large = (searched(a_decay_is_best, 0, budget)[1] for budget in (40, 64))
    assert small[:80] == large[:80]


def test_more_judging_seeds_change_no_candidate():
    def train(run):
        return -abs(run.hyperparams["lr"] - 0.1) + np.random.default_rng(run.seed).normal(0, 0.1)

    few, more = (carry_out_search(train, {"lr": 0.5}, RATE, 16, seeds=n)[1] for n in (2, 3))
    assert few == more


def test_max_runs_is_the_total_of_candidates_and_judging():
    result, tried = searched(only_the_level_matters, budget=None, seeds=None, max_runs=30)
    assert len(tried) == 24
    assert [len(arm.runs) for arm in result.results.values()] == [3, 3]
    assert result.pick == "best_constant"


def test_a_schedule_gets_no_credit_for_luck_and_gets_it_when_due():
    results = [searched(only_the_level_matters, seed=seed)[0] for seed in range(20)]
    credited = [r.controls["best_schedule"].test.verdict == "schedule_better" for r in results]
    assert sum(credited) <= 1
    leads = [tuning_scores(r)["schedule"] > tuning_scores(r)["constant"] for r in results]
    assert sum(leads) >= 5  # a tuner that trusts its own scores would be fooled so often

    for seed in range(3):
        result = searched(a_decay_is_best, seed=seed, seeds=None)[0]
        assert result.controls["best_schedule"].test.verdict == "schedule_better"
        assert result.pick == "best_schedule"


def test_a_schedule_that_only_found_a_better_level_is_beaten_by_its_own_controls():
    """The tuning seeds mislead the search for a constant, and only that."""
    generator = np.random.default_rng(0)

    def train(run):
        decades = np.log10([run.at(progress)["lr"] for progress in POINTS])
        if run.seed >= FIRST_TUNING_SEED and not np.ptp(decades):
            return decades[0]
        return only_the_level_matters(decades) - 0.2 * np.ptp(decades) + generator.normal(0, 0.01)

    result = carry_out_search(train, {"lr": 1.0}, RATE, 32, seeds=12)[0]
    means = {arm: scores.mean() for arm, scores in result.scores[result.metric].items()}
    assert means["best_schedule"] > max(means["best_constant"], means["constant"]) + 1
    verdict = result.controls["best_schedule"].test
    assert verdict.constant.startswith("best_schedule@")
    assert verdict.verdict != "schedule_better"
    assert result.pick.startswith("best_schedule@")


def test_a_schedule_that_is_not_ahead_gets_no_controls():
    result = searched(lambda decades: -np.ptp(decades), 0.01, budget=8)[0]
    assert list(result.results) == ["constant", "best_constant", "best_schedule"]


def test_whole_numbers_and_choices_are_tuned_on_one_side():
    generator = np.random.default_rng(0)

    def train(run):
        given = run.hyperparams
        assert type(given["epochs"]) is int
        best = (given["net"]["arch"] == [128, 128]) + (given["clip"] is None)
        return best - math.log(given["epochs"] / 7) ** 2 + generator.normal(0, 0.02)

    own = {"epochs": 30, "net": {"arch": [8]}, "clip": 0.5}
    ranges = {
        "epochs": [2, 40],
        "net.arch": {"choices": [[64], [128, 128], [256]]},
        "clip": {"choices": [0.2, None]},
    }
    result, tried = carry_out_search(train, own, ranges, 96, seeds=8)
    assert list(result.results) == ["constant", "best_constant"]
    assert len(tried) == 96
    assert picked(result) == {
        "epochs": pytest.approx(7, abs=2),
        "net": {"arch": [128, 128]},
        "clip": None,
    }


def test_no_setting_is_credited_with_the_luck_that_a_search_has_chased():
    credited = 0
    for seed in range(20):
        generator = np.random.default_rng(seed)

        def train(run, generator=generator):
            return generator.normal() - 50 * (generator.random() < 0.1)

        ranges = {name: [0, 1] for name in "abc"[: 2 + seed % 2]}
        result = carry_out_search(train, dict.fromkeys("abc", 0.5), ranges, max_runs=40)[0]
        assert set(result.importances) == set(ranges)
        credited += any(each.is_clear for each in result.importances.values())
    assert credited <= 1


def test_a_lower_score_can_be_the_better():
    def train(run):
        return {"cost": abs(run.hyperparams["size"] - 12) + run.seed % 3 / 10}

    result = carry_out_search(train, {"size": 1}, {"size": [5, 20]}, 48, seeds=8, metric="-cost")[0]
    assert picked(result)["size"] == pytest.approx(12, abs=1)


def test_candidates_whose_seeds_sometimes_end_badly_do_not_win_by_luck():
    """Above 0.5 a candidate gains a little, and loses 400 in one seed of ten. The user's own
    settings are steady, and behind the steady candidates."""
    flaky = 0
    for seed in range(10):
        generator = np.random.default_rng(seed)

        def train(run, generator=generator):
            level = run.hyperparams["level"]
            ends_badly = level > 0.5 and generator.random() < 0.1
            return 10 * level + generator.normal(0, 2) - 400 * ends_badly

        ranges = {"level": {"range": [0, 1], "schedule": False}}
        result = carry_out_search(train, {"level": -0.5}, ranges, 128)[0]
        flaky += picked(result)["level"] > 0.5
    assert flaky <= 1


def test_a_candidate_that_diverges_on_any_seed_loses():
    def train(run):
        level = run.hyperparams["level"]
        return math.nan if level > 5 and run.seed % 3 == 0 else level

    result = carry_out_search(train, {"level": 0}, {"level": [1, 8]}, 64, seeds=8)[0]
    assert picked(result)["level"] == 5
    assert all(row["failure"] for row in result.candidates if row["score"] is None)


def test_a_searchs_winners_are_tuned_once_and_judged_at_each_length():
    def train(run):
        steps, rate = run.hyperparams["total_steps"], run.at(1)["lr"]
        return -((math.log10(rate * steps)) ** 2) + run.seed % 5 / 100

    own = {"lr": 1e-3, "total_steps": 100}
    ranges = {"lr": {"range": [1e-4, 1], "schedule": False}}
    result, tried = carry_out_search(train, own, ranges, 32, seeds=10, lengths=[1, 10])
    assert [arm.config.hyperparams["total_steps"] for arm in tried] == [100] * 32
    short, long = (task.results["best_constant"].config for task in result.every_task)
    assert long.hyperparams == short.hyperparams | {"total_steps": 1000}
    picks = [each.pick for each in (*result.every_task, result)]
    assert picks == ["best_constant", "constant", "constant"]


def every_value(config, name):
    return [config.schedules()[name].at(progress) for progress in POINTS]


def schedules_in(space, count):
    points = qmc.Sobol(space.dimensions, seed=0).random(count)
    return [space.settings(point, scheduled=True) for point in points]


def test_no_warm_up_takes_gamma_out_of_its_range():
    config = PPOConfig()
    space = Space(Search(ranges={"gamma": None, "policy_lr": None}).tunables(config))
    configs = [config.with_settings(settings) for settings in schedules_in(space, 64)]
    gammas = np.array([every_value(each, "gamma") for each in configs])
    assert 0.8 <= gammas.min() < 0.85
    assert 0.998 < gammas.max() <= 0.999
    assert 0.2 < np.mean(gammas[:, 0] > 0.99) < 0.6  # the horizon is searched by ratios
    assert any(each.schedule.policy_lr_warmup for each in configs)


@given(
    st.lists(st.floats(-1e3, 1e3).map(lambda x: round(x, 7)), min_size=2, max_size=2, unique=True)
)
def test_no_value_ever_leaves_its_range(ends):
    low, high = sorted(ends)
    config = ExternalConfig(hyperparams={"x": 0.5})
    space = Space(Search(ranges={"x": [low, high]}).tunables(config))
    starts = set()
    for settings in schedules_in(space, 16):
        candidate = config.with_settings(settings)
        assert not candidate.contradictions()
        assert all(low <= value <= high for value in every_value(candidate, "x"))
        starts.add(candidate.hyperparams["x"])
    assert len(starts) > 8  # rounding leaves a narrow range its values
