"""A task that needs long steps to reach its target, and then short ones to stay there."""

import gymnasium
import numpy as np


class NoisyTarget(gymnasium.Env):
    """One step from an observation of 1, for a reward of −Σ|action − 6| and unit Gaussian noise."""

    observation_space = gymnasium.spaces.Box(-1, 1, (1,))
    action_space = gymnasium.spaces.Box(-np.inf, np.inf, (4,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.ones(1, np.float32), {}

    def step(self, action):
        reward = self.np_random.normal() - np.abs(action - 6).sum()
        return np.ones(1, np.float32), float(reward), True, False, {}


gymnasium.register("NoisyTarget-v0", NoisyTarget)
