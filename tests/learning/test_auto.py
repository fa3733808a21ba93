"""What `auto` becomes, and that with it a task's units do not matter."""

import itertools
import json
import time
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation, TransformReward
from hypothesis import given
from hypothesis import strategies as st
from projects import TINY
from toy_envs import Counter
from training import advance, config_of, start, toy, train

import ppo_anneal
from ppo_anneal.config.dotted import nest
from ppo_anneal.config.ppo import UNIT_SCALE_VALUES
from ppo_anneal.envs.interface import Interface
from ppo_anneal.pipeline.open_project import open_project
from ppo_anneal.ppo.auto import reward_unit
from ppo_anneal.ppo.checkpoint import decode, encode
from ppo_anneal.ppo.costs import run_seconds
from ppo_anneal.ppo.torch.backend import make_cuda_repeat

pytestmark = pytest.mark.usefixtures("in_process")
WAREHOUSE = {"env.id": "warehouse:Warehouse-v0"}


def resolved(settings):
    with open_project(nest(settings), print) as opened:
        assert not opened.problems
        return opened.project


def arms_of(settings, **study):
    project = resolved(settings | {"ablation": {"studies": {"s": study}}})
    return [arm.config for arm in project.studies["s"].arms]


def test_cartpole_keeps_the_settings_of_version_0_2():
    settings = resolved({}).configured.config.dotted()
    assert [settings[key] for key in UNIT_SCALE_VALUES] == [False, False, True, 10, 0.05]


def cartpole(reward=1.0, scale=1.0, shift=0.0):
    def make():
        env = TransformReward(gymnasium.make("CartPole-v1"), lambda paid: paid * reward)
        space = spaces.Box(-np.inf, np.inf, (4,), np.float64)
        return TransformObservation(env, lambda seen: seen * np.array(scale) + shift, space)

    return make


@pytest.mark.parametrize(
    "units",
    [
        {"reward": 1e-6},
        {"reward": 1e6},
        {"scale": 1000, "shift": 5000},
        {"scale": [1e-6, 1, 1e-6, 1e-3]},
    ],
    ids=str,
)
def test_cartpole_is_solved_in_any_units(units):
    episodes = ppo_anneal.train(cartpole(**units), {"seeds": 1, "evaluate.episodes": 4}).episodes
    assert set(episodes["length"]) == {500}


def test_the_warehouse_is_learned_with_no_settings_and_no_warning():
    result = ppo_anneal.train(WAREHOUSE["env.id"], {"seeds": 1}, out="o")
    assert result.episodes["return"].mean() > 85_000
    assert not len(result.warnings)
    settings = json.loads(Path("o/data/train/run.json").read_text())["settings"]
    assert (settings["env"]["normalize_rewards"], settings["ppo"]["value_clip"]) == (1e4, 1e5)


@pytest.mark.parametrize("backend", ["compiled", "torch"])
@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_a_reward_unit_changes_neither_what_is_learned_nor_what_a_clip_means(unit, backend):
    def rows_for(size, setting):
        own = {"env.normalize_rewards": setting, "ppo.value_clip": 0.01 * size}
        return train(config_of(toy("Counter", reward=size), own), backend=backend)[0][0]

    plain, scaled = rows_for(1.0, False), rows_for(unit, unit)
    assert 0 < plain["train/value_clip_fraction"] == scaled["train/value_clip_fraction"]
    assert scaled["train/approx_kl"] == pytest.approx(plain["train/approx_kl"], rel=0.01)
    assert scaled["train/value_loss"] / unit**2 == pytest.approx(plain["train/value_loss"], 0.01)


@given(st.integers(-9, 9), st.floats(0.4, 3), st.integers(0, 1000))
def test_the_unit_is_the_nearest_power_of_ten_however_rare_rewards_are(power, factor, zeros):
    rewards = np.append(np.zeros(zeros), [factor * 10.0**power, -factor * 10.0**power])
    assert reward_unit(rewards) == float(f"1e{power}")


def test_where_random_play_earns_nothing_training_finds_the_scale():
    config = resolved(toy("Counter", reward=0.0)).configured.config
    assert (config.env.normalize_rewards, config.ppo.value_clip) == (True, 10)


def test_a_written_value_is_obeyed():
    written = {"env.normalize_observations": False, "env.normalize_rewards": False}
    written |= {"env.scale_actions": False, "ppo.value_clip": None, "ppo.entropy_coef": 0.3}
    settings = resolved(WAREHOUSE | written).configured.config.dotted()
    assert {key: settings[key] for key in written} == written


def test_every_arm_gets_its_tasks_values():
    tiny_rewards = {"name": "gymnasium.wrappers:ClipReward", "kwargs": {"max_reward": -1e5}}
    arms = {"a": {}, "b": {"network": {"log_std_init": -0.5}}}
    arms["c"] = {"env": {"train_wrappers": [tiny_rewards]}}
    configs = [config.dotted() for config in arms_of(WAREHOUSE, arms=arms)]
    assert {tuple(each[key] for key in UNIT_SCALE_VALUES) for each in configs} == {
        (True, 1e4, True, 1e5, 0.01)
    }


