"""A learner's results depend neither on its neighbours nor on being interrupted."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from learners import SLOTS, advance, run_of, start, toy, train, weights

from ppo_anneal import RunError
from ppo_anneal.learning.checkpoint import decode
from ppo_anneal.learning.training import Training, ValuePretraining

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
    "box2d": {"env.id": "LunarLander-v3", "ppo.rollout_steps": 48, "ppo.total_steps": 384},
}
NEIGHBOUR = {
    "ppo.target_kl": 1e-4,
    "ppo.action_noise": 0.2,
    "ppo.gamma": 0.5,
    "ppo.weight_decay.value": 0.1,
    "ppo.value_clip": None,
    "schedule.policy_lr_final": 0,
}


@pytest.mark.parametrize("name", SETUPS)
def test_neighbours_change_no_bit(name):
    run, other = run_of(SETUPS[name]), run_of(SETUPS[name], NEIGHBOUR)
    assert run.population_key() == other.population_key()
    alone = train(run, seed=7)
    for size, place in ((2, 1), (5, 2), (17, 16))[: 1 if name == "box2d" else 3]:
        course = start(
            [run if i == place else other for i in range(size)],
            [7 if i == place else i for i in range(size)],
        )
        assert (advance(course)[place], course.results[place]) == alone


@pytest.mark.parametrize("name", SETUPS)
@settings(max_examples=3)
@given(st.integers(1, 3))
def test_resuming_at_any_update_changes_no_bit(name, stop):
    run = run_of(SETUPS[name], {"schedule.value_clip_final": 0.2})
    course = start(run, [1, 2])
    early = advance(course, stop)[1]
    resumed = start(run, [2], starts=[course.snapshot(1)])
    assert (early + advance(resumed)[0], resumed.results[0]) == train(run, seed=2)
    assert not resumed.notes


def test_pretraining_resumes_and_ends_for_each_learner_on_its_own():
    run = run_of({"pretrain.episodes": 8})
    course = start(run, range(6), ValuePretraining)
    early = advance(course, 1)
    resumed = start(run, range(6), ValuePretraining, [course.snapshot(i) for i in range(6)])
    late = advance(resumed)
    assert len({len(rows) for rows in late}) > 1
    for seed in range(6):
        assert (early[seed] + late[seed], resumed.results[seed]) == train(
            run, seed, kind=ValuePretraining
        )


@pytest.mark.parametrize("steps", [15, 16], ids=["between episodes", "within one"])
def test_state_that_outlives_an_episode_is_noticed(steps):
    wrapped = {"env.wrappers": ["gymnasium.wrappers:NormalizeReward"], "ppo.rollout_steps": steps}
    run = run_of(toy("Counter"), wrapped)
    course = start(run)
    advance(course, 1)
    assert "fresh episodes" in start(run, starts=[course.snapshot(0)]).notes[0]


def test_an_environment_that_cannot_be_restored_starts_afresh_and_says_so():
    run = run_of(toy("Unrepeatable", lengths=[10]))
    course = start(run)
    advance(course, 1)
    resumed = start(run, starts=[course.snapshot(0)])
    assert "fresh episodes" in resumed.notes[0]
    assert {row["train/episode_return"] for row in advance(resumed)[0]} == {10}


@pytest.mark.parametrize(
    "setup", [{}, toy("Spaces", action="matrix_box"), SLOTS], ids=["cartpole", "box", "masked"]
)
@pytest.mark.parametrize(
    "wild", [{"ppo.policy_lr": 1e30}, {"ppo.value_lr": 1e30}, {"ppo.policy_lr": 1e4}], ids=str
)
def test_a_learner_that_blows_up_is_stopped_alone(setup, wild):
    run = run_of(setup)
    course = start([run_of(setup, wild), run], [0, 1])
    broken, healthy = advance(course)
    assert (healthy, course.results[1]) == train(run, seed=1)
    assert decode(course.results[0], "")["diverged"] == {
        "update": len(broken) - 1,
        "cause": broken[-1]["diverged"],
    }
    assert broken[-1]["diverged"]
    assert weights(course.results[0]).abs().max() <= 1e6


def test_divergence_in_pretraining_carries_into_training():
    _, checkpoint = train(run_of({"ppo.value_lr": 1e30}), kind=ValuePretraining)
    (row,) = advance(start(run_of(), kind=Training, starts=[checkpoint]))[0]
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
    course = start(run_of(toy("Counter", fault=fault)), [5])
    before = weights(course.snapshot(0))
    with pytest.raises(
        RunError, match=rf"Counter-v0 failed at step 14 of train \(seed 5, copy 0\).*{message}"
    ):
        advance(course)
    assert weights(course.snapshot(0)).equal(before)
