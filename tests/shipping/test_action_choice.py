"""A policy is scored, played, served and exported in the way that works."""

import gymnasium
import numpy as np
import onnxruntime
import pytest
from projects import write_params
from toy_envs import AliasedCorridor
from training import advance, column, config_of, evaluate, start, toy, train

from ppo_anneal import load_policy
from ppo_anneal.ppo.checkpoint import decode

CORRIDOR = toy("AliasedCorridor") | {"ppo.total_steps": 2048, "ppo.policy_lr": 3e-3}


def return_of(act):
    env, total = AliasedCorridor(), 0.0
    observation, done = env.reset(seed=0)[0], False
    while not done:
        observation, reward, terminated, truncated, _ = env.step(act(observation))
        total, done = total + reward, terminated or truncated
    return total


def test_a_policy_that_needs_sampling_is_scored_by_sampling():
    _, checkpoint = train(config_of(CORRIDOR))
    episodes = evaluate(config_of(CORRIDOR, {"evaluate.episodes": 20}), checkpoint)
    assert all(column(episodes, "sampled"))
    assert np.mean(column(episodes, "return")) > -40
    greedy = evaluate(config_of(CORRIDOR, {"evaluate.deterministic": True}), checkpoint)
    assert set(column(greedy, "return")) == {-200}


def test_it_is_played_served_and_exported_by_sampling(cli, here):
    write_params(here, CORRIDOR | {"seeds": 1})
    assert "sampled actions" in cli("train --out o")
    path = "o/models/ppo/seed_0.pt"
    assert "-200" not in cli(f"play {path}").replace("−", "-")
    assert "-200" in cli(f"play {path} --greedy").replace("−", "-")

    policy = load_policy(path)
    assert return_of(policy.act) > -200
    assert return_of(lambda seen: policy.act(seen, deterministic=True)) == -200

    onnxruntime.set_seed(0)
    cli(f"export {path} --out p.onnx")
    seen = np.float32([[1]] * 4000)
    (exported,) = onnxruntime.InferenceSession("p.onnx").run(None, {"observation": seen})
    assert 0.1 < exported.mean() < 0.9
    assert exported.mean() == pytest.approx(policy.act_batch(seen).mean(), abs=0.05)


@pytest.mark.parametrize("seed", range(5))
def test_actions_that_change_nothing_stay_greedy(seed):
    _, checkpoint = train(config_of(toy("Counter", lengths=[1, 5, 30])), seed)
    assert decode(checkpoint, "")["trainer"]["samples_actions"] is False


def test_the_episodes_that_choose_do_not_score():
    seeds = []

    class Noting(gymnasium.Wrapper):
        def reset(self, *, seed=None, options=None):
            seeds.append(seed)
            return self.env.reset(seed=seed)

    def source():
        return Noting(AliasedCorridor())

    trainer = start(config_of(CORRIDOR), source=source)
    seeds.clear()
    advance(trainer)
    before_scoring = set(seeds)
    evaluator = start(config_of(CORRIDOR), 0, "evaluate", trainer.blobs(), source=source)
    seeds.clear()
    advance(evaluator)
    assert seeds
    assert not before_scoring & set(seeds)
