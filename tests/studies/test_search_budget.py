"""How a search spends few runs or hours, on made-up scores where the truth is known."""

import math
from dataclasses import replace

import numpy as np
import pytest
from searches import SearchRunner
from simulation import study_of

from ppo_anneal.analysis.results import ArmResult
from ppo_anneal.study.search import run_search, search_problems
from ppo_anneal.study.search_plan import describe_search, search_runs

RATE = {"lr": [1e-4, 1.0]}


def search_study(ranges=RATE, own=None, search=None, **options):
    return study_of({}, own or {"lr": 0.5}, search={"ranges": ranges, **(search or {})}, **options)


def noisy(truth, noise=0.1):
    """`truth` is given the rate at a run's start and at its end, in decades."""

    def train(run):
        start, end = (math.log10(run.at(progress)["lr"]) for progress in (0, 1))
        return truth(start, end) + np.random.default_rng(run.seed).normal(0, noise)

    return train


def constants_are_best(start, end):
    return -((start + 2) ** 2) - 3 * abs(end - start)


def a_decay_is_best(start, end):
    return -((start + 1) ** 2) - (end + 3) ** 2


def spent(rows, side=None):
    return sum(row["seeds"] for row in rows if side in (None, row["side"]))


def test_thirty_runs_go_to_constants_and_leave_three_for_each_arm():
    study = search_study(max_runs=30)
    (winner,), rows = run_search(SearchRunner(noisy(constants_are_best)), study)
    assert winner.config.hyperparams["lr"] == pytest.approx(0.01, rel=0.7)
    assert spent(rows, "constant") == spent(rows) == search_runs(study) == 24
    assert describe_search(study) == (
        "The search spends up to 24 runs on constants, which is too few to try schedules as well."
        " That leaves 6 to judge what it finds against your settings."
    )


def test_schedules_get_a_trial_and_more_only_while_they_are_ahead():
    study = search_study(max_runs=100)
    _, rows = run_search(SearchRunner(noisy(constants_are_best)), study)
    assert (spent(rows), spent(rows, "schedule")) == (90, 12)
    (_, schedule), rows = run_search(SearchRunner(noisy(a_decay_is_best)), study)
    assert spent(rows, "schedule") > 40
    course = schedule.config.schedules()["lr"]
    assert a_decay_is_best(math.log10(course.at(0)), math.log10(course.at(1))) > -0.3


def test_more_runs_begin_with_the_runs_that_were_paid_for():
    small, large = (SearchRunner(noisy(a_decay_is_best)) for _ in range(2))
    run_search(small, search_study(max_runs=30))
    run_search(large, search_study(max_runs=70))
    assert small.tried == large.tried[:24]


def test_tasks_share_max_runs_and_too_few_are_refused():
    tasks = {"a": {}, "b": {"hyperparams": {"lr": 0.1}}}
    runner = SearchRunner(noisy(constants_are_best))
    winners, rows = run_search(runner, search_study(max_runs=20, tasks=tasks))
    assert [arm.task for arm in winners] == ["a", "b"]
    assert spent(rows) == 20 - 2 * 4
    (problem,) = search_problems(search_study(max_runs=15, tasks=tasks), runner.trainer)
    assert "max_runs = 15 is too few for a search: it needs 8 runs for candidates, and 8" in problem


@pytest.mark.parametrize(("own", "first"), [(0.003, 0.003), (0.0, 1e-4), (7.0, 1.0)])
def test_it_starts_as_near_to_the_users_settings_as_its_ranges_allow(own, first):
    runner = SearchRunner(noisy(constants_are_best))
    run_search(runner, search_study(own={"lr": own}, max_runs=8))
    assert runner.tried[0].config.hyperparams["lr"] == first


def test_it_learns_from_runs_that_exist_if_it_could_have_made_them():
    """Only a narrow peak learns anything, and last week's runs lie on its side."""

    def train(run):
        x, y = run.hyperparams["x"], run.hyperparams["y"]
        return max(0.0, 1 - 5 * math.hypot(x - 0.93, y - 0.07))

    ranges = {"x": [0, 1], "y": [0, 1]}
    study = search_study(ranges, {"x": 0.2, "y": 0.8, "steps": 1}, max_runs=16, seeds=3)

    def tried_after(*changes):
        runner, (own,) = SearchRunner(train), study.arms
        configs = [own.config.with_settings({"hyperparams": each}) for each in changes]
        known = runner.train([own, *(replace(own, config=config) for config in configs)])
        assert spent(run_search(runner, study, known)[1]) == 12
        assert own.config not in [arm.config for arm in runner.tried]
        return [arm.config.hyperparams for arm in runner.tried]

    alone = tried_after()
    assert tried_after({"x": 1.0, "y": 0.0, "steps": 2}, {"x": 1.05, "y": 0.0}) == alone
    guided = tried_after({"x": 1.0, "y": 0.0})
    assert guided != alone
    assert math.hypot(guided[8]["x"] - 1, guided[8]["y"]) < 0.3


