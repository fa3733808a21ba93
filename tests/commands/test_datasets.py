import json
from pathlib import Path

import gymnasium
import h5py
import minari
import numpy as np
import pandas as pd
import pytest
import toy_envs
from gymnasium.envs.registration import EnvSpec
from minari.data_collector import EpisodeBuffer
from projects import runs, write_params

from ppo_anneal import InputError
from ppo_anneal.envs.datasets import load_dataset
from ppo_anneal.envs.interface import Interface


@pytest.mark.filterwarnings("ignore")
def test_a_dataset_written_by_minari_pretrains_and_logs_held_out_losses(cli, here, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(here / "data"))
    seen = np.random.default_rng(0).normal(size=(3, 6, 4)).astype(np.float32)
    ends = [False] * 4 + [True]
    buffers = [
        EpisodeBuffer(
            observations=own,
            actions=[0, 1, 1, 0, 1],
            rewards=[1.0] * 5,
            terminations=ends,
            truncations=[False] * 5,
        )
        for own in seen
    ]
    minari.create_dataset_from_buffers("logs-v0", buffers, "CartPole-v1")
    episodes = load_dataset(Path("data/logs-v0"), Interface.of(gymnasium.make("CartPole-v1")))
    np.testing.assert_array_equal([own.observations for own in episodes], seen)
    assert (episodes[0].actions.ravel().tolist(), episodes[0].terminated) == ([0, 1, 1, 0, 1], True)

    write_params(
        here,
        {
            "pretrain": {
                "dataset": "data/logs-v0",
                "method": "iql",
                "gradient_steps": 110,
                "episodes": 0,
            }
        },
    )
    cli("train --out a")
    assert (
        pd.read_csv("a/data/pretrain/telemetry.csv")["pretrain/gradient_steps"].tolist()
        == [100, 110] * 2
    )
    assert {f"pretrain/held_out_{name}_loss" for name in ("q", "value", "policy")} <= set(
        runs(here)[1][0].data.metrics
    )


@pytest.mark.parametrize(
    ("action", "observation"),
    [("nested", "nested"), ("multi_discrete", "image"), ("box", "text"), ("discrete", "box")],
)
def test_ours_load_in_minari_and_back(action, observation, cli, monkeypatch, here):
    line = (
        "record --env toy_envs:Spaces-v0 -S"
        f" env.kwargs={{action:{action},observation:{observation}}} --episodes 3 --out"
        " data/ours-v0"
    )
    cli(line)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(here / "data"))
    theirs = minari.load_dataset("ours-v0")
    assert (theirs.total_episodes, theirs.total_steps, bool(theirs[0].truncations[-1])) == (
        3,
        15,
        True,
    )
    interface = Interface.of(toy_envs.Spaces(action, observation))
    episode = load_dataset(Path("data/ours-v0"), interface)[0]
    env = toy_envs.Spaces(action, observation)
    env.reset(seed=0)
    assert [
        env.step(own)[1] for own in interface.actions.decode(episode.actions)
    ] == episode.rewards.tolist()
    assert list(minari.list_local_datasets()) == ["ours-v0"]
    assert "overwrites nothing" in cli(line, code=2)


class Slashed(toy_envs.Spaces):
    def __init__(self):
        super().__init__()
        self.observation_space = gymnasium.spaces.Dict({"arm/angle": self.observation_space})


def test_an_environment_registered_by_class_is_recorded_and_an_odd_space_named(cli, monkeypatch):
    for name, kind in (("ByClass-v0", toy_envs.Counter), ("Slashed-v0", Slashed)):
        monkeypatch.setitem(gymnasium.registry, name, EnvSpec(name, kind))
    assert "mean return 3.0" in cli("record --env ByClass-v0 --out data/a-v0")
    assert len(load_dataset(Path("data/a-v0"), Interface.of(toy_envs.Counter()))) == 20
    assert "a key that Minari cannot store" in cli("record --env Slashed-v0 --out b", code=2)
    one_of = "record --env toy_envs:Spaces-v0 -S env.kwargs.observation=one_of --out b"
    assert "is a OneOf, which Minari cannot store" in cli(one_of, code=2)
    assert not Path("b").exists()


@pytest.mark.parametrize("env_id", ["Taxi-v4", "ppo_anneal/SyntheticSlots-v0"])
def test_masks_are_recorded_and_read_back(env_id, cli):
    cli(f"record --env {env_id} --episodes 1 --out logs-v0")
    (episode,) = load_dataset(Path("logs-v0"), Interface.of(gymnasium.make(env_id)))
    assert 0.2 < episode.action_masks.mean() < 1


