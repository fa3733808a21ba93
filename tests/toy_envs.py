"""Tiny environments with known answers, and some that misbehave on purpose."""

import copy
import os
import random
import signal
import time

import gymnasium
import numpy as np
from gymnasium import spaces

ACTION_SPACES = {
    "discrete": spaces.Discrete(3, start=-1),
    "small_dtype": spaces.Discrete(3, start=5, dtype=np.uint8),
    "box": spaces.Box(np.float32([-1, 2]), np.float32([0.5, 3])),
    "scalar_box": spaces.Box(-1, 1, (), np.float64),
    "matrix_box": spaces.Box(-np.inf, 0.1, (2, 2), np.float16),
    "integer_box": spaces.Box(-1, 1, (2,), np.int8),
    "multi_discrete": spaces.MultiDiscrete([[2, 3], [1, 4]], np.int16, start=[[-1, 0], [7, 2]]),
    "multi_binary": spaces.MultiBinary((2, 2)),
    "nested": spaces.Dict(
        [
            ("z move", spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1, (2,))])),
            ("aim", spaces.Dict(lights=spaces.MultiBinary(2), gear=spaces.MultiDiscrete([2, 3]))),
        ]
    ),
}
OBSERVATION_SPACES = {
    "box": spaces.Box(-1, 1, (3,)),
    "image": spaces.Box(0, 255, (2, 2, 1), np.uint8),
    "nested": spaces.Dict(
        a=spaces.Discrete(3, start=2),
        b=spaces.Tuple([spaces.MultiBinary(2), spaces.MultiDiscrete([2, 2])]),
    ),
    "text": spaces.Text(3, charset="cab"),
    "one_of": spaces.OneOf([spaces.Discrete(2), spaces.Box(0, 1, (2,))]),
    "sequence": spaces.Sequence(spaces.Discrete(2)),
}


class Spaces(gymnasium.Env):
    """Accepts only true members of its action space."""

    def __init__(self, action="discrete", observation="box"):
        self.action_space = {**ACTION_SPACES, "text": spaces.Text(2)}[action]
        self.observation_space = copy.deepcopy(OBSERVATION_SPACES[observation])

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        self.steps = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.steps += 1
        reward = float(spaces.flatten(self.action_space, action)[0].clip(-1, 1))
        return self.observation_space.sample(), reward, False, self.steps == 5, {}


class Sized(gymnasium.Env):
    """Any number of features and heads, with masks. Episodes end in both ways."""

    def __init__(self, features, choices, dimensions):
        self.observation_space = spaces.Box(-1, 1, (features,))
        self.action_space = spaces.Tuple(
            [spaces.Box(-1, 1, (dimensions,)), *map(spaces.Discrete, choices)]
        )

    def action_masks(self):
        sizes = [space.n for space in self.action_space[1:]]
        return (None, *(np.append(self.np_random.random(n - 1) < 0.7, True) for n in sizes))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(self.action_space.sample())[0], {}

    def step(self, action):
        seen = self.np_random.uniform(-1, 1, self.observation_space.shape).astype(np.float32)
        terminated, truncated = self.np_random.random(2) < 0.1
        return seen, float(action[0][0] + sum(action[1:])), terminated, truncated, {}


class Counter(gymnasium.Env):
    """Pays `reward` a step and shows the step count, in one array that it keeps overwriting."""

    action_space = spaces.Discrete(2)
    observation_space = spaces.Box(0, np.inf, (1,))

    def __init__(self, lengths=(3,), reward=1.0, ending="terminated", fault=None, fault_step=7):
        self.lengths, self.reward, self.ending = lengths, reward, ending
        self.fault, self.fault_step, self.total = fault, fault_step, 0
        self.shown = np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.length = self.np_random.choice(self.lengths)
        self.shown[0] = 0
        return self.shown, {}

    def step(self, action):
        self.shown += 1
        self.total += 1
        fault = self.fault if self.total == self.fault_step else None
        if fault == "exception":
            raise ZeroDivisionError("the gearbox jammed")
        if fault == "exit":
            raise SystemExit(0)
        if fault == "hang":
            time.sleep(200)
        if fault == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        if fault == "observation":
            self.shown[0] = np.inf
        ended = bool(self.shown[0] == self.length)
        reward = np.nan if fault == "reward" else self.reward
        return (
            self.shown,
            reward,
            ended and self.ending != "truncated",
            ended and self.ending != "terminated",
            {},
        )