def test_a_candidate_is_not_said_to_be_worth_its_own_lucky_score():
    """Every setting is worth 0."""
    estimates, luckiest = [], []
    for seed in range(5):
        generator = np.random.default_rng(seed)
        runner = SearchRunner(lambda run, generator=generator: generator.normal())
        _, rows = run_search(runner, search_study(max_runs=30))
        (chosen,) = (row for row in rows if row["chosen"])
        assert runner.notes[-1] == f"best_constant is estimated at {chosen['score']:.3g}"
        estimates.append(max(row["score"] for row in rows))
        luckiest.append(max(row["observed"] for row in rows))
    assert np.mean(estimates) < 0.4 * np.mean(luckiest)


def test_while_no_run_learns_it_keeps_covering_the_ranges():
    runner = SearchRunner(lambda run: -200)
    run_search(runner, search_study({"x": [0, 1]}, {"x": 0.5}, max_runs=30))
    tried = sorted(arm.config.hyperparams["x"] for arm in runner.tried)
    assert np.histogram(tried, bins=4, range=(0, 1))[0].min() >= 5  # of 24


def test_only_the_schedules_that_the_trainer_reads_are_searched():
    def train(run):
        return -abs(run.at(1)["lr"] - 0.01) - abs(run.hyperparams["size"] - 0.5)

    study = search_study(RATE | {"size": [0, 1]}, {"lr": 0.5, "size": 0.1}, {"budget": 8})
    (_, schedule), rows = run_search(SearchRunner(train), study)
    assert list(schedule.config.scheduled()) == ["lr"]
    assert sum(bool(row["failure"]) for row in rows) == 1


def test_schedules_can_be_turned_off():
    study = search_study(search={"budget": 8, "schedules": False})
    winners, rows = run_search(SearchRunner(noisy(a_decay_is_best)), study)
    assert [arm.name for arm in winners] == ["best_constant"]
    assert spent(rows) == search_runs(study) == 8


class HourlyRunner(SearchRunner):
    """Each run takes an hour on a clock of its own, unless it has been made before."""

    def __init__(self, hours, runs_at_once, stored=()):
        super().__init__(noisy(constants_are_best))
        self.seconds_left, self.runs_at_once, self.stored = 3600 * hours, runs_at_once, stored

    def expected_seconds(self, arm):
        return 3600

    def try_out(self, arms, phases):
        new = sum(arm not in self.stored for arm in arms)
        self.seconds_left -= 3600 * math.ceil(new / self.runs_at_once)
        return super().try_out(arms, phases)


@pytest.mark.parametrize(("workers", "at_least", "hours_to_judge"), [(1, 7, 4), (4, 36, 2)])
def test_max_hours_leaves_time_to_judge(workers, at_least, hours_to_judge):
    study = search_study(search={"schedules": False}, max_hours=12)
    runner = HourlyRunner(12, workers)
    winners, rows = run_search(runner, study)
    assert winners
    assert spent(rows) >= at_least
    assert runner.seconds_left >= 3600 * hours_to_judge
    again = HourlyRunner(12, workers, runner.tried)
    run_search(again, study)
    assert again.tried[: len(runner.tried)] == runner.tried


@pytest.mark.parametrize("runs", [0, 10, 45])
def test_a_search_that_is_stopped_returns_its_best_so_far(runs):
    class Stopping(SearchRunner):
        def try_out(self, arms, phases):
            made = super().try_out(arms[: runs - len(self.tried)], phases)
            return made + [ArmResult(replace(arm, seeds=()), ()) for arm in arms[len(made) :]]

    winners, rows = run_search(Stopping(noisy(constants_are_best)), search_study())
    assert spent(rows) == runs
    assert [arm.name for arm in winners] == ["best_constant"] * bool(runs)
