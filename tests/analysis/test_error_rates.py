"""Each kind of false claim is held to α per study, with stopping, at its least favourable truth."""

import pytest
from simulation import NOISES, share_of_studies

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
