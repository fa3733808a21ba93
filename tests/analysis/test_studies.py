import json
import re

import numpy as np
import pytest
from results import UPDATES, arm

from ppo_anneal.analysis.scores import SCORES
from ppo_anneal.analysis.studies import analyse
from ppo_anneal.analysis.wording import answer, explain

NOISE = np.random.default_rng(0).normal(size=(10, 1))


def study(*arms, metric="return_auc"):
    return analyse({"s": arms}, metric, 0.05).studies[0]


def test_scores_of_a_known_curve():
    columns = {
        "train/episode_return": [np.nan, 10, 50, np.nan, 20, 60, 60, 70, 90, 80],
        "train/value_loss": [99] * 7 + [1, 1, 4],
        "train/kl_stopped": [1, 1, 1] + [0] * 7,
    }
    scores = study(arm(columns=columns, pretraining_steps=100, threshold=55)).scores["constant"]
    expected = {
        "return_auc": 50,
        "final_return": 80,
        "evaluation_return": 100,
        "steps_to_threshold": 100 + 6 * 32,
    }
    expected |= {
        "max_drawdown": 30,
        "value_loss_spread": 2**0.5,
        "approx_kl_spread": 0,
        "ratio_spread": 0,
    }
    assert {name: own[0] for name, own in scores.items()} == pytest.approx(
        expected | {"kl_stop_rate": 0.3, "diverged": 0}
    )


def test_never_reaching_the_threshold_is_worse_than_reaching_it_last():
    steps = study(arm(threshold=95)).scores["constant"]["steps_to_threshold"]
    assert steps.tolist() == [352] * 5 + [320] * 5


def test_a_smaller_budget_does_not_win_when_nobody_reaches_the_threshold():
    arms = arm(threshold=999, pretraining_steps=64), arm("cheap", -5, threshold=999)
    (own,) = study(*arms, metric="steps_to_threshold").comparisons
    assert (own.difference, own.verdict) == (0, "inconclusive")


def test_n_is_seeds_not_episodes():
    (own,) = study(arm(seeds=3), arm("b", 1, seeds=3), metric="evaluation_return").comparisons
    assert (own.seeds, own.verdict) == (3, "too_few_seeds")


@pytest.mark.parametrize(
    ("metric", "verdict"),
    [("return_auc", "better"), ("steps_to_threshold", "better"), ("max_drawdown", "inconclusive")],
)
def test_any_score_can_decide(metric, verdict):
    assert (
        study(arm(threshold=50), arm("b", 20, threshold=50), metric=metric).comparisons[0].verdict
        == verdict
    )


def test_a_diverged_seed_counts_against_its_arm_in_every_score():
    result = study(arm(threshold=50), arm("b", 500, diverged=[2], threshold=50))
    assert result.comparisons[0].seeds == 10
    assert result.scores["b"]["return_auc"][2] == 0
    for name, score in SCORES.items():
        change = result.scores["b"][name][2] - result.scores["constant"][name]
        assert (change <= 0 if score.higher_is_better else change >= 0).all()


def test_no_episodes_give_no_verdict_and_valid_json():
    never = {"train/episode_return": np.nan}
    report = analyse(
        {"s": [arm(columns=never), arm("b", columns=never | {"train/entropy": 0.5})]},
        "return_auc",
        0.05,
    )
    (own,) = json.loads(json.dumps(report.summary(), allow_nan=False))["comparisons"]
    assert (own["difference"], own["verdict"]) == (None, "inconclusive")


SHARED, FALLING = {"network.shared": True}, np.geomspace(0.7, 0.001, UPDATES)
KL, VALUE_COEF = {"ppo.target_kl": 0.01}, {"schedule.value_coef_final": 0.1}
DIAGNOSES = {
    "dominates.*ppo.value_coef": (
        {"settings": SHARED, "columns": {"train/value_grad_share": 0.99}},
        {"settings": SHARED, "columns": {"train/value_grad_share": 0.5}},
    ),
    "Entropy collapsed.*ppo.entropy_coef": (
        {"columns": {"train/entropy": FALLING}},
        {"columns": {"train/entropy": FALLING}, "threshold": 50},
    ),
    "Entropy collapsed.*to -3": (
        {"columns": {"train/entropy": np.linspace(1.4, -3, UPDATES)}, "continuous": 1},
        {"columns": {"train/entropy": np.linspace(1.4, 0.01, UPDATES)}, "continuous": 1},
    ),
    "explains nothing.*ppo.value_lr": (
        {"columns": {"train/explained_variance": 0.01}},
        {"columns": {"train/explained_variance": [0.8] * 3 + [-1] * 7}},
    ),
    "always.*ppo.target_kl": (
        {"settings": KL, "columns": {"train/kl_stopped": 1}},
        {"settings": KL, "columns": {"train/kl_stopped": [0, 1] * 5}},
    ),
    "never fired.*ppo.target_kl": ({"settings": KL, "columns": {"train/kl_stopped": 0}}, {}),
    "never engaged.*ppo.value_clip": (
        {"columns": {"train/value_clip_fraction": 0}},
        {"columns": {"train/value_clip_fraction": np.nan}},
    ),
    "next to nothing.*network.shared": (
        {"settings": VALUE_COEF},
        {"settings": VALUE_COEF | SHARED},
    ),
    "identical.*ppo.gamma": (
        {"shift": 0, "settings": {"ppo.gamma": 0.5}},
        {"settings": {"ppo.gamma": 0.5}},
    ),
    "ceiling.*ppo.total_steps": (
        {"columns": {"train/episode_return": 500}},
        {"columns": {"train/episode_return": 500 + 20 * NOISE}},
    ),
    "diverged.*ppo.policy_lr": ({"diverged": [1]}, {}),
    "no episode.*ppo.total_steps": ({"columns": {"train/episode_return": np.nan}}, {}),
}


@pytest.mark.parametrize("pattern", DIAGNOSES)
def test_each_diagnosis_fires_when_it_should_and_not_otherwise(pattern):
    ill, well = (
        study(arm(), arm("b", **{"shift": 1} | own)).warnings for own in DIAGNOSES[pattern]
    )
    ((name, message),) = ill
    assert name == "b"
    assert re.search(pattern, message)
    assert well == []


def test_a_score_at_its_ceiling_names_one_that_is_not():
    warnings = study(arm(), arm("b", 1), metric="evaluation_return").warnings
    assert ["ablation.metric to return_auc" in message for _, message in warnings] == [True, True]


def test_a_stuck_score_is_never_sent_to_another_that_is_stuck():
    flat = {"train/episode_return": -200}
    arms = (
        arm(columns=flat, threshold=0),
        arm("b", columns=flat | {"train/entropy": 0.5}, threshold=0),
    )
    result = study(*arms)
    assert {message.rpartition(": ")[2] for _, message in result.warnings} == {
        "change ppo.total_steps."
    }
    sentence = explain(result, result.comparisons[0])
    assert "cannot tell them apart" in sentence
    assert "ruled out" not in sentence


@pytest.mark.parametrize("base", [{}, {"ppo.policy_lr": 0.01}])
def test_a_schedule_is_not_blamed_for_what_the_studys_base_changed(base):
    configured = arm("configured", -5, {"schedule.value_clip_final": 0.2})
    report = analyse({"s": [arm(settings=base), configured]}, "return_auc", 0.05)
    assert ("also differs in ppo.policy_lr" in answer(report)[0]) == bool(base)
    assert ["in ppo.policy_lr" in text for _, text in report.studies[0].warnings] == [True] * len(
        base
    )
