"""A `CompiledEnv` that is wrong gets a sentence that names the line, and never a wrong number."""

import inspect
import random
import re
import statistics
from collections import deque
from dataclasses import dataclass
from enum import Enum

import numba
import numpy as np
import pytest
from compiled_toys import Walk
from gymnasium import spaces
from training import config_of, train

from ppo_anneal.config.ppo import Env
from ppo_anneal.envs.compiled_env import python_parts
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
    """self.costs is a list: use a NumPy array"""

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
    """self.np_random is not there: draw from the argument rng"""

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
    """move it to the top of the file"""

    def begin(self, rng):
        import math  # here

        self.place = math.pi


class MakesAView(Rebinds):
    """make it a property if it is a view"""

    def __init__(self):
        super().__init__()
        self.state = np.zeros(6)

    def begin(self, rng):
        self.trail = self.state[:3]  # here


class AssignsAnotherArray(MakesAView):
    """an array keeps its place"""

    def begin(self, rng):
        state = self.state
        state += 1
        self.trail = state  # here


class LoopsOverANumber(Walk):
    """cannot loop over int64: loop over a range"""

    def begin(self, rng):
        for _ in self.length:  # here
            self.place += 1


UNCOMPILABLE = [
    *(Truncates, SetsLate, HoldsList, Rebinds, ChangesText, DrawsFromNumpy, DrawsFromPython),
    *(DrawsFromSelf, CallsSuper, FailsInAHelper, MixesTypes, IndexesFlat, Imports),
    *(MakesAView, AssignsAnotherArray, LoopsOverANumber),
]


@pytest.mark.parametrize("kind", UNCOMPILABLE)
def test_code_that_cannot_be_compiled_is_named_by_its_line(kind):
    with pytest.raises(InputError) as caught:
        check(kind)
    message = str(caught.value)
    assert f"line {line_of(kind)} of {__file__} (`" in message
    assert kind.__doc__ in message
    assert message.count("\n") == 1


class Status(Enum):
    IDLE, BUSY = "idle", "busy"


@dataclass
class Job:
    size: float


FEES = {"small": 1.0, "large": 3.0}


class Unported(Walk):
    """Each comment is a part of what `check` must say of its line."""

    def __init__(self):
        super().__init__()
        self.queue, self.stock, self.status = deque(), {"bolts": 3}, Status.IDLE
        self.current = Job(0.0)

    def begin(self, rng):
        self.queue.clear()  # keep a queue in a NumPy array
        self.status = Status.IDLE  # make its class an IntEnum
        self.steps = 0.5  # start it there as 0.0

    def advance(self, action, rng):
        size = random.choice([1.0, 2.0])  # rng.choice(array)
        job = Job(size)  # structured dtype
        for waiting in self.queue:  # keep a queue in a NumPy array
            size += waiting.size
        self.stock["bolts"] -= 1  # an IntEnum of the keys
        load = sum(each for each in self.trail)  # write a for loop
        return self.fee(job) + load, False

    def fee(self, job):
        return job.size * FEES["small"]  # FEES is a dict

    def observe(self, out):
        out[0] = self.current.size  # structured dtype
        out[1] = self.place + "m"  # Numba has no add

    def action_masks(self):  # define mask_actions(self, out)
        return [True, len(self.queue) > 0]  # keep a queue in a NumPy array


def test_all_that_cannot_be_compiled_is_listed_at_once():
    lines, first = inspect.getsourcelines(Unported)
    expected = {
        first + i: line.split("# ")[1].strip() for i, line in enumerate(lines) if "# " in line
    }
    assert not python_parts(Unported())
    with pytest.raises(InputError) as caught:
        check(Unported)
    listed = re.findall(r"- line (\d+) of .*`\): (.*)", str(caught.value))
    assert [int(line) for line, _ in listed] == list(expected)
    for line, reason in listed:
        assert expected[int(line)] in reason


START = np.zeros(3)


