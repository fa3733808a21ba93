"""The vector environments of EnvPool, ale-py, SuperSuit and Stable-Baselines3."""

import gymnasium
import numpy as np
import pytest
import supersuit
from gymnasium import spaces
from gymnasium.vector import VectorWrapper
from pettingzoo import ParallelEnv
from stable_baselines3.common.env_util import make_vec_env
from training import advance, column, config_of, evaluate, iterate, start, train

from ppo_anneal import InputError
from ppo_anneal.config.ppo import Env
from ppo_anneal.envs.make_env import find_spec
from ppo_anneal.envs.probe import probe_environment

pytestmark = pytest.mark.filterwarnings("ignore:.*precision lowered")


@pytest.fixture
def pool_of():
    envpool = pytest.importorskip("envpool", reason="it takes 750 MB, so the dev extra lacks it")

    def factory(task, **kwargs):
        def make(num_envs, seed=42):
            return envpool.make_gymnasium(task, num_envs=num_envs, seed=seed, **kwargs)

        return make

    return factory


def test_envpool_gets_each_seed_and_each_round_of_episodes_its_own_starts(pool_of):
    source, config = pool_of("Pendulum-v1"), config_of({"evaluate.episodes": 6})
    first, again, other = (start(config, seed, source=source) for seed in (0, 0, 1))
    assert np.array_equal(first.envs.observations, again.envs.observations)
    assert not np.isin(first.envs.observations, other.envs.observations).any()

    advance(first)
    episodes = evaluate(config, first.blobs(), source=source)
    assert len(set(column(episodes, "return"))) == 6
    interrupted = start(config, 0, "evaluate", first.blobs(), source=source)
    early = advance(interrupted, 2)
    resumed = start(config, 0, "evaluate", first.blobs(), interrupted.blobs(), source=source)
    assert early + advance(resumed) == episodes


@pytest.mark.parametrize("task", ["CartPole-v1", "FrozenLake-v1"])
def test_envpool_without_a_seed_parameter_is_named(pool_of, task):
    (remark,) = probe_environment(Env(), lambda num_envs: pool_of(task)(num_envs)).remarks
    assert "parameter `seed`" in remark
    assert not probe_environment(Env(), pool_of(task)).remarks


def test_envpools_asynchronous_mode_is_refused(pool_of):
    with pytest.raises(InputError, match="leave out its batch_size"):
        probe_environment(Env(), pool_of("CartPole-v1", batch_size=4))


class SeededOnce(VectorWrapper):
    """As EnvPool, it takes a seed only when it is made."""

    def __init__(self, num_envs, seed=42):
        super().__init__(gymnasium.make_vec("CartPole-v1", num_envs))
        self.env.reset(seed=seed)

    def reset(self, *, seed=None, options=None):
        return self.env.reset()


def test_any_vector_environment_that_ignores_the_seed_of_reset_is_seeded_or_named():
    starts = [start(config_of(), seed, source=SeededOnce).envs.observations for seed in (0, 1)]
    assert not np.isin(*starts).any()
    (remark,) = probe_environment(Env(), lambda num_envs: SeededOnce(num_envs)).remarks
    assert "share their starts" in remark


def test_a_seed_parameter_keeps_its_default_where_reset_seeds():
    given = set()

    def make(num_envs, seed=7):
        given.add(seed)
        return gymnasium.make_vec("CartPole-v1", num_envs, "sync")

    train(config_of(), source=make)
    assert given == {7}


def test_ale_is_scored_in_the_games_own_points():
    game = {"env.id": "ale_py:ALE/SpaceInvaders-v5", "env.vector": True, "env.num_envs": 1}
    with pytest.raises(InputError, match="reward_clipping: false") as refusal:
        probe_environment(config_of(game).env, find_spec(game["env.id"]))

    clip = {"name": "gymnasium.wrappers.vector:ClipReward"}
    assert clip["name"] in str(refusal.value)
    clip["kwargs"] = {"min_reward": -1, "max_reward": 1}
    kwargs = {"reward_clipping": False, "img_height": 8, "img_width": 8}
    advice = {"env.kwargs": kwargs, "env.train_wrappers": [clip], "ppo.rollout_steps": 200}
    trainer = start(config_of(game, advice))
    learned_from = iterate(trainer).rollout.rewards
    assert learned_from.max() == 1
    assert trainer.envs.unfinished(0).total_reward >= 5 * learned_from.sum()


class Pair(ParallelEnv):
    """Three steps, in each of which one agent earns 1 and the other 2."""

    metadata = {"name": "pair"}  # noqa: RUF012
    possible_agents = ["a", "b"]  # noqa: RUF012
    render_mode = None

    def observation_space(self, agent):
        return spaces.Box(0, 3, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def for_each(self, value):
        return dict.fromkeys(self.possible_agents, value)

    def reset(self, seed=None, options=None):
        self.agents, self.steps = list(self.possible_agents), 0
        return self.for_each(np.float32([0])), {"a": {}, "b": {}}

    def step(self, actions):
        self.steps += 1
        seen, over = self.for_each(np.float32([self.steps])), self.for_each(self.steps == 3)
        infos = {agent: {"cost": 1.0} for agent in self.agents}
        return seen, {"a": 1.0, "b": 2.0}, self.for_each(False), over, infos


def supersuit_games(base_class="gymnasium"):
    game = supersuit.pettingzoo_env_to_vec_env_v1(Pair())
    return supersuit.concat_vec_envs_v1(game, 2, base_class=base_class)


def test_supersuit_trains_with_its_returns_and_final_observations():
    config = config_of({"env.num_envs": 4, "ppo.rollout_steps": 3, "env.metrics": {"cost": "sum"}})
    trainer = start(config, source=supersuit_games)
    (row,) = advance(trainer, 1)
    assert (row["train/episode_return"], row["train/info/cost"]) == (4.5, 3)
    assert (trainer.envs.final_obs == 3).all()
    assert (trainer.envs.observations == 0).all()


@pytest.mark.parametrize(
    "source", [lambda: make_vec_env("CartPole-v1", 2), lambda: supersuit_games("stable_baselines3")]
)
def test_a_stable_baselines3_vec_env_is_refused_with_a_remedy(source):
    with pytest.raises(InputError, match=r"gymnasium\.make.*base_class='gymnasium'"):
        probe_environment(Env(), source)
