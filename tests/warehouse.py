"""A synthetic stock-keeping task, in the raw units that people use for their own."""

from collections import deque

import gymnasium
import numpy as np
from gymnasium import spaces

import ppo_anneal

PRICE, UNIT_COST, STORAGE, GOODWILL = 50, 30, 4, 10  # per unit
ROOM, LARGEST_ORDER, DAYS = 2000, 400, 56


class Warehouse(gymnasium.Env):
    """An order takes two days, weekends are busy, and demand that finds no stock is lost."""

    action_space = spaces.Box(0, LARGEST_ORDER, (1,))
    observation_space = spaces.Dict(
        stock=spaces.Box(0, ROOM, (1,)),
        on_order=spaces.Box(0, LARGEST_ORDER, (2,)),
        weekday=spaces.Discrete(7),
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day, self.stock, self.on_order = 0, 200.0, deque([100.0, 100.0])
        return self._observation(), {}

    def step(self, action):
        self.on_order.append(ordered := action.item())
        available = min(self.stock + self.on_order.popleft(), ROOM)
        wanted = self.np_random.poisson(160 if self.day % 7 > 4 else 76)
        sold = min(wanted, available)
        self.day, self.stock = self.day + 1, available - sold
        costs = UNIT_COST * ordered + STORAGE * self.stock + GOODWILL * (wanted - sold)
        return self._observation(), PRICE * sold - costs, False, self.day == DAYS, {}

    def _observation(self):
        amounts = {"stock": np.float32([self.stock]), "on_order": np.float32(self.on_order)}
        return amounts | {"weekday": self.day % 7}


class CompiledWarehouse(ppo_anneal.CompiledEnv):
    """The same task, step for step."""

    action_space, observation_space = Warehouse.action_space, Warehouse.observation_space

    def __init__(self):
        self.day, self.stock, self.on_order = 0, 0.0, np.zeros(2)

    def begin(self, rng):
        self.day, self.stock = 0, 200.0
        self.on_order[:] = 100.0

    def advance(self, action, rng):
        available = min(self.stock + self.on_order[0], ROOM)
        self.on_order[0], self.on_order[1] = self.on_order[1], action[0]
        wanted = rng.poisson(160 if self.day % 7 > 4 else 76)
        sold = min(wanted, available)
        self.day, self.stock = self.day + 1, available - sold
        costs = UNIT_COST * action[0] + STORAGE * self.stock + GOODWILL * (wanted - sold)
        return PRICE * sold - costs, False

    def observe(self, out):
        out[0], out[1], out[2] = self.stock, self.on_order[0], self.on_order[1]
        out[3 + self.day % 7] = 1


gymnasium.register("Warehouse-v0", Warehouse)
gymnasium.register("CompiledWarehouse-v0", CompiledWarehouse, max_episode_steps=DAYS)