@pytest.mark.filterwarnings("ignore")
def test_an_arrow_dataset_is_read_whole_or_refused(here, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(here))
    interface = Interface.of(gymnasium.make("CartPole-v1"))
    for steps in (9, 40_000):
        never = [False] * steps
        seen = np.zeros((steps + 1, 4), np.float32)
        fields = {"actions": [0] * steps, "rewards": [1.0] * steps, "terminations": never}
        buffer = EpisodeBuffer(observations=seen, truncations=never, **fields)
        minari.create_dataset_from_buffers(
            f"n{steps}-v0", [buffer], "CartPole-v1", data_format="arrow"
        )
    assert len(load_dataset(Path("n9-v0"), interface)[0].rewards) == 9
    with pytest.raises(InputError, match=r"episode of 40,000 steps.*hdf5"):
        load_dataset(Path("n40000-v0"), interface)


def test_a_checkpoint_is_recorded_in_the_environment_it_was_made_for(cli, here):
    write_params(here)
    cli("train --out a")
    assert "Wrote 3 episodes" in cli(
        "record a/models/ppo/seed_0.pt --episodes 2 --random-episodes 1 --out d"
    )
    assert "does not match" in cli("record a/models/ppo/seed_0.pt --env Acrobot-v1 --out e", code=2)


@pytest.mark.parametrize(
    ("override", "code", "message"),
    [
        ("evn.id=Pendulum-v1", 2, "did you mean env"),
        ("env.kwargs.fault=reward", 1, "episode 2, at step 1: its reward is nan"),
        ("env.kwargs.fault=observation", 1, "episode 2, at step 1: its observation is not finite"),
        (
            "env.kwargs.fault=exception",
            1,
            "episode 2, at step 1: raised ZeroDivisionError: the gearbox",
        ),
    ],
)
def test_a_mistake_or_a_fault_is_not_recorded(override, code, message, cli, here):
    assert message in cli(f"record --env toy_envs:Counter-v0 -S {override} --out d", code=code)
    assert not list(here.iterdir())


def poison(field, value):
    def damage(data):
        with h5py.File(data / "main_data.hdf5", "r+") as file:
            file[f"episode_1/{field}"][2] = value

    return damage


def restate(**changes):
    def damage(data):
        metadata = json.loads((data / "metadata.json").read_text()) | changes
        (data / "metadata.json").write_text(
            json.dumps({k: v for k, v in metadata.items() if v is not None})
        )

    return damage


@pytest.mark.parametrize(
    ("damage", "settings", "message"),
    [
        (None, {"pretrain.dataset": "nowhere"}, "no such folder"),
        (lambda data: (data / "metadata.json").unlink(), {}, "no Minari dataset"),
        (restate(total_episodes=0), {}, "is empty"),
        (restate(total_steps=10**9), {}, "the limit is 5,000,000"),
        (restate(action_space=None), {}, "does not state"),
        (lambda data: (data / "main_data.hdf5").write_bytes(b"junk"), {}, "is damaged"),
        (poison("rewards", np.nan), {}, "rewards of episode 1, step 2"),
        (poison("observations", np.inf), {}, "observations of episode 1, step 2"),
        (poison("actions", 7), {}, "action outside its space"),
        (None, {"env.id": "Acrobot-v1"}, "has the observation space"),
        (None, {"pretrain.method": "iql", "network.lstm": 4}, "does not support network.lstm"),
        (
            None,
            {"pretrain.method": "iql", "env.id": "ppo_anneal/SyntheticSlots-v0"},
            "does not support factored",
        ),
    ],
)
def test_a_bad_dataset_is_refused_before_training(damage, settings, message, cli, here):
    cli("record --episodes 2 --out logs")
    if damage:
        damage(here / "logs/data")
    write_params(here, {"pretrain.dataset": "logs"} | settings)
    assert message in cli("check", code=2)
    assert message in cli("train --out a", code=2)
    assert not Path("a").exists()


def test_under_dvc_a_dataset_must_be_where_dvc_tracks_it(cli, here):
    cli("record --episodes 2 --out data/logs")
    write_params(here, {"pretrain.dataset": "data/logs"})
    Path("dvc.yaml").touch()
    assert "keep it under data/datasets/" in cli("check", code=2)
