"""Each diagnosis on a run that really has that fault, and its advice followed to the letter."""

import re

import pytest
from ruamel.yaml import YAML

import ppo_anneal

pytestmark = pytest.mark.usefixtures("in_process")

QUICK = {"seeds": 4, "ppo.total_steps": 20_480, "ppo.rollout_steps": 64, "ppo.epochs": 5}
QUICK |= {"pretrain.episodes": 0, "evaluate.episodes": 8, "compute.workers": 1}
PENDULUM = {"ppo.gamma": 0.9, "ppo.policy_lr": 1e-3, "ppo.total_steps": 40_960}
SCALED = [{"name": "toy_envs:Rescaled", "kwargs": {"scale": 1000, "shift": 5000}}]
# Runs with far too large a rate are chaotic, so which harm they show may depend on the CPU.
FAULTS = {
    "seeds diverged": {"ppo.policy_lr": 1e7, "ppo.value_lr": 1e7},
    "return collapsed": {
        "ppo.policy_lr": 1e-3,
        "schedule.policy_lr_final": 3,
        "schedule.policy_lr_shape": "geometric",
        "ppo.total_steps": 40_960,
    },
    "next to nothing|return collapsed": {
        "ppo.policy_lr": 0.03,
        "ppo.entropy_coef": 0,
        "ppo.clip_range": 1,
    },
    "Nothing was learned": {"ppo.policy_lr": 1e-8},
    "far from unit scale": {"env.wrappers": SCALED, "env.normalize_observations": False},
    "critic is frozen": PENDULUM | {"env.id": "Pendulum-v1", "ppo.value_lr": 0},
    "critic dominates": {"network.shared": True, "ppo.normalize_values": False},
    "nearly always binds": PENDULUM | {"env.id": "Pendulum-v1", "ppo.value_clip": 1e-4},
    "KL stop leaves": {"ppo.target_kl": 1e-7},
    "at their bounds": {
        "env.id": "warehouse:Warehouse-v0",
        "env.scale_actions": False,
        "seeds": 2,
        "ppo.total_steps": 10_240,
    },
    "(Entropy|return) collapsed": {"ppo.policy_lr": 0.3, "ppo.entropy_coef": 0},
}


def trained(settings, **options):
    """Its mean return at the end of training, and its diagnosis."""
    run = ppo_anneal.train(settings.get("env.id", "CartPole-v1"), QUICK | settings, **options)
    returns = run.telemetry.groupby("seed")["train/recent_return"].last()
    return returns.fillna(0).mean(), " ".join(run.warnings.message)


def advice_in(diagnosis):
    pairs = re.findall(r"(?:this arm, set|and) ([\w.]+) to (\S+?)\.?(?= |$)", diagnosis)
    assert pairs
    return {key: YAML(typ="safe").load(value) for key, value in pairs}


@pytest.mark.parametrize("sign", FAULTS)
def test_following_the_advice_mends_the_run(sign):
    before, diagnosis = trained(FAULTS[sign])
    assert re.search(sign, diagnosis)
    after, second_diagnosis = trained(FAULTS[sign] | advice_in(diagnosis))
    assert after > before + 0.25 * abs(before)
    assert not second_diagnosis


def test_a_run_that_is_too_short_is_told_how_long_to_train():
    short = {"env.id": "Acrobot-v1", "ppo.total_steps": 8192}
    before, diagnosis = trained(short)
    assert advice_in(diagnosis) == {"ppo.total_steps": 250_000}
    assert trained(short | advice_in(diagnosis))[0] > before + 100


def test_a_fine_tune_that_ruins_its_checkpoint_is_named_and_mended():
    trained({"seeds": 1, "ppo.total_steps": 61_440}, out="good")
    start = {"pretrain.method": "checkpoint", "pretrain.checkpoint": "good/models/ppo/seed_0.pt"}
    ruinous = start | {"ppo.policy_lr": 0.3}
    before, diagnosis = trained(ruinous)
    assert "PPO made the policy that it started from worse: its return fell from 500" in diagnosis
    after, second_diagnosis = trained(ruinous | advice_in(diagnosis))
    assert before < 250 < 450 < after
    assert not second_diagnosis


@pytest.mark.parametrize("rate", [0, 1e-9])
def test_a_warm_start_that_ppo_leaves_alone_is_not_said_to_be_ruined(rate):
    """The run is shorter than eight episodes, and each step of Pendulum costs something."""
    short = {"env.id": "Pendulum-v1", "seeds": 2, "ppo.total_steps": 512}
    trained(short, out="start")
    start = {"pretrain.method": "checkpoint", "pretrain.checkpoint": "start/models/ppo"}
    assert "worse" not in trained(short | start | {"ppo.policy_lr": rate})[1]


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
def test_a_healthy_run_at_the_defaults_gets_no_diagnosis(env):
    assert ppo_anneal.train(env, {"seeds": 3}).warnings.empty
