"""What the report says of a search, and of a study's lengths."""

import math
import re

import numpy as np
import pytest
from searches import carry_out_search
from simulation import carry_out, study_of

from ppo_anneal.analysis.importance import importances
from ppo_anneal.outcome.contest import Circumstances
from ppo_anneal.outcome.decide import decide
from ppo_anneal.report import pages, terminal
from ppo_anneal.report.report import Report


def report_on(result):
    return Report([result], 0.05, result.study.tuned_on[0].config if result.candidates else None)


def test_noise_is_seldom_credited_to_a_setting_and_an_effect_is():
    generator, credited, found = np.random.default_rng(0), 0, 0
    for _ in range(12):
        values = {name: generator.random(64) for name in "abcdef"}
        noise = generator.normal(size=64)
        credited += any(each.is_clear for each in importances(values, noise).values())
        peak = importances(values, noise - 30 * (values["c"] - 0.5) ** 2)
        found += [name for name, each in peak.items() if each.is_clear] == ["c"]
    assert credited <= 1
    assert found >= 11


@pytest.fixture(scope="module")
def searched():
    generator = np.random.default_rng(0)

    def train(run):
        return -10 * (math.log10(run.hyperparams["lr"]) + 2) ** 2 + generator.normal()

    own = {"lr": 5.0, "epochs": 4, "kind": "a"}
    ranges = {"lr": {"range": [1e-4, 1], "schedule": False}, "epochs": [2, 20]}
    return carry_out_search(train, own, ranges | {"kind": {"choices": ["a", "<b>"]}}, 64)[0]


def test_it_shows_what_mattered_and_where_the_users_own_settings_lie(searched):
    assert "What mattered in the search: lr. The others had no clear effect." in terminal.answer(
        report_on(searched)
    )
    assert re.search(r"\| lr \| large \| 5, not searched \|", pages.markdown(report_on(searched)))
    page = pages.html(report_on(searched))
    assert page.count('<path class="reference"') == 3
    assert ">&lt;b&gt;</text>" in page


def test_a_dot_grows_with_its_seeds(searched):
    dots = re.findall(
        r'r="([\d.]+)"[^>]*><title>estimated at \S+ with (\d+) run', pages.html(report_on(searched))
    )
    radii = {int(seeds): float(radius) for radius, seeds in dots}
    assert radii[max(radii)] >= 2 * radii[1]


def test_it_says_what_the_pick_costs_in_time(searched):
    timed = Circumstances(searched.candidates, {"s/constant": 2.0, "s/best_constant": 5.1})
    answer = decide(searched.study, [*searched.results.values()], searched.diagnostics, timed).why
    assert "It takes about 2.5× as long to train as your settings." in answer


def at_lengths(score, **options):
    def train(run):
        values = run.hyperparams
        return score(values["rate"], values["steps"]) + np.random.default_rng(run.seed).normal()

    arms = {"slow": {}, "fast": {"hyperparams": {"rate": 2}}}
    study = study_of(arms, {"rate": 1, "steps": 100, "task": 0}, lengths=[1, 4], **options)
    report = report_on(carry_out(study, train)[0])
    return report.summary()["recommendations"][0], terminal.answer(report), pages.html(report)


def test_the_pick_is_for_the_longest_run_however_much_the_shorter_favours_another():
    row, answer, page = at_lengths(lambda rate, steps: 500 * rate if steps == 100 else -20 * rate)
    assert (row["arm"], row["tasks"]["x1"]["arm"]) == ("slow", "fast")
    assert "\nShip slow." in answer
    for text in (answer, page):
        assert "The answer changed with the length: the pick at 1× is fast" in text


def test_it_says_when_the_answer_holds():
    answer = at_lengths(lambda rate, steps: rate * steps)[1]
    assert "The answer did not change with the length: it is the same at 1× and 4×." in answer


def test_with_tasks_the_pick_is_over_the_longest_of_each():
    tasks = {"a": {}, "b": {"hyperparams": {"task": 1}}}
    row, answer, _ = at_lengths(
        lambda rate, steps: (500 if steps == 100 else -20) * rate, tasks=tasks
    )
    assert (row["arm"], row["settings_for"], row["settled"]) == ("slow", "a-x4", True)
    assert "On b, the answer changed with the length" in answer
