"""Environments as people write them: each is read as it was meant, or named before any work."""

import random
import threading
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from filelock import FileLock
from gymnasium import spaces
from projects import TINY, write_params
from toy_envs import Counter, ObservedMask
from training import column, config_of, evaluate, start, toy, train

import ppo_anneal
from ppo_anneal import InputError, RunError
from ppo_anneal.config.ppo import Env
from ppo_anneal.envs.probe import probe_environment

PICTURE = spaces.Box(0, 255, (6, 6, 3), np.uint8)
PAIR = spaces.Dict(a=spaces.Discrete(2), b=spaces.Box(0, 1, (1,)))


class Scripted(gymnasium.Env):
    """From step `after` on, `step` returns what `change` makes of its proper result."""

    action_space = spaces.Discrete(2)

    def __init__(self, change=tuple, space=None, after=0, reset=tuple):
        self.observation_space = space or spaces.Box(-9, 9, (2,))
        self.change, self.after, self.change_reset, self.steps = change, after, reset, 0
        self.shown = spaces.unflatten(
            self.observation_space, np.eye(spaces.flatdim(self.observation_space))[0]
        )

    def reset(self, *, seed=None, options=None):
        return self.change_reset([self.shown, {}])

    def step(self, action):
        self.steps += 1
        result = [self.shown, 1.0, self.steps % 4 == 0, False, {}]
        return self.change(result) if self.steps > self.after else tuple(result)


def replacing(index, value):
    return lambda result: (*result[:index], value, *result[index + 1 :])


BROKEN = {
    "-1 for a Discrete": ({"space": spaces.Discrete(6), "change": replacing(0, -1)}, "it is -1"),
    "channels first": (
        {"space": PICTURE, "change": replacing(0, np.zeros((3, 6, 6), np.uint8))},
        r"its shape is \(3, 6, 6\), not \(6, 6, 3\).*Correct the observation",
    ),
    "a missing key": ({"space": PAIR, "change": replacing(0, {"a": 0})}, r"\['b'\] is missing"),
    "no observation": ({"change": replacing(0, None)}, "its observation.*it is None"),
    "four values": ({"change": lambda result: result[:4]}, "4 values, not five: return obs"),
    "no info": ({"change": replacing(4, None)}, "info that step returned is None.*return {}"),
    "no reward": ({"change": replacing(1, None)}, "reward is None, not one number"),
    "a vector reward": ({"change": replacing(1, np.ones(2))}, "reward is array.*return a float"),
    "info for truncated": ({"change": replacing(3, {})}, "truncated is {}, not true or false"),
    "a bad mask": ({"change": replacing(4, {"action_mask": [1]})}, "mask for action has shape"),
}


@pytest.mark.parametrize("case", BROKEN)
def test_a_break_of_the_contract_is_named_before_any_work_or_when_it_comes(case):
    kwargs, message = BROKEN[case]
    with pytest.raises(InputError, match=f"env.id = 'Mine-v0'.*{message}"):
        probe_environment(Env(id="Mine-v0"), lambda: Scripted(**kwargs))
    with pytest.raises(RunError, match=f"failed at step 1[01]\\d of train.*{message}"):
        train(config_of(), source=lambda: Scripted(**kwargs, after=52))


@pytest.mark.parametrize("shape", [(2,), (3,)], ids=["a pair of numbers", "three"])
def test_a_reset_that_gives_only_the_observation_is_named(shape):
    env = {"space": spaces.Box(-9, 9, shape), "reset": lambda result: result[0]}
    with pytest.raises(InputError, match=r"return observation, \{\}"):
        probe_environment(Env(), lambda: Scripted(**env))


