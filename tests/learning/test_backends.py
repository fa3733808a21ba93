"""The compiled backend against the torch reference, over whole updates."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from learners import (
    BACKENDS,
    SLOTS,
    advance,
    checkpoint_of,
    config_of,
    iterate,
    start,
    toy,
    train,
    weights,
)

from ppo_anneal.ppo.batch import Hyperparameters, shuffle
from ppo_anneal.ppo.checkpoint import decode
from ppo_anneal.ppo.phases.on_policy import step_together
from ppo_anneal.ppo.torch import ppo
from ppo_anneal.ppo.torch.backend import TorchBackend
from ppo_anneal.ppo.torch.stacked_learners import StackedLearners

# The rates are high and the clips tight, so that every clip engages.
CLIPPING = {
    "ppo.total_steps": 96,
    "ppo.policy_lr": 0.003,
    "ppo.value_lr": 0.003,
    "ppo.clip_range": 0.01,
    "ppo.value_clip": 0.05,
    "ppo.max_grad_norm": 0.3,
}
NORMALISED = {"env.normalize_observations": True, "env.normalize_rewards": True}
OPTIONS = {
    "default": {},
    "default widths": {"network.hidden": [64, 64], "ppo.minibatch_size": 32},
    "strips and a remainder": {"network.hidden": [70, 140]},
    "linear": {"network.hidden": []},
    "tanh": {"network.activation": "tanh", "network.hidden": [8, 8]},
    "elu, another critic": {"network.activation": "elu", "network.value_hidden": [5, 19]},
    "shared": {"network.shared": True, "ppo.value_coef": 2, "ppo.normalize_values": False},
    "gaussian": {"env.id": "Pendulum-v1", "ppo.action_noise": 0.3, "network.log_std_init": -0.5},
    "scaled actions": {"env.id": "Pendulum-v1", "env.scale_actions": True} | NORMALISED,
    "acrobot": {"env.id": "Acrobot-v1"},
    "mountain car": {"env.id": "MountainCar-v0", "env.normalize_observations": True},
    "curriculum": {"env.curriculum.length": {"start": 0.3, "final": 0.9}},
    "time limits": toy("Spaces") | NORMALISED,
    "mixed heads": toy("Spaces", action="nested") | {"ppo.ratio_clip": "per_head"},
    "lstm": toy("Spaces") | {"network.lstm": 8, "network.lstm_chunk": 5},
    "lstm on a classic task": {
        "env.id": "ppo_anneal/HiddenVelocityCartPole-v1",
        "network.lstm": 5,
        "network.lstm_chunk": 4,
    },
    "shared lstm": toy("Spaces")
    | {"network.lstm": 8, "network.shared": True, "network.hidden": [], "network.lstm_chunk": 4},
    "masks": SLOTS | {"ppo.normalize_entropy": True, "ppo.entropy_weights": {"slot": 3}},
    "masks per head": SLOTS | {"ppo.ratio_clip": "per_head", "network.lstm": 4},
    "no causal credit": SLOTS | {"ppo.causal_credit": False, "ppo.action_noise": 0.2},
    "kl stop": {"ppo.target_kl": 2e-5},
    "shared kl stop": {"ppo.target_kl": 1e-6, "network.shared": True},
    "weight decay": {
        "network.shared": True,
        "ppo.weight_decay": {"policy": 1, "shared": 2, "value": 3},
    },
    "schedules": {
        "schedule": {"gamma_final": 0.5, "gae_lambda_final": 0.1, "policy_lr_target_kl": 1e-4}
    },
}


def defined(row):
    return {name: value for name, value in row.items() if value is not None}


def assert_same(ours, theirs):
    """Each is a learner's rows and its checkpoint."""
    assert len(ours[0]) == len(theirs[0])
    for row, reference in zip(ours[0], theirs[0], strict=True):
        assert list(row) == list(reference)
        assert defined(row) == pytest.approx(defined(reference), rel=2e-3, abs=2e-5)
    stored, reference = (decode(each[1], "") for each in (ours, theirs))
    for section in ("weights", "optimizers", "normalizers"):
        for name, array in reference[section].items():
            np.testing.assert_allclose(stored[section][name], array, 1e-3, 2e-5, err_msg=name)


def on_both(config, **options):
    return [train(config, backend=backend, **options) for backend in BACKENDS]


@pytest.mark.parametrize("option", OPTIONS)
def test_every_option_gives_the_references_updates(option):
    ours, theirs = on_both(config_of(CLIPPING, OPTIONS[option]))
    assert_same(ours, theirs)
    for clip in ("clip_fraction", "value_clip_fraction"):
        assert any(row[f"train/{clip}"] for row in ours[0])
    assert any(row["train/value_grad_norm"] > 0.3 for row in ours[0])
    assert ("kl stop" in option) == any(row["train/kl_stopped"] for row in ours[0])


