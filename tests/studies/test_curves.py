"""Curves and their scores favour no arm for its pretraining, its copies or its rollouts."""

import gymnasium
import numpy as np
import pytest
from projects import TINY
from results import arm, study
from toy_envs import Counter

import ppo_anneal

pytestmark = pytest.mark.usefixtures("in_process")
IDLE = TINY | {"pretrain.episodes": 0, "ppo.epochs": 1, "ppo.minibatch_size": 256}


class Lottery(Counter):
    """Actions do nothing. One episode in five wins 1 in 5 steps, and the rest end at 200 with 0."""

    def __init__(self):
        super().__init__(lengths=(5, 200, 200, 200, 200))

    def step(self, action):
        shown, _, ended, truncated, info = super().step(action)
        return shown, float(ended and self.length == 5), ended, truncated, info


class Costly(Counter):
    def __init__(self, gaps=False):
        super().__init__(lengths=(4,))
        self.gaps = gaps

    def step(self, action):
        *outcome, _ = super().step(action)
        return *outcome, {"cost": np.nan if self.gaps and self.total % 2 else 1.0}


gymnasium.register("Lottery-v0", f"{__name__}:Lottery", reward_threshold=0.9)
gymnasium.register("Costly-v0", f"{__name__}:Costly")


def means(result, score):
    return result.scores.groupby("arm")[score].mean().to_dict()


def test_short_episodes_are_not_favoured():
    arms = {
        "eight": {"env.num_envs": 8, "ppo.rollout_steps": 24},
        "sixteen": {"env.num_envs": 16, "ppo.rollout_steps": 24},
        "long_rollouts": {"env.num_envs": 8, "ppo.rollout_steps": 256},
    }
    settings = IDLE | {"seeds": 10, "ppo.total_steps": 6144, "ablation.metric": "return_auc"}
    result = ppo_anneal.compare(f"{__name__}:Lottery-v0", arms, settings)
    assert set(result.verdicts.verdict) == {"inconclusive"}
    for score in ("return_auc", "final_return"):
        assert means(result, score) == pytest.approx(dict.fromkeys(arms, 0.2), abs=0.08)
    assert result.scores.steps_to_threshold.min() > 6144


def test_more_copies_do_not_seem_to_learn_later():
    """The reward rises with the run's progress alone, so all arms learn alike."""
    arms = {
        "few": {"env.num_envs": 2, "ppo.rollout_steps": 64},
        "many": {"env.num_envs": 32, "ppo.rollout_steps": 4},
    }
    rising = {
        "env.kwargs": {"lengths": [50]},
        "env.curriculum": {"reward": {"start": 0, "final": 2}},
    }
    settings = IDLE | rising | {"seeds": 1, "ppo.total_steps": 12_800, "ppo.minibatch_size": 128}
    areas = means(ppo_anneal.compare("toy_envs:Counter-v0", arms, settings), "return_auc")
    assert areas["many"] == pytest.approx(areas["few"], abs=1)  # uncorrected, it is 10 behind


def test_pretrainings_steps_are_charged():
    """Both earn 10 × update + seed, but one begins two updates later."""
    result = study(arm(pretraining_steps=64), arm("none", columns={"train/entropy": 0.5}))
    areas = result.scores["return_auc"]
    assert (areas["constant"][0], areas["none"][0]) == (28, 45)


def test_a_longer_run_does_not_seem_to_learn_faster():
    longer = arm("longer", settings={"ppo.total_steps": 640})
    areas = study(arm(), longer).scores["return_auc"]
    assert areas["longer"].tolist() == areas["constant"].tolist()


def test_the_shipped_pretraining_costs_more_than_it_gains():
    arms = {"constant": {}, "no_pretraining": {"pretrain.episodes": 0}}
    result = ppo_anneal.compare("CartPole-v1", arms, {"seeds": 5})
    areas = result.scores.pivot(index="seed", columns="arm", values="return_auc")
    assert (areas.no_pretraining > areas.constant).all()
    assert result.recommendations.metric.tolist() == ["evaluation_return"]


def test_episodes_too_long_to_finish_give_no_final_return():
    settings = {"seeds": 3, "env.kwargs": {"max_episode_steps": 10_000}, "evaluate.episodes": 1}
    result = ppo_anneal.compare("CartPole-v1", {"constant": {}}, settings)
    assert result.scores.evaluation_return.mean() > 5000
    assert result.scores.final_return.isna().all()
    assert "no final_return" in " ".join(result.warnings.message)


def test_a_cost_that_is_nan_in_some_steps_is_named_and_wins_nothing():
    arms = {"whole": {}, "gaps": {"env.kwargs": {"gaps": True}}}
    settings = TINY | {"seeds": 6, "env.metrics": {"cost": "sum"}, "ablation.metric": "-info/cost"}
    result = ppo_anneal.compare(f"{__name__}:Costly-v0", arms, settings)
    assert result.verdicts.verdict.tolist() == ["inconclusive"]
    assert result.recommendations.arm.tolist() == ["whole"]
    assert "info['cost']: it is NaN" in " ".join(result.warnings.query("arm == 'gaps'").message)
