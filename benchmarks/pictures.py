"""Our `cnn` and Stable-Baselines3's CnnPolicy, at its usual Atari settings.

`python benchmarks/pictures.py ours|sb3` trains two updates, so that memory can be measured apart.
"""

import sys

import gymnasium
import numpy as np

ENV_ID, NUM_ENVS, ROLLOUT_STEPS, MINIBATCH_SIZE, EPOCHS = "pictures:Noise-v0", 8, 128, 256, 4


class Noise(gymnasium.Env):
    """Four stacked frames that cost next to nothing to make."""

    observation_space = gymnasium.spaces.Box(0, 255, (4, 84, 84), np.uint8)
    action_space = gymnasium.spaces.Discrete(6)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.frames = self.np_random.integers(0, 256, (4, 84, 84), np.uint8)
        return self.frames, {}

    def step(self, action):
        self.frames = np.roll(self.frames, 1, axis=-1)
        return self.frames, float(action == 0), False, False, {}


class Sb3Cnn:
    steps = NUM_ENVS * ROLLOUT_STEPS

    def __init__(self, device="cpu"):
        import torch
        from stable_baselines3 import PPO
        from stable_baselines3.common.env_util import make_vec_env

        torch.set_num_threads(1)
        envs = make_vec_env(lambda: gymnasium.make(ENV_ID), NUM_ENVS)
        sizes = {"n_steps": ROLLOUT_STEPS, "batch_size": MINIBATCH_SIZE, "n_epochs": EPOCHS}
        self.model = PPO("CnnPolicy", envs, device=device, **sizes)

    def update(self):
        self.model.learn(self.steps, reset_num_timesteps=False)


class OurCnn:
    """The same shape: one shared encoder of 512 features, directly under both heads."""

    steps = NUM_ENVS * ROLLOUT_STEPS

    def __init__(self, device="cpu"):
        import torch
        from our_trainer import our_trainer

        torch.set_num_threads(1)
        sizes = {"rollout_steps": ROLLOUT_STEPS, "minibatch_size": MINIBATCH_SIZE, "epochs": EPOCHS}
        network = {"encoder": "cnn", "shared": True, "hidden": []}
        env = {"id": ENV_ID, "num_envs": NUM_ENVS}
        self.trainer = our_trainer({"env": env, "network": network, "ppo": sizes}, "torch", device)

    def update(self):
        (row,) = self.trainer.step()
        assert not row["diverged"]


if __name__ == "__main__":
    contender = {"ours": OurCnn, "sb3": Sb3Cnn}[sys.argv[1]]()
    contender.update()
    contender.update()
else:
    gymnasium.register("Noise-v0", Noise, max_episode_steps=200)