@pytest.mark.parametrize("option", ["default", "shared", "lstm", "shared lstm", "gaussian"])
def test_value_pretraining_gives_the_references_updates(option):
    config = config_of(CLIPPING, OPTIONS[option], {"pretrain.max_steps": 96})
    assert_same(*on_both(config, phase="pretrain"))


WIDTHS = st.lists(st.integers(1, 35), max_size=3)


@settings(max_examples=40)
@given(
    network=st.fixed_dictionaries(
        {
            "hidden": WIDTHS,
            "shared": st.booleans(),
            "activation": st.sampled_from(["relu", "tanh", "elu"]),
            "lstm": st.none() | st.integers(1, 19),
            "lstm_chunk": st.integers(1, 9),
        }
    ),
    features=st.integers(1, 35),
    choices=st.lists(st.integers(1, 19), max_size=2),
    dimensions=st.integers(1, 9),
    num_envs=st.integers(1, 19),
    rollout_steps=st.integers(2, 9),
    minibatch_size=st.integers(7, 150),
)
def test_shapes_that_fit_no_vector_width(
    network, features, choices, dimensions, num_envs, rollout_steps, minibatch_size
):
    config = config_of(
        CLIPPING,
        toy("Sized", features=features, choices=choices, dimensions=dimensions),
        {"network": network, "env.num_envs": num_envs, "ppo.minibatch_size": minibatch_size},
        {"ppo.rollout_steps": rollout_steps, "ppo.total_steps": 2 * num_envs * rollout_steps},
        {"ppo.policy_lr": 3e-4, "ppo.value_lr": 3e-4, "ppo.epochs": 1},
    )
    assert_same(*on_both(config))


@pytest.mark.parametrize("option", ["default", "shared kl stop", "masks per head", "gaussian"])
def test_learners_batched_as_on_a_gpu_get_their_own_updates(option):
    configs = [
        config_of(CLIPPING, OPTIONS[option]),
        config_of(CLIPPING, OPTIONS[option], {"ppo.target_kl": 1e-6, "ppo.gamma": 0.5}),
    ]
    assert len({config.batching_key() for config in configs}) == 1
    trainers = [start(config, seed, backend="torch") for seed, config in enumerate(configs)]
    updates = [step_together(trainers) for _ in range(3)]
    for seed, (config, trainer) in enumerate(zip(configs, trainers, strict=True)):
        rows = [update[seed][0] for update in updates]
        assert_same((rows, checkpoint_of(trainer)), train(config, seed, backend="torch"))


def first_batch(trainer):
    hp = trainer.begin_update()
    return iterate(trainer).batch, shuffle(trainer.collector, 0), hp


@pytest.mark.parametrize("option", ["masks", "shared lstm"])
def test_a_batched_update_never_reads_from_the_device(option):
    """Meta tensors hold no data, so any `.item()`, branch or copy to the host would raise."""
    trainer = start(config_of(OPTIONS[option], {"ppo.target_kl": 0.01}), backend="torch")
    batch, order, hp = first_batch(trainer)
    backends = [TorchBackend(trainer.agent, "meta")] * 2
    telemetry = ppo.update(StackedLearners(backends, [batch] * 2, [order] * 2, [hp] * 2), False)
    with pytest.raises(NotImplementedError, match="meta"):
        telemetry.read()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_checkpoints_move_between_devices():
    config = config_of()
    trainer = start(config, device="cuda")
    advance(trainer, 2)
    resumed = start(config, saved=trainer.blobs(), backend="torch")
    advance(resumed)
    whole = train(config, device="cuda")[1]
    np.testing.assert_allclose(weights(checkpoint_of(resumed)), weights(whole), 1e-2, 1e-3)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda b, o: (b._replace(observations=b.observations[:, :3].copy()), o), "observations"),
        (lambda b, o: (b._replace(observations=b.observations.astype(float)), o), "float32"),
        (lambda b, o: (b._replace(action_masks=b.action_masks[:, :1]), o), "action_masks"),
        (lambda b, o: (b._replace(advantages=b.advantages[:5]), o), "advantages"),
        (lambda b, o: (b, o._replace(permutations=o.permutations + 1)), "past the batch"),
        (lambda b, o: (b, o._replace(permutations=o.permutations - 1)), "positive"),
        (lambda b, o: (b, o._replace(size=0)), "positive"),
    ],
)
def test_shapes_are_checked_before_a_kernel_sees_them(damage, message):
    trainer = start(config_of())
    batch, order, _ = first_batch(trainer)
    with pytest.raises(ValueError, match=message):
        trainer.backend.update(*damage(batch, order), Hyperparameters.of(config_of().ppo), False)


def test_a_rollout_of_another_network_is_refused():
    trainer, other = start(config_of()), start(config_of({"env.id": "Acrobot-v1"}))
    with pytest.raises(ValueError, match="observations"):
        trainer.backend.act(
            other.collector.rollout, 0, trainer.envs, other.collector.lstm_state, True
        )
    with pytest.raises(ValueError, match="outside a rollout"):
        other.backend.act(other.collector.rollout, 16, other.envs, other.collector.lstm_state, True)
