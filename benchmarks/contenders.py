"""Us and our peers on the same workloads, each as an object that trains one update at a time."""

import sys
import time
from pathlib import Path

import torch
from gymnasium import spaces
from sb3_contrib import RecurrentPPO
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))  # for the warehouse

WORKLOADS = {
    "A": {"rollout_steps": 256, "minibatch_size": 64, "epochs": 10},
    "B": {"rollout_steps": 128, "minibatch_size": 256, "epochs": 4},
    "C": {"rollout_steps": 1024, "minibatch_size": 256, "epochs": 2, "gamma": 0.9},
}
ENVS = {"A": ("CartPole-v1", 8), "B": ("CartPole-v1", 8), "C": ("Pendulum-v1", 4)}


def sb3_model(workload, env=None, lstm=None, activation="relu", seed=0):
    """Our default settings, as far as Stable-Baselines3 has them."""
    torch.set_num_threads(1)
    sizes, (env_id, num_envs) = WORKLOADS[workload], ENVS[workload]
    envs = make_vec_env(env or env_id, num_envs, seed=num_envs * seed)
    network = {
        "activation_fn": {"relu": torch.nn.ReLU, "tanh": torch.nn.Tanh}[activation],
        "net_arch": {"pi": [64, 64], "vf": [64, 64]},
    }
    policy = "MlpLstmPolicy" if lstm else "MlpPolicy"
    if isinstance(envs.observation_space, spaces.Dict):
        policy = "MultiInputPolicy"
    return (RecurrentPPO if lstm else PPO)(
        policy,
        VecNormalize(envs, norm_reward=False) if workload == "C" else envs,
        n_steps=sizes["rollout_steps"],
        batch_size=sizes["minibatch_size"],
        n_epochs=sizes["epochs"],
        gamma=sizes.get("gamma", 0.99),
        ent_coef=0.05,
        policy_kwargs=network | ({"lstm_hidden_size": lstm} if lstm else {}),
        seed=seed,
        device="cpu",
    )


class Sb3:
    def __init__(self, workload, **options):
        self.model = sb3_model(workload, **options)
        self.steps = self.model.n_envs * self.model.n_steps

    def update(self):
        self.model.learn(self.steps, reset_num_timesteps=False)


class Ours:
    """One run, with all its telemetry."""

    def __init__(
        self, workload, env=None, lstm=None, activation="relu", backend="compiled", **more
    ):
        from our_trainer import our_trainer  # not in the time of the run at the end of this file

        env_id, num_envs = ENVS[workload]
        settings = {
            "env": {"id": env or env_id, "num_envs": num_envs, **more},
            "env.normalize_observations": workload == "C" or "Warehouse" in str(env),
            "network": {"lstm": lstm, "activation": activation},
            "ppo": WORKLOADS[workload],
        }
        self.trainer = our_trainer(settings, backend)
        self.steps = self.trainer.config.steps_per_update

    def update(self):
        (row,) = self.trainer.step()
        assert not row["diverged"]

    def time_inside_environments(self):
        """Starts counting the seconds spent in the environments' own `step` and `reset`."""
        self.inside = 0.0

        def timed(method):
            def call(*arguments, **keywords):
                began = time.perf_counter()
                result = method(*arguments, **keywords)
                self.inside += time.perf_counter() - began
                return result

            return call

        for sub_env in self.trainer.envs.sub_envs:
            env = sub_env.scorekeeper.env  # what gymnasium.make returned
            env.step, env.reset = timed(env.step), timed(env.reset)


if __name__ == "__main__":  # one ordinary run of the default length, start-up included
    sb3_model("A").learn(61_440)
