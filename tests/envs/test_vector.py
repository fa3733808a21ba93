"""Gymnasium's vector environments, in each autoreset mode."""

import multiprocessing

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper
from gymnasium.wrappers.vector import DictInfoToList, RecordEpisodeStatistics
from projects import TINY
from toy_envs import Counter, Masked, Spaces, TwoHeads
from training import BACKENDS, advance, column, config_of, evaluate, iterate, start, train

import ppo_anneal
from ppo_anneal import InputError
from ppo_anneal.config.ppo import Env
from ppo_anneal.envs.probe import probe_environment

in_every_mode = pytest.mark.parametrize("mode", AutoresetMode, ids=lambda mode: mode.name)


def vector_of(make, mode):
    return lambda num_envs: SyncVectorEnv([make] * num_envs, autoreset_mode=mode)


class Fresh(Counter):
    """Gymnasium's own vector environment keeps the final observation without copying it."""

    def step(self, action):
        observation, *rest = super().step(action)
        return observation.copy(), *rest


@in_every_mode
@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("lstm", [None, 4])
@pytest.mark.parametrize("ending", ["terminated", "truncated"])
def test_it_gives_the_data_of_single_environments(ending, lstm, backend, mode):
    """No filler step, the right values at time limits, and the right LSTM states."""
    frozen = {"ppo.policy_lr": 0, "ppo.value_lr": 0, "ppo.normalize_values": False}
    config = config_of(frozen, {"network.lstm": lstm})

    def make():
        return Fresh(ending=ending)

    single, vector = (
        start(config, source=source, backend=backend) for source in (make, vector_of(make, mode))
    )
    for _ in range(3):  # rollouts end at each step of an episode
        ours, expected = iterate(vector).batch, iterate(single).batch
        for field in ("observations", "lstm_states", "episode_starts", "old_values", "returns"):
            np.testing.assert_allclose(getattr(ours, field), getattr(expected, field), atol=1e-6)
    assert vector.envs.finished == single.envs.finished


@in_every_mode
def test_copies_that_end_at_different_times_leave_no_filler(mode):
    source = vector_of(lambda: Fresh(lengths=[1, 2, 7]), mode)
    trainer = start(config_of({"env.num_envs": 5}), source=source)
    for _ in range(3):
        rollout = iterate(trainer).rollout
        counts = rollout.observations[..., 0]
        assert (rollout.rewards == 1).all()
        assert np.array_equal(counts[1:], np.where(rollout.done[:-1], 0, counts[:-1] + 1))
    assert {episode[1:3] for episode in trainer.envs.finished} == {(1, 1), (2, 2), (7, 7)}


@in_every_mode
@pytest.mark.parametrize(
    "make",
    [Masked, lambda: Spaces("nested", "nested")],
    ids=["masks", "nested spaces"],
)
def test_masks_and_nested_spaces_hold(make, mode):
    rows, checkpoint = train(config_of(), source=vector_of(make, mode))  # it rejects a bad action
    assert not any(column(rows, "diverged"))
    episodes = evaluate(config_of(), checkpoint, source=vector_of(make, mode))
    assert column(episodes, "episode") == [0, 1, 2]


def test_an_environments_own_vector_entry_point_learns_and_repeats():
    config = config_of({"env.vector": True, "ppo.total_steps": 16_384}, base={})
    rows, checkpoint = train(config)
    assert np.mean(column(evaluate(config, checkpoint), "return")) > 200
    assert advance(start(config), 1) == rows[:1]


def test_resuming_starts_fresh_episodes_and_says_so():
    config = config_of({"env.vector": True})
    trainer = start(config)
    advance(trainer, 2)
    resumed = start(config, saved=trainer.blobs())
    assert np.array_equal(resumed.agent.weights, trainer.agent.weights)
    assert (len(advance(resumed)), resumed.deterministic) == (2, False)
    assert "fresh episodes" in resumed.notes[0]


