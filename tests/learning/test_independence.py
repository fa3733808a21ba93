"""A run's results depend neither on what ran before it nor on being interrupted."""

import numpy as np
import pytest
from training import BACKENDS, SLOTS, advance, checkpoint_of, config_of, start, toy, train, weights

from ppo_anneal import RunError
from ppo_anneal.ppo.checkpoint import decode

NORMALISED = {"env.normalize_observations": True, "env.normalize_rewards": True}
SETUPS = {
    "default network": {
        "network.hidden": [64, 64],
        "env.num_envs": 8,
        "ppo.rollout_steps": 32,
        "ppo.minibatch_size": 64,
        "ppo.total_steps": 1024,
    },
    "large minibatches": {
        "network.hidden": [64, 64],
        "env.num_envs": 16,
        "ppo.rollout_steps": 16,
        "ppo.minibatch_size": 256,
        "ppo.total_steps": 1024,
    },
    "odd sizes": {
        "network.hidden": [37, 5],
        "env.num_envs": 3,
        "ppo.minibatch_size": 47,
        "ppo.total_steps": 192,
    },
    "one copy": {"env.num_envs": 1, "ppo.total_steps": 64, "env.id": "Acrobot-v1"},
    "shared tanh": {"network.shared": True, "network.activation": "tanh"} | NORMALISED,
    "gaussian": {"env.id": "Pendulum-v1", "ppo.action_noise": 0.1} | NORMALISED,
    "lstm": {"network.lstm": 7, "network.lstm_chunk": 3} | NORMALISED,
    "masked lstm": SLOTS | {"network.lstm": 8, "network.shared": True},
    "replayed curriculum": {
        "env.curriculum.masspole": {"start": 0.1, "final": 0.3},
        "ppo.rollout_steps": 4,
        "ppo.total_steps": 32,
    },
    "adaptive rate": {"schedule.policy_lr_target_kl": 1e-4},
    "global random": toy("GlobalRandom"),
    "evaluating": {"ppo.evaluate_every": 50, "env.id": "Pendulum-v1"},
    "box2d": {"env.id": "LunarLander-v3", "ppo.rollout_steps": 48, "ppo.total_steps": 384},
}


def interrupted(config, stop, **options):
    """The rows and checkpoint of a run that was rebuilt from a snapshot, and its notes."""
    trainer = start(config, **options)
    early = advance(trainer, stop)
    resumed = start(config, saved=trainer.blobs(), **options)
    return (early + advance(resumed), checkpoint_of(resumed)), resumed.notes


@pytest.mark.parametrize("name", SETUPS)
def test_resuming_at_any_update_changes_no_bit(name):
    config = config_of(SETUPS[name], {"schedule.value_clip_final": 0.2})
    rows, whole = train(config, 2, tried=True)
    trainer = start(config, 2, tried=True)
    for stop in (1, 2, 3):
        assert advance(trainer, 1) == [rows[stop - 1]]
        resumed = start(config, 2, saved=trainer.blobs(), tried=True)
        assert (advance(resumed), checkpoint_of(resumed), resumed.notes) == (rows[stop:], whole, [])


@pytest.mark.parametrize("name", ["gaussian", "masked lstm"])
def test_the_torch_backend_resumes_exactly_too(name):
    config = config_of(SETUPS[name])
    assert interrupted(config, 2, backend="torch") == (train(config, backend="torch"), [])


def test_pretraining_resumes_and_ends_for_each_run_on_its_own():
    config = config_of({"pretrain.episodes": 8})
    whole = [train(config, seed, phase="pretrain") for seed in range(6)]
    assert len({len(rows) for rows, _ in whole}) > 1
    assert [interrupted(config, 1, seed=seed, phase="pretrain")[0] for seed in range(6)] == whole


@pytest.mark.parametrize("steps", [15, 16], ids=["between episodes", "within one"])
def test_state_that_outlives_an_episode_is_noticed(steps):
    wrapped = {"env.wrappers": ["gymnasium.wrappers:NormalizeReward"], "ppo.rollout_steps": steps}
    assert "fresh episodes" in interrupted(config_of(toy("Counter"), wrapped), 1)[1][0]


def test_an_environment_that_cannot_be_restored_starts_afresh_and_says_so():
    (rows, _), notes = interrupted(config_of(toy("Unrepeatable", lengths=[10])), 1)
    assert "fresh episodes" in notes[0]
    assert {row["train/episode_return"] for row in rows} == {10}


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    "setup", [{}, toy("Spaces", action="matrix_box"), SLOTS], ids=["cartpole", "box", "masked"]
)
@pytest.mark.parametrize(
    "wild", [{"ppo.policy_lr": 1e30}, {"ppo.value_lr": 1e30}, {"ppo.policy_lr": 1e4}], ids=str
)
def test_a_run_that_blows_up_is_stopped_with_its_last_good_weights(setup, wild, backend):
    rows, checkpoint = train(config_of(setup, wild), backend=backend)
    assert rows[-1]["diverged"]
    expected = {"update": len(rows) - 1, "cause": rows[-1]["diverged"]}
    assert decode(checkpoint, "")["diverged"] == expected
    assert np.abs(weights(checkpoint)).max() <= 1e6


def test_divergence_in_pretraining_carries_into_training():
    _, checkpoint = train(config_of({"ppo.value_lr": 1e30}), phase="pretrain")
    (row,) = advance(start(config_of(), parent=checkpoint))
    assert row["diverged"].startswith("in pretraining")


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("reward", "its reward is nan"),
        ("observation", r"its observation\[0\] is inf"),
        ("exit", "raised SystemExit"),
        ("exception", "ZeroDivisionError: the gearbox jammed"),
    ],
)
def test_a_faulty_environment_is_named_before_any_update(fault, message):
    trainer = start(config_of(toy("Counter", fault=fault)), 5)
    before = trainer.agent.weights.copy()
    with pytest.raises(
        RunError, match=rf"Counter-v0 failed at step 14 of train \(seed 5, copy 0\).*{message}"
    ):
        advance(trainer)
    assert np.array_equal(trainer.agent.weights, before)
