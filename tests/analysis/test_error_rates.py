"""Each kind of false claim is held to α per study, with stopping, at its least favourable truth."""

import numpy as np
import pytest
from simulation import NOISES, share_of_studies

from ppo_anneal.analysis.score_table import ScoreTable
from ppo_anneal.analysis.verdicts import compare_controls

TRIALS = 1000
pytestmark = pytest.mark.parametrize("noise", NOISES.values(), ids=NOISES)
CONTROLS = {"a": ["a@first", "a@mean"], "b": ["b@first", "b@mean"]}


def test_false_better_or_worse(noise):
    def claim(comparisons, _):
        return {"better", "worse"} & {*comparisons.values()}

    assert 0.01 < share_of_studies(claim, dict.fromkeys("0abc", 0), noise, TRIALS) <= 0.05
    assert share_of_studies(claim, {"0": 0, "a": 2.5}, noise, 100) > 0.9


def test_false_equivalent(noise):
    def claim(comparisons, _):
        return "equivalent" in comparisons.values()

    at_the_margin = {"0": 0, "a": 1.5, "b": -1.5}
    assert 0 < share_of_studies(claim, at_the_margin, noise, TRIALS, margin=1.5) <= 0.05
    assert share_of_studies(claim, {"0": 0, "a": 0}, noise, 100, margin=2) > 0.8


def test_false_schedule_better(noise):
    """Each schedule ties with its best constant, and is far ahead of all else."""

    def claim(_, controls):
        return "schedule_better" in controls.values()

    means = {"0": 0, "a": 9, "b": 9, "a@first": 0, "b@first": 0, "a@mean": 9, "b@mean": 9}
    assert 0 < share_of_studies(claim, means, noise, TRIALS, CONTROLS) <= 0.05
    assert share_of_studies(claim, means | {"a": 12}, noise, 100, CONTROLS) > 0.9


def test_false_constant_better_or_equivalent(noise):
    constants = {"a": ["first", "mean", "last"]}
    for wrong, lead in (("constant_better", 0), ("equivalent", 1.5)):
        means = dict.fromkeys(["0", *constants["a"]], 0) | {"a": lead}

        def claim(_, controls, wrong=wrong):
            return controls["a"] == wrong

        assert share_of_studies(claim, means, noise, TRIALS // 2, constants, margin=1.5) <= 0.05


@pytest.mark.parametrize(
    ("wrong", "others_lead"), [("constant_better", 0), ("schedule_better", -3), ("equivalent", 0)]
)
def test_false_claims_against_each_tasks_best_constant(noise, wrong, others_lead):
    """On each task another constant is best. It ties, or for `equivalent` is a margin behind."""
    generator, tasks, names, false = np.random.default_rng(0), "xyz", ["first", "mean", "last"], 0
    for _ in range(300):
        means = {(task, "0"): 0 for task in tasks} | {
            (t, "a"): 1.5 * (wrong == "equivalent") for t in tasks
        }
        for task, best in zip(tasks, names, strict=True):
            means |= {(task, name): others_lead * (name != best) for name in names}
        table = ScoreTable(
            {key: mean + noise(generator, 12) for key, mean in means.items()},
            ["0", "a"],
            margins=dict.fromkeys(tasks, 1.5),
            constants={(task, "a"): names for task in tasks},
        )
        false += (
            compare_controls(table.with_overall(dict.fromkeys(tasks, 1)))[None, "a"].verdict
            == wrong
        )
    assert false <= 0.05 * 300
