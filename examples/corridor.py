"""An environment of your own, and a first question about it: python examples/corridor.py"""

import gymnasium
import numpy as np
from gymnasium import spaces


class Corridor(gymnasium.Env):
    """Walk to the far end, against a wind that sometimes pushes back."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(2)
    wind = 0.2

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = 0
        return np.float32([0]), {}

    def step(self, action):
        forward = action == 1 and self.np_random.random() >= self.wind
        self.place = max(0, self.place + (1 if forward else -1))
        return np.float32([self.place / 10]), -1.0, self.place == 10, False, {}


gymnasium.register("Corridor-v0", Corridor, max_episode_steps=100)


if __name__ == "__main__":
    import ppo_anneal

    result = ppo_anneal.compare(
        lambda: gymnasium.wrappers.TimeLimit(Corridor(), 100),
        arms={"constant": {}, "entropy_decay": {"schedule.entropy_coef_final": 0.005}},
        settings={"ppo.total_steps": 20_480},
        max_runs=10,
    )
    print(result.answer)
