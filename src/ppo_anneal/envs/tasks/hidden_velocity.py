"""CartPole that shows only the cart's position and the pole's angle, so a policy needs memory."""

from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.envs.classic_control import CartPoleEnv


class HiddenVelocityCartPoleEnv(CartPoleEnv):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        limits = np.array([2 * self.x_threshold, 2 * self.theta_threshold_radians], np.float32)
        self.observation_space = spaces.Box(-limits, limits)

    def reset(self, **kwargs: Any) -> tuple[np.ndarray, dict[str, Any]]:
        observation, info = super().reset(**kwargs)
        return observation[::2], info

    def step(self, action: Any) -> tuple[Any, ...]:
        observation, *rest = super().step(action)
        return observation[::2], *rest