class Masked(Counter):
    action_space = spaces.Discrete(4)

    def __init__(self, mask=(1, 0, 1, 0), method=False):
        super().__init__()
        self.mask = np.array(mask, np.int8)
        self.info = {} if method else {"action_mask": self.mask}
        if method:
            self.action_masks = lambda: list(mask)

    def reset(self, **kwargs):
        return super().reset(**kwargs)[0], self.info

    def step(self, action):
        assert self.mask[action], "illegal action"
        return *super().step(action)[:4], self.info


class TwoHeads(Counter):
    """Heads of 2 and 4. No operation uses the second, and it has no legal choice."""

    action_space = spaces.Dict(op=spaces.Discrete(2), spare=spaces.Discrete(4))
    operation_head = "op"

    def __init__(self, used=()):
        super().__init__()
        self.heads_used = {0: used, 1: used}

    def action_masks(self):
        return {"spare": [0, 0, 0, 0]}


class Recall(gymnasium.Env):
    """Shows a cue once, and pays for repeating it two steps later."""

    action_space = spaces.Discrete(2)
    observation_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.steps = int(self.np_random.integers(2)), 0
        return np.float32([2 * self.cue - 1]), {}

    def step(self, action):
        self.steps += 1
        return (
            np.float32([0]),
            float(self.steps == 3 and action == self.cue),
            self.steps == 3,
            False,
            {},
        )


class Unrepeatable(Counter):
    def step(self, action):
        observation, *rest = super().step(action)
        return observation + np.float32(np.random.default_rng().random()), *rest


class GlobalRandom(Counter):
    """Draws from both global generators, and may seed them in `reset`."""

    def __init__(self, seeds_them=False):
        super().__init__(lengths=[5])
        self.seeds_them = seeds_them

    def reset(self, *, seed=None, options=None):
        if self.seeds_them:
            np.random.seed(seed)
            random.seed(seed)
        return super().reset(seed=seed)

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation + np.float32(random.random()), np.random.normal(action), *rest


class ObservedMask(Counter):
    action_space = spaces.Discrete(4)
    observation_space = spaces.Dict(x=Counter.observation_space, action_mask=spaces.MultiBinary(4))

    def reset(self, **kwargs):
        return {"x": super().reset(**kwargs)[0], "action_mask": np.int8([1, 0, 1, 0])}, {}

    def step(self, action):
        assert action in (0, 2), "illegal action"
        x, *rest = super().step(action)
        return {"x": x, "action_mask": np.int8([1, 0, 1, 0])}, *rest


class Pictures(gymnasium.Env):
    """One step, which pays for saying whether the top or the bottom of a picture is bright."""

    action_space = spaces.Discrete(2)

    def __init__(self, shape, in_dict=False):
        self.shape, self.in_dict = shape, in_dict
        self.observation_space = picture = spaces.Box(0, 255, shape, np.uint8)
        if in_dict:
            self.observation_space = spaces.Dict(picture=picture, mode=spaces.Discrete(3))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side, picture = self.np_random.integers(2), np.zeros(self.shape, np.uint8)
        np.array_split(picture, 2, axis=1)[self.side][...] = self.np_random.integers(128, 256)
        self.shown = {"picture": picture, "mode": 1} if self.in_dict else picture
        return self.shown, {}

    def step(self, action):
        return self.shown, float(action == self.side), True, False, {}


class AliasedCorridor(gymnasium.Env):
    """Its last three cells look alike, and in the middle one left and right are swapped."""

    action_space = spaces.Discrete(2)
    observation_space = spaces.Box(0, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.steps = 0
        return np.float32([0]), {}

    def step(self, action):
        forward = (action == 1) != (self.place == 2)
        self.place, self.steps = max(0, self.place + (1 if forward else -1)), self.steps + 1
        return np.float32([self.place > 0]), -1.0, self.place == 4, self.steps == 200, {}


class Brittle(Counter):
    """A simulator that large actions break."""

    action_space = spaces.Box(-np.inf, np.inf, (1,))

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, np.nan if abs(action[0]) > 9 else -abs(action[0] - 1.0), *rest


for _env in (
    Brittle,
    AliasedCorridor,
    ObservedMask,
    Pictures,
    GlobalRandom,
    Spaces,
    Sized,
    Counter,
    Masked,
    TwoHeads,
    Recall,
    Unrepeatable,
):
    gymnasium.register(f"{_env.__name__}-v0", f"{__name__}:{_env.__name__}")


class Rescaled(gymnasium.ObservationWrapper):
    def __init__(self, env, scale, shift):
        super().__init__(env)
        self.scale, self.shift = scale, shift
        self.observation_space = spaces.Box(-np.inf, np.inf, env.observation_space.shape)

    def observation(self, observation):
        return observation * self.scale + self.shift
