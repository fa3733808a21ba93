import re

import numpy as np
import pytest
from results import UPDATES, arm, study

NOISE = np.random.default_rng(0).normal(size=(10, 1))
JITTER = np.random.default_rng(0).normal(size=(10, UPDATES))
SEED, RISING = np.arange(10)[:, None], 10.0 * np.arange(UPDATES)
SHARED, FALLING = {"network.shared": True}, np.geomspace(0.7, 0.001, UPDATES)
KL, VALUE_COEF = {"ppo.target_kl": 0.01}, {"schedule.value_coef_final": 0.1}
FLAT = {"train/episode_return": -200 + JITTER}
UP_AND_DOWN = np.array([20, 260, 500, 500, 500, 500, 500, 500, 260, 20.0]) + JITTER
DIAGNOSES = {
    "dominates.*network.shared to false": (
        {"settings": SHARED, "columns": {"train/value_grad_share": 0.99}},
        {"settings": SHARED, "columns": {"train/value_grad_share": 0.5}},
    ),
    "Nothing was learned.*Entropy collapsed.*ppo.entropy_coef": (
        {"columns": FLAT | {"train/entropy": FALLING}},
        {"columns": {"train/entropy": FALLING}},
    ),
    "Entropy collapsed.*to -3": (
        {"columns": FLAT | {"train/entropy": np.linspace(1.4, -3, UPDATES)}, "continuous": 1},
        {"columns": {"train/entropy": np.linspace(1.4, -3, UPDATES)}, "continuous": 1},
    ),
    "KL stop leaves the policy only 6%.*ppo.target_kl": (
        {"settings": KL, "columns": {"train/kl_stopped": 1, "train/policy_steps": 0.5}},
        {"settings": KL, "columns": {"train/kl_stopped": 1, "train/policy_steps": 4}},
    ),
    "collapsed in 10 of 10 seeds, from a peak of 501 to 20.*ppo.policy_lr": (
        {"columns": {"train/episode_return": UP_AND_DOWN}, "evaluation": 20},
        {"columns": {"train/episode_return": UP_AND_DOWN}, "evaluation": 480},
    ),
    "started from worse.*from 500 to 100": (
        {"columns": {"evaluate/start_return": 500}},
        {"columns": {"evaluate/start_return": 110}},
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
        {"columns": {"train/episode_return": 500}, "threshold": 475},
        {"columns": {"train/episode_return": 500 + 20 * NOISE}, "threshold": 475},
    ),
    "Nothing was learned.*ppo.total_steps": (
        {"columns": {"train/episode_return": -33_800 + 99 * JITTER}},
        {"columns": {"train/episode_return": np.linspace(-33_800, -30_000, UPDATES) + 99 * JITTER}},
    ),
    "1 of 10 seeds learned next to nothing.*seed 3.*ppo.total_steps": (
        {"columns": {"train/episode_return": np.where(SEED == 3, 0, RISING) + JITTER}},
        {"columns": {"train/episode_return": np.where(SEED == 3, RISING / 2, RISING) + JITTER}},
    ),
    "nearly always binds.*99%.*ppo.value_clip": (
        {"columns": {"train/value_clip_fraction": 0.99}},
        {"columns": {"train/value_clip_fraction": 0.5}},
    ),
    "at their bounds.*ppo.entropy_coef": (
        {"columns": FLAT | {"train/action_bound_fraction": 0.9}},
        {"columns": {"train/action_bound_fraction": 0.9}},
    ),
    "far from unit scale.*env.normalize_observations": (
        {"columns": {"train/observation_scale": 300}},
        {"columns": {"train/observation_scale": 3}},
    ),
    "frozen, because ppo.value_coef is 0": (
        {"columns": {"schedule/value_coef": 0, "train/explained_variance": 0}},
        {"columns": {"schedule/value_coef": 0.5}},
    ),
    "env.kwargs: each arm is scored on its own version": ({"settings": {"env.kwargs.g": 1}}, {}),
    "env.curriculum: training scores come from": (
        {"settings": {"env.curriculum.g": {"start": 1, "final": 2}}},
        {},
    ),
    "ppo.total_steps: the score compares runs of different lengths": (
        {"settings": {"ppo.total_steps": 319}},
        {},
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


def test_a_setting_that_did_no_harm_gets_no_word():
    idle = {"train/value_clip_fraction": 0, "train/kl_stopped": 0, "train/explained_variance": 0}
    assert not messages(study(arm(settings=KL, columns=idle)))


def test_an_arm_with_every_symptom_gets_one_piece_of_advice():
    symptoms = FLAT | {"train/entropy": FALLING, "train/action_bound_fraction": 0.9}
    (message,) = messages(study(arm(columns=symptoms | {"train/value_clip_fraction": 0.99})))
    assert message.count("To improve this arm, set ") == 1


def messages(result):
    return [message for _, message in result.warnings]


@pytest.mark.parametrize("lucky", [SEED == 3, SEED >= 0])
def test_lucky_episodes_in_the_first_rollout_do_not_hide_what_was_learned(lucky):
    update = np.arange(UPDATES)
    returns = np.where(update < 2, -200.0, -100.0) + 12 * update + JITTER
    returns = np.where(lucky & (update == 0), 9.0, returns)
    assert not messages(study(arm(columns={"train/episode_return": returns})))


def test_a_score_at_its_ceiling_names_one_that_is_not():
    found = messages(study(arm(), arm("b", 1), metric="evaluation_return"))
    assert ["ablation.metric to return_auc" in message for message in found] == [True, True]


def test_a_stuck_score_is_never_sent_to_another_that_is_stuck():
    flat = {"train/episode_return": np.minimum(RISING, 10)}
    arms = arm(columns=flat), arm("b", columns=flat | {"train/entropy": 0.5})
    stuck = [message for message in messages(study(*arms)) if "stuck" in message]
    assert {message.rpartition(": ")[2] for message in stuck} == {"change ppo.total_steps."}


@pytest.mark.parametrize("base", [{}, {"ppo.policy_lr": 0.01}])
def test_a_schedule_is_not_blamed_for_what_the_studys_base_changed(base):
    configured = arm("configured", -5, {"schedule.value_clip_final": 0.2})
    (answer,) = study(arm(settings=base), configured).answers
    assert ("tighten the value clip and change ppo.policy_lr" in answer) == bool(base)


def test_a_margin_that_is_large_beside_what_was_learned_earns_a_warning():
    (message,) = messages(study(arm(), arm("b", 1), margin=20))
    assert "margin of 20 is large beside what the baseline learned (45 in return_auc)" in message
    assert not messages(study(arm(), arm("b", 1), margin=5))