def test_times_multiplies_what_auto_became_on_each_task():
    configs = arms_of(
        {},
        base={"ppo": {"entropy_coef": {"times": 2}}},
        tasks={"cartpole": {}, "warehouse": nest(WAREHOUSE)},
        arms={"a": {"schedule": {"value_clip_final": {"times": 0.02}}}},
    )
    values = [(c.ppo.entropy_coef, c.ppo.value_clip, c.schedule.value_clip_final) for c in configs]
    assert values == [(0.1, 10, 0.2), (0.02, 1e5, 2000)]


def test_under_a_running_reward_scale_the_clip_is_in_scaled_units():
    tightening = {"schedule": {"value_clip_final": {"times": 0.5}}}
    (config,) = arms_of(WAREHOUSE, arms={"a": tightening | {"env": {"normalize_rewards": True}}})
    assert (config.ppo.value_clip, config.schedule.value_clip_final) == (10, 5)


def test_a_fine_tune_keeps_its_checkpoints_scaling():
    Path("raw.pt").write_bytes(train(config_of(WAREHOUSE, {"env.scale_actions": False}))[1])
    start = {"pretrain.method": "checkpoint", "pretrain.checkpoint": "raw.pt"}
    env = resolved(WAREHOUSE | start).configured.config.env
    assert (env.normalize_observations, env.normalize_rewards, env.scale_actions) == (False,) * 3


def test_a_fault_in_the_random_play_is_named_before_any_work():
    settings = TINY | {"env.kwargs": {"fault": "exception", "fault_step": 400}}
    with pytest.raises(ppo_anneal.InputError, match="the gearbox jammed"):
        ppo_anneal.train("toy_envs:Counter-v0", settings)


def test_an_old_checkpoint_keeps_its_floor_under_the_variance():
    _, data = train(config_of({"env.normalize_observations": True}))
    old = decode(data, "") | {"version": 2}
    old["normalizers"]["observations.variance"] = np.full((1, 4), 1e-12)
    assert (decode(encode(old), "")["normalizers"]["observations.variance"] == 1e-8).all()


@pytest.mark.parametrize(
    ("encoder", "driver_works", "device", "backend"),
    [
        (None, True, "cpu", "compiled"),
        ("cnn", True, "cuda", "torch"),
        ("cnn", False, "cpu", "torch"),
    ],
)
def test_auto_takes_a_gpu_only_for_an_encoder(encoder, driver_works, device, backend, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: driver_works)
    with open_project({"compute": {"device": "auto"}}, print) as opened:
        config = opened.project.configured.config.with_settings({"network.encoder": encoder})
        assert (opened.trainer.device(config), opened.trainer.backend(config)) == (device, backend)


def remark_for(settings):
    with open_project(nest(settings), print) as opened:
        return opened.trainer.cost(opened.project.configured.config).remark


@pytest.mark.parametrize(
    ("step_share", "backend", "ending"),
    [
        (
            0.75,
            "compiled",
            "75% of a run's time. As a CompiledEnv, it would make a run at most"
            " about 4 times as fast.",
        ),
        (0.2, "torch", "20% of a run's time."),
    ],
)
def test_the_environments_share_of_the_time_is_told(step_share, backend, ending, monkeypatch):
    """Only the clock is replaced: a step takes as long as gives that share."""
    settings = toy("Counter") | {"compute.backend": backend}
    config = config_of(settings, base={})
    all_steps = 1.1 * config.updates * config.steps_per_update
    learning = run_seconds(config, Interface.of(Counter()), None, backend, 0) / all_steps
    ticks = itertools.count(step=learning * step_share / (1 - step_share))
    clock = SimpleNamespace(perf_counter=lambda: next(ticks), monotonic=time.monotonic)
    monkeypatch.setattr("ppo_anneal.envs.probe.time", clock)
    assert remark_for(settings) == f"Stepping toy_envs:Counter-v0 in Python takes about {ending}"
    assert remark_for({}) == ""  # CartPole is compiled already


def test_cudnn_is_set_to_repeat(monkeypatch):
    cudnn = torch.backends.cudnn
    for flag, value in {"deterministic": False, "benchmark": True, "allow_tf32": True}.items():
        monkeypatch.setattr(cudnn, flag, value)
    make_cuda_repeat()
    assert (cudnn.deterministic, cudnn.benchmark, cudnn.allow_tf32) == (True, False, False)


def test_pretraining_leaves_unfamiliar_states_no_worse_than_familiar_ones():
    """Each step of random play on Acrobot costs 1, so no state is known to be worse than another.

    A critic that thinks otherwise keeps the policy from swinging up, and the goal is never found.
    """
    settings = {"env.id": "Acrobot-v1", "env.normalize_observations": True}
    config = config_of(settings, {"pretrain.episodes": 24}, base={})
    at_rest, swinging = [1, 0, 1, 0, 0, 0], [[0, 1, -1, 0, 4, -8], [0, -1, -1, 0, -4, 8]]
    for seed in range(3):
        trainer = start(config, seed, "pretrain")
        advance(trainer)
        observations, no_memory = np.float32([at_rest, *swinging]), np.zeros((3, 0), np.float32)
        values = trainer.backend.actor().predict(observations, no_memory)[0]
        familiar, *unfamiliar = trainer.agent.denormalize_values(values)
        assert min(unfamiliar) > familiar - 2  # of about −100