def test_check_steps_the_environment_and_sees_through_gymnasiums_wrappers(cli, here):
    Path("src/user_envs").mkdir(parents=True)
    Path("src/user_envs/old.py").write_text(
        "import gymnasium, toy_envs\n"
        "class Old(toy_envs.Counter):\n"
        "    def step(self, action): return self.shown, 1.0, False, {}\n"
        "gymnasium.register('Old-v0', Old, max_episode_steps=9)"
    )
    write_params(here, {"env.id": "user_envs.old:Old-v0"})
    for command in ("check", "train"):
        assert "Old-v0': step returned four values" in cli(command, code=2)
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    "change",
    [
        replacing(0, [1, 0]),
        replacing(0, np.array([[1.0, 0]])),
        replacing(1, 1),
        replacing(1, np.float32([1])),
        replacing(3, np.int64(0)),
        list,
    ],
)
def test_what_can_be_read_in_one_way_is_read(change):
    assert train(config_of(), source=lambda: Scripted(change)) == train(
        config_of(), source=Scripted
    )


def test_minigrids_mission_is_named_with_the_wrapper_to_use(cli, here):
    write_params(here, {"env.id": "minigrid:MiniGrid-Empty-5x5-v0"})
    output = cli("check", code=2)
    assert "observation['mission'] is a MissionSpace" in output
    assert "minigrid.wrappers:ImgObsWrapper" in output
    wrappers = output.partition("env.wrappers: ")[2].partition(", or keep")[0]
    Path("params.yaml").write_text(
        f"env:\n  id: minigrid:MiniGrid-Empty-5x5-v0\n  wrappers: {wrappers}"
    )
    assert "valid" in cli("check")


class MaskedBits(Counter):
    action_space = spaces.MultiBinary(3)
    taken = set()  # noqa: RUF012

    def action_masks(self):
        return np.int8([0, 1, 2])

    def step(self, action):
        self.taken.add(tuple(action))
        return super().step(action)


def test_a_mask_in_the_observation_is_obeyed():
    rows, checkpoint = train(config_of({"ppo.policy_lr": 0}), source=ObservedMask)
    assert rows[0]["train/entropy"] == pytest.approx(np.log(2), abs=1e-3)
    sampling = config_of({"evaluate.deterministic": False, "evaluate.episodes": 20})
    assert len(evaluate(sampling, checkpoint, source=ObservedMask)) == 20


def test_gymnasiums_own_multibinary_mask_is_obeyed():
    train(config_of(), source=MaskedBits)
    assert MaskedBits.taken == {(0, 1, 0), (0, 1, 1)}


@pytest.mark.parametrize("seeds_them", [False, True])
def test_global_random_state_repeats_for_each_run(seeds_them):
    config, results = config_of(toy("GlobalRandom", seeds_them=seeds_them)), []
    for disturbance in (1, 2):
        np.random.seed(disturbance)
        random.seed(disturbance)
        train(config, seed=disturbance, tried=True)
        results.append(train(config, tried=True))
    assert results[0] == results[1]
    assert len(set(column(results[0][0], "train/episode_return"))) == 4


def test_an_environment_that_cannot_repeat_earns_a_warning(in_process, capsys):
    result = ppo_anneal.train("toy_envs:Unrepeatable-v0", TINY)
    assert "results cannot repeat" in capsys.readouterr().err
    assert result.warnings.message.str.contains("results cannot repeat").any()


class Exclusive(Counter):
    """A file lock allows one instance."""

    def __init__(self):
        super().__init__()
        self.lock = FileLock("rig.lock", blocking=False, thread_local=False)
        self.lock.acquire()

    def close(self):
        self.lock.release()


def test_a_rig_that_allows_one_instance(in_process):
    settings = TINY | {"env.num_envs": 1, "compute.workers": 2, "evaluate.episodes": 5}
    with pytest.raises(InputError, match=r"second instance cannot exist.*env\.max_instances"):
        ppo_anneal.train(Exclusive, settings)
    result = ppo_anneal.train(Exclusive, settings | {"env.max_instances": 1})
    assert result.episodes["return"].tolist() == [3] * 10
    with pytest.raises(InputError, match=r"too few for env\.num_envs = 2"):
        ppo_anneal.train(Exclusive, TINY | {"env.max_instances": 1})


