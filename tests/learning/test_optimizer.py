"""Gradient clipping, Adam, weight decay and the KL stop, on both backends."""

import numpy as np
import pytest
import torch
from training import BACKENDS, advance, checkpoint_of, config_of, start, train, weights

from ppo_anneal.ppo.architecture import GROUPS

ONE_STEP = {"ppo.total_steps": 32, "ppo.minibatch_size": 32, "ppo.epochs": 1}
pytestmark = pytest.mark.parametrize("backend", BACKENDS)


def first_gradient(backend, *settings):
    """As it reached Adam, whose first moment is a tenth of it after one step. By group."""
    config = config_of(ONE_STEP, {"ppo.normalize_values": False}, *settings)
    trainer = start(config, backend=backend)
    (row,) = advance(trainer)
    places = trainer.agent.architecture.groups
    return {name: 10 * trainer.agent.first_moments[places[name]] for name in GROUPS}, row


def test_separate_networks_have_a_clip_each(backend):
    raw, _ = first_gradient(backend, {"ppo.max_grad_norm": None})
    policy, value = (np.linalg.norm(raw[name]) for name in ("policy", "value"))
    assert value > 4 * policy
    for limit in (2 * policy, policy / 2):  # the critic's alone binds, then both
        clipped, row = first_gradient(backend, {"ppo.max_grad_norm": float(limit)})
        for name, norm in (("policy", policy), ("value", value)):
            np.testing.assert_allclose(clipped[name], raw[name] * min(1, limit / norm), 1e-3, 1e-7)
            assert row[f"train/{name}_grad_norm"] == pytest.approx(norm, rel=1e-4)


def test_a_shared_trunk_has_one_joint_clip(backend):
    raw, _ = first_gradient(backend, {"network.shared": True, "ppo.max_grad_norm": None})
    clipped, _ = first_gradient(backend, {"network.shared": True, "ppo.max_grad_norm": 0.5})
    norm = np.linalg.norm(np.concatenate([*raw.values()]))
    assert np.linalg.norm(raw["policy"]) < 0.5 < norm
    for name in GROUPS:
        np.testing.assert_allclose(clipped[name], raw[name] * 0.5 / norm, 1e-3, 1e-7)


def test_adam_is_torchs_adamw(backend):
    settings = {"ppo.total_steps": 32 * 6, "ppo.policy_lr": 0.01, "ppo.weight_decay.policy": 0.5}
    trainer = start(config_of(ONE_STEP, settings), backend=backend)
    place, agent = trainer.agent.architecture.groups["policy"], trainer.agent
    copy = torch.tensor(agent.weights[place], requires_grad=True)
    theirs = torch.optim.AdamW([copy], 0.01, eps=1e-5, weight_decay=0.5)
    while not trainer.finished:
        before = agent.first_moments[place].copy()
        advance(trainer, 1)
        copy.grad = torch.tensor(10 * (agent.first_moments[place] - 0.9 * before))
        theirs.step()
        np.testing.assert_allclose(agent.weights[place], copy.detach(), atol=1e-5)


@pytest.mark.parametrize("group", GROUPS)
def test_weight_decay_shrinks_only_its_group(group, backend):
    plain, decayed = (
        train(config_of(ONE_STEP, {"network.shared": True}, decay), backend=backend)[1]
        for decay in ({}, {f"ppo.weight_decay.{group}": 100})
    )
    for name in GROUPS:
        norms = [np.linalg.norm(weights(each, name)) for each in (decayed, plain)]
        assert (norms[0] < norms[1]) == (name == group)


@pytest.mark.parametrize("shared", [False, True])
def test_the_kl_stop_halts_before_the_offending_step(shared, backend):
    base = {"ppo.epochs": 4, "network.shared": shared, "ppo.policy_lr": 0.01}
    trainer = start(config_of(base, {"ppo.target_kl": 1e-8}), backend=backend)
    (stopped,), (free,) = advance(trainer, 1), advance(start(config_of(base), backend=backend), 1)
    assert (stopped["train/policy_steps"], stopped["train/kl_stopped"]) == (1, 1)
    assert (free["train/policy_steps"], free["train/kl_stopped"]) == (16, None)
    assert trainer.agent.adam_steps[: 2 + shared].tolist() == ([1, 1, 1] if shared else [1, 16])


def test_a_rate_that_ends_at_zero_moves_no_policy_weight(backend):
    settings = {"ppo.total_steps": 150, "schedule.policy_lr_final": 0, "ppo.weight_decay.policy": 1}
    trainer = start(config_of(settings), backend=backend)
    rows, before = advance(trainer, 4), checkpoint_of(trainer)
    rates = [row["schedule/policy_lr"] for row in rows + advance(trainer)]
    assert rates == pytest.approx([3e-4, 2.25e-4, 1.5e-4, 7.5e-5, 0], rel=1e-9, abs=0)
    for name in ("policy", "value"):
        same = np.array_equal(weights(before, name), weights(checkpoint_of(trainer), name))
        assert same == (name == "policy")
