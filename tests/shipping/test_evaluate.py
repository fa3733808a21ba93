"""`evaluate`, what an export records, and `record --reference`."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import scipy.stats
from projects import commit, outputs, sh, write_params
from training import config_of, train

RULE = {"evaluate.reference": f"{__name__}:balance"}


def balance(observation, env):
    return int(env.state[2] + env.state[3] > 0)


def push_left(observation):
    return 0


class Effort(gymnasium.Wrapper):
    def step(self, action):
        *result, info = self.env.step(action)
        return *result, info | {"right": action}


@pytest.fixture
def seeds(here):
    """A function that writes params.yaml, and three seeds' checkpoints in models/ppo."""

    def write(settings):
        write_params(here, settings)
        Path("models/ppo").mkdir(parents=True)
        for seed in range(3):
            config = config_of(settings, {"ppo.policy_lr": 0.01})
            Path(f"models/ppo/seed_{seed}.pt").write_bytes(train(config, seed)[1])

    return write


def results(folder):
    episodes = pd.read_csv(f"{folder}/data/evaluate/episodes.csv")
    return episodes, json.loads(Path(folder, "data/evaluate/metrics.json").read_text())


def test_seeds_and_the_rule_are_compared_episode_by_episode(cli, seeds):
    env = {"env.wrappers": [f"{__name__}:Effort"], "env.metrics": {"right": "mean"}}
    seeds(env | RULE | {"env.kwargs.max_episode_steps": 60})
    output = cli("evaluate . --episodes 10 --out scores")
    episodes, metrics = results("scores")
    assert episodes.groupby("seed").size().to_dict() == {0: 10, 1: 10, 2: 10}
    best = episodes[episodes.seed == metrics["best_seed"]]
    assert f"Your rule beats seed {metrics['best_seed']}." in output
    assert "In info/right, seed" in output
    others = episodes[episodes.seed != metrics["best_seed"]].groupby("seed")["return"].mean()
    worst = f"The worst, seed {others.idxmin()}, has a return of {others.min():.1f}"
    assert f"clearly beaten by 0 of the 2 other seeds. {worst}" in output
    for name in ("return", "info/right"):
        paired = scipy.stats.ttest_rel(best[name], best[f"reference_{name}"])
        lead = metrics["best_seed_minus_reference"][name]
        assert (lead["ci_low"], lead["ci_high"]) == pytest.approx(paired.confidence_interval())
        assert lead["lower"] == (best[name] < best[f"reference_{name}"]).sum()
    assert metrics["return_mean"] == pytest.approx(episodes["return"].mean())


def test_every_seed_plays_the_same_episodes_in_todays_environment(cli, seeds):
    """With a torque of 0, an episode's return depends only on where it starts."""
    seeds({"env.id": "Pendulum-v1"})
    Path("limp.py").write_text(
        "import gymnasium\n"
        "class Limp(gymnasium.ActionWrapper):\n"
        "    def action(self, action): return 0 * action\n"
    )
    changed = "-S env.wrappers=[limp:Limp] -S evaluate.max_episode_steps=5"
    output = cli(f"evaluate models/ppo --episodes 6 --out scores {changed}")
    returns = results("scores")[0].pivot(index="episode", columns="seed", values="return")
    assert returns.nunique(axis=1).eq(1).all()
    assert returns[0].nunique() == 6
    assert "trained with another env.wrappers" in output
    assert "cut 18 of the 18 episodes short" in output
    assert "-S env.id=Pendulum-v1" in cli("evaluate models/ppo --env CartPole-v1", code=2)


def test_it_says_by_how_much_a_policy_beats_the_rule_and_claims_nothing_from_one_episode(cli, here):
    config = config_of({"ppo.total_steps": 2048, "ppo.policy_lr": 3e-3})
    Path("a.pt").write_bytes(train(config)[1])
    command = f"evaluate a.pt -S evaluate.reference={__name__}:push_left"
    assert "Seed 0 beats your rule. In return, seed 0 minus your rule is +" in cli(command)
    assert "do not tell seed 0 and your rule apart" in cli(f"{command} --episodes 1 --out one")
    assert results("one")[1]["seeds"]["0"]["return"]["ci_low"] is None


