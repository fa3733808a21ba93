"""Controls and added seeds, on real runs."""

import json
from pathlib import Path

import numpy as np
import pytest
from projects import TINY, outputs, write_params
from training import config_of

import ppo_anneal
from ppo_anneal.config.project import Arm
from ppo_anneal.study.controls import controls_of

ENV, LEARNS = "toy_envs:Spaces-v0", TINY | {"ppo.total_steps": 384, "ppo.policy_lr": 0.02}
SHORT = {"name": "gymnasium.wrappers:TimeLimit", "kwargs": {"max_episode_steps": 20}}
SURE = {"seeds": 42, "pretrain.episodes": 0, "ablation.metric": "return_auc"}
FIVE_UPDATES = {"ppo.total_steps": 160, "ppo.policy_lr": 1.0, "ppo.entropy_coef": 0.4}


@pytest.mark.parametrize(
    ("schedule", "levels"),
    [
        ({}, []),
        ({"policy_lr_final": 1.0}, []),
        ({"policy_lr_final": 0.2}, [(1, 0.4), (0.6, 0.4), (0.2, 0.4)]),
        ({"policy_lr_final": 0}, [(1, 0.4), (0.5, 0.4)]),
        ({"entropy_coef_final": 0}, [(1, 0.4), (1, 0.2), (1, 0)]),
        ({"policy_lr_final": 0.2, "entropy_coef_final": 0.2}, [(1, 0.4), (0.6, 0.3), (0.2, 0.2)]),
        ({"policy_lr_warmup": 0.5}, [(1, 0.4), (0.73, 0.4)]),
    ],
    ids=str,
)
def test_all_schedules_are_held_together_at_each_level_that_can_learn(schedule, levels):
    ramp = {"env.curriculum.length": {"start": 1, "final": 2}}
    config = config_of(FIVE_UPDATES, ramp, {"schedule": schedule})
    found = [each.config for each in controls_of(Arm("s", "a", config, (0,)), None)]
    assert [(each.ppo.policy_lr, each.ppo.entropy_coef) for each in found] == levels
    assert all(not each.scheduled() and each.env == config.env for each in found)


def test_a_rising_rate_beats_a_low_one_and_loses_to_a_constant(in_process):
    arms = {"low": {"ppo.policy_lr": 1e-4}}
    arms["rising"] = arms["low"] | {"schedule.policy_lr_final": 0.02}
    result = ppo_anneal.compare(ENV, arms, LEARNS | SURE, controls=True)
    assert result.verdicts.verdict.tolist() == ["better"]
    (control,), (advice,) = result.controls.itertuples(), result.recommendations.itertuples()
    assert (control.verdict, control.constant) == ("constant_better", {"ppo.policy_lr": 0.02})
    assert advice.arm == "rising@last"
    assert "The pick has policy_lr held at 0.02." in result.answer


def test_an_adaptive_rates_controls_are_medians_over_the_seeds(in_process):
    arms = {"constant": {}, "adaptive": {"schedule.policy_lr_target_kl": 3e-4}}
    settings = LEARNS | {"seeds": 7, "ppo.policy_lr": 0.001}
    rates = ppo_anneal.compare(ENV, arms, settings, controls=True).telemetry.groupby(
        ["arm", "seed"]
    )["schedule/policy_lr"]
    assert rates.mean()["adaptive"].nunique() > 1
    for level, applied in (("mean", rates.mean()), ("last", rates.last())):
        np.testing.assert_allclose(applied[f"adaptive@{level}"], applied["adaptive"].median())


def test_the_configured_run_gets_controls_and_its_command_trains_the_recommended_arm(cli, here):
    study = {"controls": True, "base": {"ppo": {"gamma": 0.5}}}
    study["arms"] = {"slow": {"ppo": {"policy_lr": 1e-5}}, "fast": {"ppo": {"policy_lr": 0.05}}}
    settings = LEARNS | {"env.id": ENV, "seeds": 8, "schedule.policy_lr_final": 0.01}
    write_params(here, settings, {"s": study})
    cli("compare --out a")
    summary = json.loads(Path("a/data/report/summary.json").read_text())
    assert [(row["study"], row["arm"]) for row in summary["controls"]] == [("s", "configured")]
    (advice,) = summary["recommendations"]
    assert advice["arm"] == "fast"
    cli(advice["command"].removeprefix("ppo-anneal") + " --out b")
    assert outputs("b/models", ["ppo"]) == outputs("a/models/ablation/s/fast", ["ppo"])


def test_seeds_are_added_only_to_arms_that_could_change_the_pick(work):
    arms = {"constant": {}, "frozen": {"ppo.policy_lr": 0}, "close": {"ppo.action_noise": 0.05}}
    settings = LEARNS | {"seeds": 5, "pretrain.episodes": 0, "ablation.metric": "final_return"}

    def seeds(max_seeds):
        result = ppo_anneal.compare(ENV, arms, settings, max_seeds=max_seeds, margin=0.001)
        assert not result.recommendations.settled.item()
        return result.scores.arm.value_counts().to_dict()

    assert seeds(12) == {"constant": 12, "close": 12, "frozen": 5}
    assert work()["train"] == (12 + 12 + 5) * 384
    assert seeds(14) == {"constant": 14, "close": 14, "frozen": 5}
    assert work()["train"] == 4 * 384


def test_your_settings_get_no_seeds_that_could_not_change_the_pick(cli, here):
    study = {"max_seeds": 10, "arms": {"constant": {}}}
    settings = {"env.id": ENV, "seeds": 5, "schedule.policy_lr_points": [[0, 0]]}
    settings["ablation.metric"] = "final_return"
    write_params(here, LEARNS | settings, {"s": study})
    cli("compare --out a")
    (row,) = json.loads(Path("a/data/report/summary.json").read_text())["comparisons"]
    assert (row["arm"], row["verdict"], row["seeds"]) == ("configured", "worse", 5)
    assert len(outputs("a/models", ["ppo"])) == 5


@pytest.mark.parametrize(
    ("wrapper", "key", "verdict"),
    [
        (
            {"name": "gymnasium.wrappers:ClipReward", "kwargs": {"min_reward": -1}},
            "wrappers",
            "not_comparable",
        ),
        (SHORT, "wrappers", "not_comparable"),
        ("gymnasium.wrappers:NormalizeReward", "wrappers", "not_comparable"),
        ("gymnasium.wrappers:NormalizeReward", "train_wrappers", "inconclusive"),
        ("gymnasium.wrappers:TimeAwareObservation", "wrappers", "inconclusive"),
    ],
)
def test_rescaled_rewards_are_no_gain(wrapper, key, verdict, in_process):
    settings = TINY | {"seeds": 6, "ppo.policy_lr": 0, "ppo.total_steps": 448}
    arms = {"plain": {}, "wrapped": {f"env.{key}": [wrapper]}}
    result = ppo_anneal.compare("Pendulum-v1", arms, settings | {"ablation.metric": "return_auc"})
    assert result.verdicts.verdict.tolist() == [verdict]
    assert result.recommendations.arm.tolist() == ["plain"]
    if key == "train_wrappers":
        assert result.verdicts.difference.tolist() == [0]