def test_a_step_that_never_returns_is_warned_of_and_ended(here, monkeypatch, capsys):
    monkeypatch.setattr("ppo_anneal.runner.workers.watchdog.FIRST_WARNING_SECONDS", 0.3)
    settings = {"env.kwargs": {"fault": "hang", "fault_step": 60}, "env.timeout": 1.5}
    with pytest.raises(RunError, match=r"Counter-v0 has not returned from its step within env\."):
        ppo_anneal.train("toy_envs:Counter-v0", TINY | settings)
    assert "has not returned from its step for" in capsys.readouterr().err


def test_a_wrapper_that_needs_an_array_gets_one():
    ends = {"min_action": [0.0], "max_action": [1.0]}
    wrapper = {"name": "gymnasium.wrappers:RescaleAction", "kwargs": ends}
    trainer = start(config_of({"env.id": "Pendulum-v1", "env.wrappers": [wrapper]}), tried=True)
    assert trainer.interface.actions.space == spaces.Box(0, 1, (1,))


def test_a_factory_that_closes_over_a_lock_is_named(in_process):
    lock = threading.Lock()
    with pytest.raises(InputError, match=r"cannot be sent to a worker.*Make locks"):
        ppo_anneal.train(lambda: lock and Counter(), TINY)


class Stubborn(Counter):
    def close(self):
        raise OSError("the window is gone")


def test_a_close_that_raises_costs_a_remark(in_process, capsys):
    assert len(ppo_anneal.train(Stubborn, TINY).episodes) == 4
    assert "its close() raised OSError: the window is gone" in capsys.readouterr().err


class Thermostat(gymnasium.Env):
    action_space = spaces.Box(50, 900, (1,))
    observation_space = spaces.Box(0, 1, (1,))

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.float32([0]), {}

    def step(self, action):
        self.steps += 1
        return np.float32([self.steps / 5]), -abs(action[0] - 400) / 100, self.steps == 5, False, {}


def test_an_action_far_from_zero_is_learned_unless_scaling_is_off():
    returns = {}
    for scale in ("auto", False):
        config = config_of({"ppo.total_steps": 10_000, "env.scale_actions": scale}, base={})
        episodes = evaluate(config, train(config, source=Thermostat)[1], source=Thermostat)
        returns[scale] = np.mean(column(episodes, "return"))
    assert returns["auto"] > -2.5
    assert returns[False] == -17.5


def observing_a_mask(action_space, mask):
    def make():
        env = Scripted(space=spaces.Dict(action_mask=spaces.MultiBinary(len(mask))))
        env.shown, env.action_space = {"action_mask": np.int8(mask)}, action_space
        return env

    return make


def test_an_observed_mask_of_bits_says_which_may_be_set():
    rows, _ = train(config_of(), source=observing_a_mask(spaces.MultiBinary(3), [1, 0, 1]))
    assert rows[0]["train/entropy"] == pytest.approx(2 * np.log(2), abs=1e-2)


def test_an_observed_mask_that_fits_no_action_is_only_observed():
    make = observing_a_mask(spaces.Box(-1, 1, (2,)), [1, 0])
    assert "masks nothing" in probe_environment(Env(), make).remarks[0]
    assert len(train(config_of(), source=make)[0]) == 4


def test_randomness_at_the_end_of_a_long_episode_is_noticed():
    def lottery(result):
        return result[0], np.random.default_rng().random(), True, False, {}

    class Long(Scripted):
        def step(self, action):
            observation, reward, _, *rest = super().step(action)
            return observation, reward, self.steps > 90, *rest

    assert not probe_environment(Env(), lambda: Long(lottery, after=90)).deterministic


def test_a_factorys_environment_has_a_spec():
    class Curious(Counter):
        def reset(self, **kwargs):
            self.reward = self.spec.max_episode_steps
            return super().reset(**kwargs)

    rows, _ = train(config_of({"env.kwargs.max_episode_steps": 2}), source=Curious)
    assert rows[0]["train/episode_return"] == 4