def test_a_factory_chooses_its_number_of_copies(in_process):
    settings = {key: value for key, value in TINY.items() if key != "env.num_envs"}
    result = ppo_anneal.train(lambda: gymnasium.make_vec("CartPole-v1", 3, "sync"), settings)
    assert result.telemetry.step.tolist() == [96, 192] * 2
    with pytest.raises(InputError, match=r"env\.num_envs = 2, but .* has 3 copies"):
        ppo_anneal.train(lambda: gymnasium.make_vec("CartPole-v1", 3, "sync"), TINY)
    with pytest.raises(InputError, match="no vector_entry_point"):
        ppo_anneal.train("Pendulum-v1", TINY | {"env.vector": True})


@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
def test_the_copies_masks_and_table_of_heads_are_read(kind):
    rows, _ = train(config_of(), source=lambda: kind([lambda: Masked(method=True)] * 2))
    assert rows[0]["train/entropy"] == pytest.approx(np.log(2), abs=1e-2)
    rows, _ = train(config_of(), source=lambda: kind([TwoHeads] * 2))
    assert rows[0]["train/entropy/spare"] is None


def test_copies_in_subprocesses_that_share_their_random_numbers_earn_a_remark():
    class NumpyRandom(Fresh):
        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, np.random.normal(), *rest

    for make, remarks in ((NumpyRandom, 1), (Fresh, 0)):
        traits = probe_environment(Env(), lambda make=make: AsyncVectorEnv([make] * 2))
        assert ["same numbers" in remark for remark in traits.remarks] == [True] * remarks


@in_every_mode
def test_recorded_statistics_are_those_of_whole_episodes(mode):
    """With autoreset disabled, Gymnasium's wrapper took one copy's reset for that of all."""
    plain = vector_of(lambda: gymnasium.make("CartPole-v1"), mode)
    config = config_of({"env.num_envs": 8, "ppo.rollout_steps": 64, "ppo.total_steps": 1024})
    expected, _ = train(config, source=plain)
    rows, _ = train(config, source=lambda num_envs: RecordEpisodeStatistics(plain(num_envs)))
    assert column(rows, "train/episode_return") == column(expected, "train/episode_return")


class Bonus(VectorWrapper):
    bonus = 0.0

    def step(self, actions):
        observations, rewards, *rest = self.env.step(actions)
        return observations, rewards + self.bonus, *rest


def test_a_curriculum_moves_the_attribute_of_a_vector_wrapper():
    config = config_of({"env.curriculum": {"bonus": {"start": 0, "final": 3}}})
    trainer = start(config, source=lambda: Bonus(vector_of(Fresh, AutoresetMode.SAME_STEP)(2)))
    assert [iterate(trainer).rollout.rewards.mean() for _ in range(4)] == [1, 2, 3, 4]


class Reporting(Fresh):
    def __init__(self, slot):
        super().__init__()
        self.slot = slot

    def step(self, action):
        return *super().step(action)[:4], {"by_slot": {self.slot: 1.0}, "cost": 2.0}


@in_every_mode
@pytest.mark.parametrize("as_list", [False, True])
def test_infos_may_have_integer_keys_or_come_as_a_list(mode, as_list):
    def make(num_envs):
        if as_list:  # Gymnasium's wrapper takes only text as keys
            return DictInfoToList(vector_of(lambda: Reporting("a"), mode)(num_envs))
        return vector_of(lambda: Reporting(7), mode)(num_envs)

    rows, _ = train(config_of({"env.metrics": {"cost": "sum"}}), source=make)
    assert set(column(rows, "train/info/cost")) == {6}


def test_a_daemon_such_as_a_dask_worker_can_make_an_async_vector_env(monkeypatch):
    monkeypatch.setattr(multiprocessing.current_process(), "daemon", True)
    traits = probe_environment(Env(), lambda: AsyncVectorEnv([Fresh] * 2))
    assert (traits.in_subprocesses, multiprocessing.current_process().daemon) == (True, True)
