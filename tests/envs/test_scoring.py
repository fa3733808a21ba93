"""Scores are on the user's terms, whatever shapes the learning."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from projects import TINY
from stable_baselines3.common.monitor import Monitor
from toy_envs import Counter
from training import advance, column, config_of, evaluate, start, toy, train, weights

import ppo_anneal
from ppo_anneal import InputError
from ppo_anneal.config.ppo import Env
from ppo_anneal.envs.probe import probe_environment

CLIP = {"name": "gymnasium.wrappers:ClipReward", "kwargs": {"max_reward": 1}}


class Game(gymnasium.Env):
    """Three lives of four steps, at 25 points a step."""

    action_space = spaces.Discrete(2)
    observation_space = spaces.Box(0, 12, (1,))

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.float32([0]), {}

    def step(self, action):
        self.steps += 1
        return np.float32([self.steps]), 25.0, self.steps == 12, False, {}


class EndAtLostLife(gymnasium.Wrapper):
    over = True

    def reset(self, **kwargs):
        return self.env.reset(**kwargs) if self.over else (np.float32([self.unwrapped.steps]), {})

    def step(self, action):
        observation, reward, self.over, truncated, info = self.env.step(action)
        return observation, reward, self.unwrapped.steps % 4 == 0, truncated, info


@pytest.mark.parametrize("recorder", [wrappers.RecordEpisodeStatistics, Monitor])
def test_the_return_is_the_whole_games_where_info_gives_it(recorder):
    def make():
        return wrappers.ClipReward(EndAtLostLife(recorder(Game())), -1, 1)

    rows, checkpoint = train(config_of(), source=make)
    assert set(column(rows, "train/episode_return")) == {300}
    episodes = evaluate(config_of(), checkpoint, source=make)
    assert [(each["return"], each["length"]) for each in episodes] == [(300, 12)] * 3


@pytest.mark.parametrize("mode", gymnasium.vector.AutoresetMode, ids=str)
def test_the_whole_game_counts_in_a_vector_environment_too(mode):
    def make():
        one = lambda: EndAtLostLife(wrappers.RecordEpisodeStatistics(Game()))  # noqa: E731
        return gymnasium.vector.SyncVectorEnv([one] * 2, autoreset_mode=mode)

    rows, checkpoint = train(config_of(), source=make)
    assert set(column(rows, "train/episode_return")) == {300}
    assert column(evaluate(config_of(), checkpoint, source=make), "return") == [300] * 3


class LongGame(Counter):
    """Lives of three steps. It reports a game only after twenty of them, long after the trial."""

    def step(self, action):
        *result, _ = super().step(action)
        return *result, {"episode": {"r": 300, "l": 60}} if self.total % 60 == 0 else {}


def test_a_report_that_first_comes_in_training_holds_for_evaluation():
    trainer = start(config_of(), source=LongGame)
    advance(trainer)
    assert "may be those of single lives" in trainer.notes[0]
    assert column(evaluate(config_of(), trainer.blobs(), source=LongGame), "return") == [300] * 3


def test_a_train_wrapper_that_changes_observations_earns_a_remark():
    for wrapper, remarks in (("gymnasium.wrappers:NormalizeObservation", 1), (CLIP, 0)):
        traits = probe_environment(Env(train_wrappers=[wrapper]), Game)
        assert ["what the policy observes" in each for each in traits.remarks] == [True] * remarks


def test_train_wrappers_shape_what_is_learned_and_no_score():
    env = toy("Counter", reward=25.0)
    shaped, wrapped = (config_of(env, {f"env.{k}": [CLIP]}) for k in ("train_wrappers", "wrappers"))
    (rows, checkpoint), (wrapped_rows, same) = train(shaped), train(wrapped)
    assert np.array_equal(weights(checkpoint), weights(same))
    assert set(column(wrapped_rows, "train/episode_return")) == {3}
    assert set(column(rows, "train/episode_return")) == {75}
    assert column(evaluate(shaped, checkpoint), "return") == [75] * 3


def test_an_episode_that_a_train_wrapper_cuts_short_is_not_scored():
    limit = {"name": "gymnasium.wrappers:TimeLimit", "kwargs": {"max_episode_steps": 4}}
    config = config_of(toy("Counter", lengths=[2, 9]), {"env.train_wrappers": [limit]})
    rows, checkpoint = train(config)
    assert set(column(rows, "train/episode_return")) == {2}
    assert min(column(rows, "train/cut_episodes")) > 0
    more = config.with_settings({"evaluate.episodes": 9})
    assert set(column(evaluate(more, checkpoint), "return")) == {2, 9}


def test_a_train_wrapper_may_not_change_the_spaces(in_process):
    settings = {"env.train_wrappers": ["gymnasium.wrappers:TimeAwareObservation"]}
    with pytest.raises(InputError, match=r"move that wrapper to env\.wrappers"):
        ppo_anneal.train("CartPole-v1", TINY | settings)


class Costly(Counter):
    def step(self, action):
        observation, _, ended, truncated, _ = super().step(action)
        info = {"step": observation[0], "level": observation[0], "cost": np.array([action])}
        return (
            observation,
            -float(action),
            ended,
            truncated,
            info | ({"won": True} if ended else {}),
        )


def test_keys_of_info_become_curves_columns_and_scores(in_process):
    metrics = {"step": "sum", "level": "Mean", "won": "last", "cost": "sum", "typo": "sum"}
    settings = TINY | {"env.metrics": metrics, "ppo.policy_lr": 0.03}
    run = ppo_anneal.train(Costly, settings)
    for key, value in {"step": 6, "level": 2, "won": 1}.items():
        assert (
            set(run.telemetry[f"train/info/{key}"]) == set(run.episodes[f"info/{key}"]) == {value}
        )
    assert run.warnings.message.str.contains("no step's info had the key").any()

    arms = {"frozen": {"ppo.policy_lr": 0}, "learning": {}}
    settings |= {"seeds": 8, "evaluate": {"deterministic": False, "episodes": 20}}
    for metric, verdict in (("-info/cost", "better"), ("info/cost", "worse")):
        result = ppo_anneal.compare(Costly, arms, settings | {"ablation.metric": metric})
        assert result.verdicts.verdict.tolist() == [verdict]
        assert result.scores["info/cost"].between(0, 3).all()
    with pytest.raises(InputError, match=r"add lost: sum, mean or last to env\.metrics"):
        ppo_anneal.compare(Costly, arms, settings | {"ablation.metric": "info/lost"})
