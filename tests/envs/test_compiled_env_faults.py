"""A `CompiledEnv` that is wrong gets a sentence that names the line, and never a wrong number."""

import inspect
import random
import statistics

import numba
import numpy as np
import pytest
from compiled_toys import Walk
from gymnasium import spaces
from training import config_of, train

from ppo_anneal.config.ppo import Env
from ppo_anneal.envs.interface import Interface
from ppo_anneal.envs.make_env import Environment, Traits
from ppo_anneal.errors import InputError, RunError
from ppo_anneal.ppo.compiled_envs.check import check_compiled
from ppo_anneal.ppo.compiled_envs.vec_env import CompiledVecEnv


def line_of(marked):
    """The number of the line that ends in `# here`."""
    lines, first = inspect.getsourcelines(marked)
    return first + next(i for i, line in enumerate(lines) if line.rstrip().endswith("# here"))


def check(kind, **config):
    check_compiled(Environment(Env(**config), kind, Traits(Interface.of(kind()).description)))


class Truncates(Walk):
    """stores a float64 in self.steps, which __init__ made a int64: start it there as 0.0"""

    def begin(self, rng):
        self.steps = 0.5  # here


class SetsLate(Walk):
    """self.gear is not set in __init__"""

    def begin(self, rng):
        self.gear = 1  # here


class HoldsList(Walk):
    """self.costs is a list, and compiled code can use only"""

    def __init__(self):
        super().__init__()
        self.costs = [1, 2]

    def begin(self, rng):
        self.place = self.costs[0]  # here


class Rebinds(Walk):
    """write self.trail[:] = ..."""

    def begin(self, rng):
        self.trail = np.ones(3)  # here


class ChangesText(Walk):
    """self.mode cannot change"""

    mode = "easy"

    def begin(self, rng):
        self.mode = "hard"  # here


class DrawsFromNumpy(Walk):
    """draw from the argument rng"""

    def begin(self, rng):
        self.place = np.random.normal()  # here


class DrawsFromPython(Walk):
    """draw from the argument rng"""

    def begin(self, rng):
        self.place = random.random()  # here


class DrawsFromSelf(Walk):
    """draw from the argument rng, not from self.np_random"""

    def begin(self, rng):
        self.place = self.np_random.random()  # here


class CallsSuper(Walk):
    """name the class, as in Parent.begin(self, rng)"""

    def begin(self, rng):
        super().begin(rng)  # here


class FailsInAHelper(Walk):
    """'median'"""

    def middle(self):
        return statistics.median(self.trail)  # here

    def begin(self, rng):
        self.place = self.middle()


class MixesTypes(Walk):
    """Numba has no add(float64, Literal[str](m))"""

    def begin(self, rng):
        self.place = self.place + "m"  # here


class IndexesFlat(Walk):
    """use .ravel()"""

    def begin(self, rng):
        self.place = self.trail.flat[0]  # here


class Imports(Walk):
    """IMPORT_NAME"""

    def begin(self, rng):
        import math  # here

        self.place = math.pi


UNCOMPILABLE = [
    *(Truncates, SetsLate, HoldsList, Rebinds, ChangesText, DrawsFromNumpy, DrawsFromPython),
    *(DrawsFromSelf, CallsSuper, FailsInAHelper, MixesTypes, IndexesFlat, Imports),
]


@pytest.mark.parametrize("kind", UNCOMPILABLE)
def test_code_that_cannot_be_compiled_is_named_by_its_line(kind):
    with pytest.raises(InputError) as caught:
        check(kind)
    message = str(caught.value)
    assert f"line {line_of(kind)} of {__file__} (`" in message
    assert kind.__doc__ in message
    assert "\n" not in message


class ReturnsNoPair(Walk):
    def advance(self, action, rng):
        return 1.0


class Overflows(Walk):
    def advance(self, action, rng):
        self.length *= 1000
        return 0.0, False


class ForgetsOneHot(Walk):
    observation_space = spaces.Discrete(3)

    def observe(self, out):
        out[0] = 1 + self.steps


class DrawsWhenMade(Walk):
    def __init__(self):
        super().__init__(wind=np.random.random())


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (ReturnsNoPair, "always returns a number and a bool"),
        (Overflows, "after 7 random steps, self.length is .* and 7e.21 in Python.*overflow"),
        (ForgetsOneHot, r"the observation\[0\] is 2 in compiled code and 1 in Python.*one-hot"),
        (DrawsWhenMade, "self.wind is .* must draw no random numbers"),
    ],
)
def test_check_holds_the_compiled_class_to_the_python_one(kind, message):
    with pytest.raises(InputError, match=message):
        check(kind)


def test_a_metric_must_be_one_of_the_info_keys():
    with pytest.raises(InputError, match="names 'place': add that attribute to its info_keys"):
        check(Walk, metrics={"place": "last"})


@numba.njit
def unchecked(values, index):
    return values[index]  # here


class Late(Walk):
    """It fails in its 600th step, which no probe reaches."""

    def __init__(self, fault):
        super().__init__()
        self.fault, self.age, self.table = fault, 0, np.zeros(1000)

    def advance(self, action, rng):
        self.age += 1
        reward, far = 0.0, 10**9 + rng.integers(5)
        if self.age == 600:
            if self.fault == 0:
                self.trail[3] = 1  # here
            elif self.fault == 1:
                reward = self.table[-far]
            elif self.fault == 2:
                reward = self.table[np.array([0, far])].sum()
            elif self.fault == 3:
                reward = unchecked(self.trail, 3)
            elif self.fault == 4:
                reward = np.nan
            elif self.fault == 5:
                self.place = np.inf
            elif self.fault == 6:
                raise ValueError("the tank is empty")
            elif self.fault == 7:
                reward = np.take_along_axis(self.table, np.array([far]), 0)[0]
            elif self.fault == 8:
                reward = self.table.take(far)
        return reward, self.age % 7 == 0


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (0, f"IndexError: index 3 is out of bounds .*, line {line_of(Late)}"),
        (1, r"IndexError: index -100000000\d is out of bounds"),
        (2, r"IndexError: index 100000000\d is out of bounds"),
        (3, "compiled code raised an error that it does not raise in Python"),
        (4, "its reward is nan"),
        (5, r"its observation\[0\] is inf"),
        (6, "ValueError: the tank is empty"),
        (7, "IndexError"),
        (8, "IndexError"),
    ],
)
def test_an_error_in_training_is_named_with_its_step(fault, message):
    config = config_of({"env.kwargs.fault": fault, "ppo.total_steps": 2048})
    with pytest.raises(RunError, match=rf"step 1200 of train \(seed 0, copy 0\): .*{message}"):
        train(config, source=Late)


class NoneLegal(Walk):
    def __init__(self):
        super().__init__()
        self.age = 0

    def begin(self, rng):
        self.age += 1

    def advance(self, action, rng):
        return 0.0, True

    def mask_actions(self, out):
        out[:] = self.age < 100


def test_a_mask_that_allows_nothing_is_named():
    with pytest.raises(
        RunError, match=r"step 200 of train .* no legal action on the head 'action'"
    ):
        train(config_of({"ppo.total_steps": 2048}), source=NoneLegal)


class BeginsBadly(Walk):
    def begin(self, rng):
        self.trail[self.length] = 0  # here


def test_an_error_in_a_reset_is_named():
    envs = CompiledVecEnv(BeginsBadly(), Env(), None, Interface.of(BeginsBadly()), 1)
    with pytest.raises(Exception, match=f"IndexError.*line {line_of(BeginsBadly)}"):
        envs.reset([0])