class Shares(Walk):
    def __init__(self, way="view"):
        super().__init__()
        self.trail = START if way == "global" else self.trail
        self.position = {"view": self.trail[:1], "same": self.trail}.get(way, np.zeros(1))

    def advance(self, action, rng):
        self.position[0] += 1
        self.trail[2] = START[0]
        return self.trail[0], False


@pytest.mark.parametrize(
    ("way", "message"),
    [
        ("view", "self.position shares its memory with self.trail"),
        ("same", "self.position shares its memory with self.trail"),
        ("global", "self.trail shares its memory with START"),
    ],
)
def test_attributes_that_share_memory_are_named(way, message):
    with pytest.raises(InputError, match=message):
        check(Shares, kwargs={"way": way})


class ReadsAView(Walk):
    def __init__(self):
        super().__init__()
        self.prices = np.arange(14.0).reshape(7, 2)
        self.asks = self.prices[:, 1]

    def observe(self, out):
        out[0], out[1] = self.asks[self.steps % 7], self.prices[self.steps % 7, 0]


def test_views_that_are_only_read_may_share_memory():
    envs = CompiledVecEnv(ReadsAView(), Env(), None, Interface.of(ReadsAView()), 1)
    envs.reset([0])
    envs.step(np.zeros((1, 1), np.float32))
    assert envs.observations[0].tolist() == [3, 2]


class WritesRecords(Walk):
    def __init__(self):
        super().__init__()
        self.jobs, self.links = np.zeros(1000, [("age", float)]), np.zeros((30, 30))
        self.routes = np.zeros(1000, [("stops", float, 2)])

    def begin(self, rng):
        self.jobs[0]["age"] += 1
        self.routes[0]["stops"][0] += 1
        np.fill_diagonal(self.links, 1)


def test_copies_keep_apart_large_arrays_that_numba_would_not_guard():
    envs = CompiledVecEnv(WritesRecords(), Env(), None, Interface.of(WritesRecords()), 2)
    envs.reset([0, 1])
    assert not envs.states.tables
    assert envs.states.records["jobs"]["age"][:, 0].tolist() == [1, 1]


class GoesWrongLate(Walk):
    """Compiled code gives another result than Python would at step 1,200, the episode's last."""

    def __init__(self, fault=0):
        super().__init__()
        self.fault, self.level = fault, np.full(1, 200, np.uint8)

    def advance(self, action, rng):
        self.steps += 1
        if self.steps < 1200:
            return 0.0, False
        if self.fault == 0:
            reward = 100.0 * 2 ** (1197 - self.steps)
        elif self.fault == 1:
            reward = pow(2, 1197 - self.steps)
        elif self.fault == 2:
            reward = self.steps**7
        elif self.fault == 3:
            reward = self.steps << 60
        elif self.fault == 4:
            reward = self.steps * 10**18
        elif self.fault == 5:
            reward = self.steps + (2**63 - 1)
        elif self.fault == 6:
            reward = -self.steps - (2**63 - 1)
        else:
            reward = self.level[0] + self.level[0]
        return reward, True


@pytest.mark.filterwarnings("ignore:overflow encountered")
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (0, r"`reward = 100.0 \* 2 .*` in advance raises an integer to a negative power.*2.0"),
        (7, "after 1200 random steps, the reward is 400 in compiled code and 144 in Python"),
    ],
)
def test_check_plays_to_the_end_of_an_episode(fault, message):
    with pytest.raises(InputError, match=message):
        check(GoesWrongLate, kwargs={"fault": fault})


@pytest.mark.parametrize("fault", range(7))
def test_integers_that_go_wrong_where_no_check_came_stop_the_training(fault):
    config = config_of({"env.kwargs.fault": fault, "ppo.total_steps": 4096})
    message = "negative power" if fault < 2 else "overflows a 64-bit integer"
    with pytest.raises(RunError, match=f"step 2400 of train .*`reward = .*{message}"):
        train(config, source=GoesWrongLate)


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
        (Overflows, r"`self.length \*= 1000` in advance overflows a 64-bit integer"),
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
