"""Stable-Baselines3, given our weights and batch, gets our advantages, losses and gradients."""

import gymnasium
import numpy as np
import pytest
import torch
from learners import advance, run_of, start
from stable_baselines3 import PPO
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import DummyVecEnv

from ppo_anneal.learning import training

STEPS, COPIES = 64, 4
NAMES = {
    "mlp_extractor.policy_net.0": "policy.hidden0",
    "mlp_extractor.policy_net.2": "policy.hidden1",
    "mlp_extractor.value_net.0": "value.hidden0",
    "mlp_extractor.value_net.2": "value.hidden1",
    "action_net": "policy.head",
    "value_net": "value.head",
}


def counterpart(name, ours, like):
    if name == "log_std":
        return ours["policy.head.bias"][0, -len(like) :, 0]
    layer, _, kind = name.rpartition(".")
    return ours[f"{NAMES[layer]}.{kind}"][0, : len(like)].reshape(like.shape)


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Pendulum-v1"])
def test_one_update_is_the_same(env_id, monkeypatch):
    epochs, rate = 4, 0.01
    plain = {
        "value_clip": None,
        "normalize_values": False,
        "max_grad_norm": None,
        "policy_lr": rate,
        "value_lr": rate,
    }
    sizes = {
        "rollout_steps": STEPS,
        "minibatch_size": STEPS * COPIES,
        "epochs": epochs,
        "total_steps": 9999,
    }
    env = {"id": env_id, "num_envs": COPIES, "kwargs": {"max_episode_steps": 20}}
    course = start(run_of({"ppo": plain | sizes, "env": env}, base={}))
    network, rollout = course.agents.network, course.rollout
    model = PPO(
        "MlpPolicy",
        DummyVecEnv([lambda: gymnasium.make(env_id)] * COPIES),
        rate,
        STEPS,
        STEPS * COPIES,
        epochs,
        ent_coef=0.05,
        max_grad_norm=np.inf,
        policy_kwargs={"activation_fn": torch.nn.ReLU},
        device="cpu",
    )
    model.set_logger(Logger(None, []))
    for name, parameter in model.policy.named_parameters():
        parameter.data.copy_(counterpart(name, network.weights(), parameter))

    prepared, transitions, prepare, play = [], [], training.prepare, rollout.envs.play
    monkeypatch.setattr(training, "prepare", lambda *a: prepared.append(prepare(*a)) or prepared[0])
    monkeypatch.setattr(
        rollout.envs, "play", lambda *a: transitions.append(play(*a)) or transitions[-1]
    )
    ((row,),) = advance(course, 1)

    buffer, policy = model.rollout_buffer, model.policy
    assert (rollout.ended & ~rollout.terminated).any()
    with torch.no_grad():
        for t, (actions, _, step) in enumerate(transitions):
            taken = torch.tensor(actions if env_id == "Pendulum-v1" else actions[:, 0])
            values, log_probs, _ = policy.evaluate_actions(
                torch.tensor(rollout.observations[t]), taken
            )
            # What its own collect_rollouts adds at a time limit.
            beyond = policy.predict_values(torch.tensor(step.reached))[:, 0].numpy()
            rewards = step.rewards + 0.99 * beyond * (step.truncated & ~step.terminated)
            buffer.add(
                rollout.observations[t], actions, rewards, rollout.resets[t], values, log_probs
            )
        last = policy.predict_values(torch.tensor(rollout.envs.observations[0]))
    buffer.compute_returns_and_advantage(last, rollout.ended[-1])
    np.testing.assert_allclose(
        prepared[0].samples.advantages.ravel(), buffer.advantages.ravel(), rtol=1e-4, atol=1e-4
    )

    model.train()
    logged = model.logger.name_to_value
    assert logged["train/clip_fraction"] > 0
    assert row["train/clip_fraction"] == pytest.approx(logged["train/clip_fraction"], abs=0.002)
    assert row["train/policy_loss"] == pytest.approx(logged["train/policy_gradient_loss"], abs=1e-5)
    assert row["train/value_loss"] == pytest.approx(logged["train/value_loss"], rel=1e-4)
    assert row["train/entropy"] == pytest.approx(-logged["train/entropy_loss"], rel=1e-4)
    assert row["train/explained_variance"] == pytest.approx(
        logged["train/explained_variance"], abs=1e-4
    )
    gradients = {
        own.name: own.grad for group in network.groups.values() for own in group.parameters
    }
    for name, parameter in policy.named_parameters():
        scale = parameter.grad.abs().max().item()
        torch.testing.assert_close(
            counterpart(name, gradients, parameter), parameter.grad, rtol=0, atol=1e-3 * scale
        )
        torch.testing.assert_close(
            counterpart(name, network.weights(), parameter), parameter.data, rtol=0, atol=1e-3
        )
