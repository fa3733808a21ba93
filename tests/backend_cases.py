"""The settings under which backends and devices must give the same updates."""

import numpy as np
import pytest
from training import SLOTS, toy

from ppo_anneal.ppo.checkpoint import decode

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
    """Each is a run's rows and its checkpoint."""
    assert len(ours[0]) == len(theirs[0])
    for row, reference in zip(ours[0], theirs[0], strict=True):
        assert list(row) == list(reference)
        assert defined(row) == pytest.approx(defined(reference), rel=2e-3, abs=2e-5)
    stored, reference = (decode(each[1], "") for each in (ours, theirs))
    for section in ("weights", "optimizers", "normalizers"):
        for name, array in reference[section].items():
            np.testing.assert_allclose(stored[section][name], array, 1e-3, 2e-5, err_msg=name)