def test_it_replaces_only_its_own_results(cli, here):
    write_params(here, {"seeds": 1})
    cli("train --no-tracking --out a")
    before = outputs("a")
    assert "did not write it" in cli("evaluate a --out a", code=2)
    assert "is a file" in cli("evaluate a --out params.yaml", code=2)
    assert outputs("a") == before
    cli("evaluate a --episodes 5 --out b")
    cli("evaluate a --out b")
    pd.testing.assert_frame_equal(results("b")[0], results("a")[0])


def test_all_commands_take_one_seed_and_the_export_records_it(cli, seeds, here):
    seeds({})
    sh(here, "git", "init", "-q")
    commit(here)
    commands = ("evaluate . --out scores", "play . --episodes 1", "export .")
    taken = {line for each in commands for line in cli(each).splitlines() if "Taking" in line}
    assert len(taken) == 1
    recorded = onnxruntime.InferenceSession("policy.onnx").get_modelmeta().custom_metadata_map
    seed, settings, made_at, score = (
        json.loads(recorded[key]) for key in ("seed", "settings", "commit", "score")
    )
    metrics = results("scores")[1]
    assert (seed, score) == (metrics["best_seed"], metrics["seeds"][str(seed)]["return"])
    assert settings["ppo"]["policy_lr"] == 0.01
    assert made_at == sh(here, "git", "rev-parse", "HEAD").strip()


def test_an_export_is_chosen_and_scored_in_todays_environment(cli, seeds):
    seeds({})
    today = "-S env.kwargs.sutton_barto_reward=true"  # which pays only −1, as the pole falls
    output = cli(f"export . {today}")
    cli(f"evaluate . --out scores {today}")
    metrics = results("scores")[1]
    recorded = onnxruntime.InferenceSession("policy.onnx").get_modelmeta().custom_metadata_map
    seed, score, scored_in = (json.loads(recorded[key]) for key in ("seed", "score", "scored_in"))
    assert (seed, score["mean"]) == (metrics["best_seed"], -1)
    assert scored_in["kwargs"] == {"sutton_barto_reward": True}
    assert "of CartPole-v1 (sutton_barto_reward=true)." in output
    assert "another env.kwargs: sutton_barto_reward was unset, and is now true." in output
    assert "unexpected keyword" in cli("export models/ppo/seed_0.pt -S env.kwargs.nonsense=1")


def test_without_its_environment_an_export_has_no_score(cli, here):
    write_params(here, {"env.id": "toy_envs:Counter-v0", "env.kwargs.lengths": [3]})
    cli("train --no-tracking --out a")
    Path("params.yaml").unlink()
    output = cli("export a")
    assert "the best of 2, each on its own episodes" in output
    assert "records no score" in output
    recorded = onnxruntime.InferenceSession("policy.onnx").get_modelmeta().custom_metadata_map
    assert recorded["score"] == "null"


def test_imitation_starts_from_the_recorded_rule(cli, here):
    write_params(here, RULE | {"seeds": 1, "env.kwargs.max_episode_steps": 100})
    assert "mean return 100.0" in cli("record --reference --episodes 8 --out rule-v0")
    start = "-S pretrain.method=imitation -S pretrain.dataset=rule-v0 -S pretrain.lr=0.01"
    cli(f"train {start} -S pretrain.gradient_steps=200 -S ppo.policy_lr=0 --no-tracking --out a")
    assert np.mean(results("a")[0]["return"]) > 90
    assert "give only one" in cli("record a/models/ppo/seed_0.pt --reference --out b", code=2)
    assert "needs your rule" in cli("record --reference -S evaluate.reference=null --out b", code=2)
