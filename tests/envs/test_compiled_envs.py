"""A `CompiledEnv` does in compiled code what it does in Python."""

import re
import secrets
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from compiled_toys import Everything, Walk
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st
from training import SLOTS, advance, checkpoint_of, config_of, environment_of, evaluate, start
from training import train as train_run

import ppo_anneal
from ppo_anneal.config.ppo import Env
from ppo_anneal.envs.interface import Interface
from ppo_anneal.envs.make_env import Environment, Traits
from ppo_anneal.envs.random_streams import episode_seed
from ppo_anneal.ppo.compiled_envs.check import check_compiled
from ppo_anneal.ppo.compiled_envs.vec_env import CompiledVecEnv, open_copies
from ppo_anneal.ppo.kernels import pcg64
from ppo_anneal.ppo.run_spec import RunSpec

METRICS = {"cost": "sum", "steps": "last", "is_lucky": "mean", "rate": "last"}
RAMPS = {"wind": {"start": 0, "final": 2}, "length": {"start": 4, "final": 9, "integer": True}}
TASKS = {
    "everything": {
        "env.id": "compiled_toys:CompiledUnlimited-v0",
        "env.kwargs": {"wind": 1},
        "env.metrics": METRICS,
        "env.curriculum": RAMPS,
    },
    "time limit and lstm": {"env.id": "compiled_toys:CompiledWalk-v0", "network.lstm": 8},
    "masks": {"env.id": "compiled_toys:CompiledMasked-v0"},
    "observed masks": {"env.id": "compiled_toys:CompiledObservesMask-v0"},
    "table": {"env.id": "compiled_toys:CompiledMarket-v0"},
    "slots": SLOTS,
}
each_task = pytest.mark.parametrize("settings", TASKS.values(), ids=TASKS)


def tried(settings):
    return environment_of(config_of(settings).env.model_dump_json(), True)


def copies_of(settings, count):
    environment = tried(settings)
    return open_copies(environment, Interface(environment.traits.description), count, 0)


def assert_same_rows(ours, theirs):
    for row, other in zip(ours, theirs, strict=True):
        assert row.keys() == other.keys()
        for name, value in other.items():
            assert row[name] == (value and pytest.approx(value, rel=1e-3, abs=1e-4)), name


@each_task
def test_check_accepts_it(settings):
    assert tried(settings).traits.is_compiled
    check_compiled(tried(settings))


@each_task
def test_it_trains_and_evaluates_as_in_python(settings, monkeypatch):
    config = config_of(settings, {"network.lstm_chunk": 4})
    assert isinstance(start(config, tried=True).envs, CompiledVecEnv)
    rows, checkpoint = train_run(config, tried=True)
    episodes = evaluate(config, checkpoint, tried=True)
    monkeypatch.setattr(RunSpec, "steps_in_kernel", False)
    assert_same_rows(rows, train_run(config, tried=True)[0])
    assert_same_rows(episodes, evaluate(config, checkpoint, tried=True))


@each_task
def test_it_resumes_to_the_bit(settings):
    config = config_of(settings, {"network.lstm_chunk": 4})
    rows, checkpoint = train_run(config, tried=True)
    first = start(config, tried=True)
    early = advance(first, 2)
    second = start(config, saved=first.blobs(), tried=True)
    assert early + advance(second) == rows
    assert checkpoint_of(second) == checkpoint


def test_the_compiled_warehouse_is_the_python_one():
    python, compiled = (
        train_run(config_of({"env.id": f"warehouse:{name}-v0"}), tried=True)[0]
        for name in ("Warehouse", "CompiledWarehouse")
    )
    assert python == compiled


def test_the_recipes_in_the_docs_compile_and_do_what_they_say():
    page = (Path(__file__).parents[2] / "docs/compiled-environments.md").read_text()
    names = {"__name__": "recipes"}
    for code in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(code.partition("gymnasium.register")[0], names)
    kind, interface = names["Workshop"], Interface.of(names["Workshop"]())
    check_compiled(Environment(Env(), kind, Traits(interface.description)))

    envs, wait, serve = CompiledVecEnv(kind(), Env(), None, interface, 1), 0, 1
    envs.reset([0])
    assert envs.action_masks[0].tolist() == [[True, False]]
    for _ in range(10):
        envs.step(np.float32([[wait]]))
    state = envs.states.records[0]
    jobs = state["jobs"].copy()
    assert jobs["arrived"].tolist() == list(range(8))
    assert set(jobs["size"]) == {1, 2, 5}
    envs.step(np.float32([[serve]]))
    assert state["jobs"][:7].tolist() == jobs[1:].tolist()
    assert state["stock"].tolist() == [100 - jobs[0]["size"], 19]


