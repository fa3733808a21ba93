"""Compiled environments that between them use all that a `CompiledEnv` may."""

import math
from enum import IntEnum

import gymnasium
import numba
import numpy as np
from gymnasium import spaces

import ppo_anneal


class Walk(ppo_anneal.CompiledEnv):
    """The plain one, from which the others differ in one thing."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (2,)), spaces.Discrete(2)

    def __init__(self, wind=0.0, length=7):
        self.wind, self.length, self.place, self.steps = wind, length, 0.0, 0
        self.trail = np.zeros(3)

    def begin(self, rng):
        self.place, self.steps = rng.normal(), 0

    def advance(self, action, rng):
        self.place += action[0] - self.wind * rng.random()
        self.steps += 1
        return self.place, self.steps == self.length

    def observe(self, out):
        out[0], out[1] = self.place, self.steps


class Mood(IntEnum):
    CALM = 0
    CROSS = 1


@numba.njit
def halved(number):
    return number / 2


def fibonacci(number):
    if number < 2:
        return number
    return fibonacci(number - 1) + fibonacci(number - 2)


class Everything(Walk):
    """Every kind of space, attribute, helper and draw."""

    observation_space = spaces.Dict(
        place=spaces.Box(-np.inf, np.inf, (2,)),
        mood=spaces.Discrete(2),
        dice=spaces.MultiDiscrete([3, 2]),
        grid=spaces.Box(0, 9, (2, 2), np.uint8),
    )
    action_space = spaces.Dict(
        push=spaces.Box(-3.0, 5.0, (2,)),
        gear=spaces.Discrete(3, start=-1),
        count=spaces.Box(0, 6, (), np.int32),
        bits=spaces.MultiBinary(2),
    )
    info_keys = ("cost", "steps", "is_lucky", "rate")
    weights = np.array([0.5, 0.25, 0.25])
    friction = 0.5

    def __init__(self, mode="hard", **kwargs):
        super().__init__(**kwargs)
        self.mode, self.limits, self.mood = mode, (1.0, 2.0), Mood.CALM
        self.cost, self.is_lucky, self.rate = 0.0, False, math.nan
        self.speed, self.grid = np.zeros(2, np.float32), np.zeros((2, 2), np.uint8)
        self.unused = {"a": [1]}

    def begin(self, rng):
        Walk.begin(self, rng)
        self.speed[:] = rng.uniform(-1, 1, 2)
        self.grid[:], self.rate = 0, math.nan

    @property
    def energy(self):
        return np.square(self.speed).sum()

    @staticmethod
    def squashed(number):
        return math.tanh(number)

    def toll(self, gear, scale=2):
        return gear * scale if self.mode == "hard" else 0

    def advance(self, action, rng):
        self.speed *= self.friction
        self.speed += action[:2]
        self.place += np.clip(self.speed[0], -1, self.limits[1]) - self.wind
        self.grid[rng.integers(2), rng.choice(2)] = action[3]
        self.mood = Mood.CROSS if action[4] else Mood.CALM
        self.is_lucky = rng.choice(3, p=self.weights) == 0
        self.cost = self.toll(action[2]) + self.toll(action[5], scale=3) + halved(self.energy)
        self.cost += self.squashed(rng.choice(self.weights)) + fibonacci(self.steps % 5)
        self.steps += 1
        if self.steps == self.length:
            self.rate = rng.exponential() + rng.binomial(9, 0.3) + rng.poisson(4.0)
        return -self.cost, self.is_lucky and self.steps == 3, self.steps == self.length

    def observe(self, out):
        out[:2] = self.speed
        out[2 + self.mood] = out[4 + self.steps % 3] = out[7 + self.is_lucky] = 1
        out[9:] = self.grid.ravel()


class Masked(Walk):
    action_space = spaces.MultiDiscrete([3, 2])

    def advance(self, action, rng):
        if action[0] == self.steps % 3:
            raise ValueError("that action is illegal")
        return Walk.advance(self, action, rng)

    def mask_actions(self, out):
        out[self.steps % 3] = False


class ObservesMask(Masked):
    observation_space = spaces.Dict(action_mask=spaces.MultiBinary(5))
    mask_actions = ppo_anneal.CompiledEnv.mask_actions

    def observe(self, out):
        out[:] = 1
        out[self.steps % 3] = 0


class Market(Walk):
    """A large table that it only reads, and a large array that it writes to."""

    def __init__(self, rows=100_000):
        super().__init__()
        self.prices, self.visits = np.sin(np.arange(2.0 * rows)).reshape(rows, 2), np.zeros(1000)

    def begin(self, rng):
        self.steps = rng.integers(len(self.prices) - 10)

    def advance(self, action, rng):
        self.steps += 1
        recent = self.visits[:10]
        recent[self.steps % 10] += 1
        return self.prices[self.steps, action[0]] + recent.sum(), self.steps % 10 == 0


for kind in (Walk, Everything, Masked, ObservesMask, Market):
    gymnasium.register(f"Compiled{kind.__name__}-v0", kind, max_episode_steps=6)
gymnasium.register("CompiledUnlimited-v0", Everything)
