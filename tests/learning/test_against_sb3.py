"""Stable-Baselines3, given our weights, rollout and minibatches, makes our update."""

import gymnasium
import numpy as np
import pytest
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv
from training import BACKENDS, config_of, iterate, start

from ppo_anneal.ppo.batch import shuffle

STEPS, NUM_ENVS, MINIBATCH, EPOCHS, RATE = 64, 4, 96, 3, 0.003  # the last minibatch is short
NAMES = {
    "mlp_extractor.policy_net.0": "policy.hidden0",
    "mlp_extractor.policy_net.2": "policy.hidden1",
    "mlp_extractor.value_net.0": "value.hidden0",
    "mlp_extractor.value_net.2": "value.hidden1",
    "features_extractor.layers.0": "shared.hidden0",
    "features_extractor.layers.2": "shared.hidden1",
    "action_net": "policy.head",
    "value_net": "value.head",
}


class SharedTrunk(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 64)
        linear, relu = torch.nn.Linear, torch.nn.ReLU()
        self.layers = torch.nn.Sequential(linear(space.shape[0], 64), relu, linear(64, 64), relu)

    def forward(self, observations):
        return self.layers(observations)


def counterpart(name, ours, like):
    if name == "log_std":
        return torch.tensor(ours["policy.head.bias"][-len(like) :, 0])
    layer, _, kind = name.rpartition(".")
    return torch.tensor(ours[f"{NAMES[layer]}.{kind}"][: len(like)]).reshape(like.shape)


@pytest.mark.filterwarnings("ignore:You have specified a mini-batch size")
@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("shared", [False, True], ids=["separate", "shared, clipped"])
@pytest.mark.parametrize("env_id", ["CartPole-v1", "Pendulum-v1"])
def test_one_update_is_the_same(env_id, shared, backend, monkeypatch):
    # It has one gradient clip for everything, as we do only on a shared trunk.
    ppo = {"value_clip": None, "normalize_values": False, "max_grad_norm": 0.5 if shared else None}
    ppo |= {"policy_lr": RATE, "value_lr": RATE, "clip_range": 0.05}
    ppo |= {"rollout_steps": STEPS, "minibatch_size": MINIBATCH, "epochs": EPOCHS}
    env = {"id": env_id, "num_envs": NUM_ENVS, "kwargs": {"max_episode_steps": 20}}
    config = config_of({"ppo": ppo, "env": env, "network.shared": shared}, base={})
    trainer = start(config, backend=backend)
    envs, ours = trainer.envs, trainer.agent.named_weights
    trunk = {"features_extractor_class": SharedTrunk, "net_arch": []} if shared else {}
    model = PPO(
        "MlpPolicy",
        DummyVecEnv([lambda: gymnasium.make(env_id)] * NUM_ENVS),
        *(RATE, STEPS, MINIBATCH, EPOCHS),
        clip_range=0.05,
        ent_coef=0.05,
        max_grad_norm=0.5 if shared else np.inf,
        policy_kwargs={"activation_fn": torch.nn.ReLU} | trunk,
        device="cpu",
    )
    model.set_logger(Logger(None, []))
    buffer, policy = model.rollout_buffer, model.policy
    for name, parameter in policy.named_parameters():
        parameter.data.copy_(counterpart(name, ours, parameter))

    finals, step = [], envs.step
    monkeypatch.setattr(envs, "step", lambda *a: step(*a) or finals.append(envs.final_obs.copy()))
    rollout, batch, metrics = iterate(trainer)

    cut_off = rollout.done & ~rollout.terminated
    assert cut_off.any()
    with torch.no_grad():
        for t, (seen, actions) in enumerate(
            zip(rollout.observations, rollout.actions, strict=True)
        ):
            taken = torch.tensor(actions if env_id == "Pendulum-v1" else actions[:, 0])
            values, log_probs, _ = policy.evaluate_actions(torch.tensor(seen), taken)
            # What its own collect_rollouts adds at a time limit.
            beyond = policy.predict_values(torch.tensor(finals[t]))[:, 0].numpy()
            rewards = rollout.rewards[t] + 0.99 * beyond * cut_off[t]
            buffer.add(seen, actions, rewards, rollout.done[t - 1] * bool(t), values, log_probs)
        last = policy.predict_values(torch.tensor(envs.observations))
    buffer.compute_returns_and_advantage(last, rollout.done[-1])
    np.testing.assert_allclose(batch.advantages, buffer.advantages.ravel(), rtol=1e-4, atol=1e-4)

    # Our rows go step by step, and its rows environment by environment.
    steps, env_indices = np.divmod(shuffle(trainer.collector, 0).permutations, NUM_ENVS)
    epochs = iter(env_indices * STEPS + steps)
    monkeypatch.setattr(np.random, "permutation", lambda _: next(epochs))
    model.train()
    assert next(epochs, None) is None

    # It weighs minibatches equally in its logs, and we weigh samples equally.
    logged = model.logger.name_to_value
    assert logged["train/clip_fraction"] > 0
    assert metrics["clip_fraction"] == pytest.approx(logged["train/clip_fraction"], abs=0.02)
    assert metrics["value_loss"] == pytest.approx(logged["train/value_loss"], rel=0.03)
    assert metrics["entropy"] == pytest.approx(-logged["train/entropy_loss"], rel=1e-3)
    assert metrics["value_grad_norm"] > 0.5
    for name, parameter in policy.named_parameters():
        torch.testing.assert_close(
            counterpart(name, ours, parameter), parameter.data, rtol=0, atol=RATE / 20
        )