@given(st.integers(0, 2**64 - 1))
def test_an_episode_draws_what_numpy_draws_from_its_seed(key):
    envs = copies_of(TASKS["table"], 1)
    envs.reset([key])
    expected = np.random.default_rng(episode_seed(key, 0))
    assert envs.states.records["steps"][0] == expected.integers(100_000 - 10)
    ours = pcg64.as_numpy(envs.copies.generators[0])
    assert ours.bit_generator.state == expected.bit_generator.state


def test_copies_share_a_table_and_keep_apart_what_they_write():
    envs = copies_of(TASKS["table"], 3)
    assert list(envs.states.tables) == ["prices"]
    assert np.shares_memory(envs.states.tables["prices"], envs.env.prices)
    assert envs.state()["states"].nbytes < 3 * 8100
    envs.reset([0, 2, 4])
    envs.step(np.zeros((3, 1), np.float32), np.array([True, False, True]))
    assert envs.states.records["visits"].sum(1).tolist() == [1, 0, 1]


def test_other_arguments_and_other_data_need_no_new_code():
    def address(**kwargs):
        return copies_of(TASKS["table"] | {"env.kwargs": kwargs}, 1).copies.function

    assert address(rows=5000) == address(rows=6000)


@pytest.mark.filterwarnings("ignore:.*(infinity|symmetric|unconventional)")
def test_it_is_an_ordinary_gymnasium_environment():
    check_env(gymnasium.make("CompiledWalk-v0").unwrapped, skip_render_check=True)
    assert Everything().reset(seed=0)[0] in Everything.observation_space


def test_a_wrapper_keeps_it_in_python_and_says_so():
    settings = TASKS["masks"] | {"env.train_wrappers": ["gymnasium.wrappers:NormalizeReward"]}
    assert not isinstance(start(config_of(settings), tried=True).envs, CompiledVecEnv)
    assert tried(settings).traits.remarks == [
        "it is a CompiledEnv, but steps in Python because of the wrapper NormalizeReward"
    ]


def test_a_class_from_a_notebook_trains_and_follows_its_globals(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def mean_return(pay):
        class Paid(Walk):
            def advance(self, action, rng):
                return pay, True

        settings = {"seeds": 1, "ppo.total_steps": 64, "ppo.rollout_steps": 8}
        return ppo_anneal.train(Paid, settings).episodes["return"].mean()

    assert [mean_return(2.0), mean_return(3.0)] == [2, 3]


SCRIPT = """
import mine
from ppo_anneal.config.ppo import Env
from ppo_anneal.envs.interface import Interface
from ppo_anneal.ppo.compiled_envs.compiler import compile_class
from ppo_anneal.ppo.compiled_envs.vec_env import CompiledVecEnv
env = mine.Mine()
envs = CompiledVecEnv(env, Env(), None, Interface.of(env), 1)
envs.reset([0])
print(envs.observations[0, 0], compile_class(env, envs.interface, {}).function.cache_hits)
"""
MINE = """
import helpers
from compiled_toys import Walk
class Mine(Walk):
    def observe(self, out):
        out[0] = helpers.level()
"""


def test_it_compiles_once_in_any_folder_and_again_after_a_change_in_a_helper(tmp_path):
    uuid = secrets.randbits(60)  # so that no earlier run of this test has compiled it

    def run(folder, level):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "mine.py").write_text(f"# {folder}{MINE}")
        helpers = f"LEVEL, NEW = {level}, {uuid}\ndef level():\n    return LEVEL + 0 * NEW"
        (tmp_path / folder / "helpers.py").write_text(helpers)
        script = f"import sys; sys.path.append({str(Path(__file__).parents[1])!r}){SCRIPT}"
        command = [sys.executable, "-c", script]
        return subprocess.check_output(command, cwd=tmp_path / folder, text=True).split()

    assert run("first", 1) == ["1.0", "0"]
    assert run("second", 1) == ["1.0", "1"]
    assert run("third", 2) == ["2.0", "0"]
