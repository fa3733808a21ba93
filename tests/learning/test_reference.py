"""`evaluate.reference`: the user's own rule, on the episodes that score the policy."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from projects import TINY
from training import column, config_of, evaluate, train

import ppo_anneal
from ppo_anneal import InputError, Policy
from ppo_anneal.ppo.checkpoint import decode

RULES = """
def balance(observation):
    return int(observation[2] + {gain} * observation[3] > 0)
"""


def out_of_range(observation):
    return 2


def reads_env(observation, env):
    return int(env.state[2] > 0)


def broken(observation):
    return observation["angle"]


@pytest.mark.parametrize("env", [{}, {"env.kwargs.g": 10.0}], ids=["ours", "python"])
def test_it_plays_the_policys_own_episodes(env):
    """A rule that does what the policy does gets its returns, episode by episode."""
    config = config_of(env, {"env.id": "Pendulum-v1", "evaluate.deterministic": True})
    config = config.with_settings({"evaluate.max_episode_steps": 30})
    checkpoint = train(config)[1]
    rows = evaluate(config, checkpoint, reference=Policy(decode(checkpoint, "")).act)
    policy, rule = ([row[name] for row in rows] for name in ("return", "reference_return"))
    assert np.ptp(rule) > 10
    assert rule == pytest.approx(policy, rel=1e-4)


def test_it_sees_and_gives_what_gymnasium_does():
    def order_up_to(observation):
        assert gymnasium.make("warehouse:Warehouse-v0").observation_space.contains(observation)
        return 390 - observation["stock"] - observation["on_order"].sum()

    config = config_of({"env.id": "warehouse:Warehouse-v0", "evaluate.episodes": 1})
    (row,) = evaluate(config, train(config)[1], reference=order_up_to)
    assert 50_000 < row["reference_return"] < 110_000


@pytest.mark.parametrize("env", ["Warehouse", "CompiledWarehouse"])
def test_a_rule_that_reads_the_environment_plays_the_same_episodes(env):
    def from_observation(observation):
        return 390 - observation["stock"] - observation["on_order"].sum()

    def from_simulator(observation, env):
        assert env.day == env.unwrapped.day
        return [390 - env.stock - sum(env.on_order)]

    config = config_of({"env.id": f"warehouse:{env}-v0", "evaluate.episodes": 6})
    checkpoint = train(config, tried=True)[1]
    seen, read = (
        column(evaluate(config, checkpoint, tried=True, reference=rule), "reference_return")
        for rule in (from_observation, from_simulator)
    )
    assert len(set(seen)) == 6
    assert read == pytest.approx(seen)


def test_it_is_asked_only_about_episodes_under_way():
    """Resumed at the last episode, 63 compiled copies have never been reset."""
    asked = []
    config = config_of({"evaluate.episodes": 65})
    saved = {"state": json.dumps({"episodes": 64}).encode()}
    (row,) = evaluate(
        config, train(config)[1], saved=saved, reference=lambda seen: asked.append(seen) or 0
    )
    assert len(asked) == row["reference_return"]
    assert all(seen.any() for seen in asked)


def test_a_rule_gets_the_masks_of_a_wrapper_and_has_metrics_of_its_own():
    class Tolled(gymnasium.Wrapper):
        def action_masks(self):
            return np.array([False, True])

        def step(self, action):
            *result, info = self.env.step(action)
            return *result, info | {"toll": 3 * action}

    def source():
        return Tolled(gymnasium.make("CartPole-v1", max_episode_steps=5))

    def first_legal(observation, env=None):
        return env.action_masks().argmax()

    config = config_of({"env.metrics": {"toll": "sum"}})
    checkpoint = train(config, source=source)[1]
    rows = evaluate(config, checkpoint, source=source, reference=first_legal)
    assert column(rows, "reference_info/toll") == [15] * 3
    rows = evaluate(config, checkpoint, source=source, reference=lambda observation, gain=0: gain)
    assert (column(rows, "reference_info/toll"), column(rows, "info/toll")) == ([0] * 3, [15] * 3)


def test_a_rule_that_takes_the_environment_is_refused_for_a_vector_one(work):
    settings = {"env.vector": True, "evaluate.reference": f"{__name__}:reads_env"}
    with pytest.raises(InputError, match="a vector environment has none for each copy"):
        ppo_anneal.train("CartPole-v1", TINY | settings)
    assert not work()


def test_a_better_rule_is_on_the_first_screen_and_editing_it_trains_nothing(here, capsys):
    def compare(gain):
        Path("src").mkdir(exist_ok=True)
        Path("src/my_rules.py").write_text(RULES.format(gain=gain))
        settings = TINY | {"seeds": 6, "evaluate.reference": "my_rules:balance"}
        result = ppo_anneal.compare("CartPole-v1", arms, settings, out=str(gain))
        metrics = Path(f"{gain}/data/ablation/comparison/a/evaluate/metrics.json").read_text()
        return result, json.loads(metrics)["reference_return_mean"]

    def checkpoints_made():
        return sum(b"checkpoint" in path.read_bytes()[:200] for path in store.glob("??/*"))

    arms, store = {"a": {}, "b": {"ppo.gamma": 0.9}}, here / ".ppo-anneal/store"
    ppo_anneal.compare("CartPole-v1", arms, TINY | {"seeds": 6})
    assert checkpoints_made() == 2 * 6 * 2
    result, score = compare(1)
    assert score > 400
    assert "your rule very likely beats the policy" in result.answer
    assert list(result.recommendations.arm) == ["reference"]
    result, score = compare(-9)
    assert score < 12
    assert "beats the policy" not in result.answer
    assert list(result.recommendations.arm) != ["reference"]
    assert checkpoints_made() == 2 * 6 * 2


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("nowhere:rule", "evaluate.reference = 'nowhere:rule' cannot be imported"),
        (out_of_range, r"returned 2, which is no action of Discrete\(2\)"),
        (broken, "evaluate.reference raised IndexError"),
    ],
)
def test_a_rule_that_cannot_play_is_named_before_any_work(rule, message, work):
    with pytest.raises(InputError, match=message):
        ppo_anneal.train("toy_envs:Counter-v0", TINY | {"evaluate.reference": rule})
    assert not work()
