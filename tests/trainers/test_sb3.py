"""`ScheduleCallback`, on real Stable-Baselines3 models."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch
from projects import curve, runs, sh, stages_run
from sb3_contrib import MaskablePPO, RecurrentPPO
from sb3_contrib.common.wrappers import ActionMasker
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

import ppo_anneal
from ppo_anneal import InputError
from ppo_anneal.sb3 import ScheduleCallback

ROLLOUT = 32
ENDS = {
    "learning_rate": (0.01, 0.02),
    "ent_coef": (0.0, 0.5),
    "vf_coef": (0.5, 0.001),
    "clip_range": (0.2, 0.001),
    "clip_range_vf": (5.0, 0.001),
    "gamma": (0.99, 0.5),
    "gae_lambda": (0.95, 0.5),
}


def model_of(kind, **settings):
    env = ActionMasker(gymnasium.make("CartPole-v1"), lambda _: np.ones(2, bool))
    policy, network = "MlpPolicy", {"net_arch": [8]}
    if kind is RecurrentPPO:
        policy, network = "MlpLstmPolicy", network | {"lstm_hidden_size": 4}
    sizes = {"n_steps": ROLLOUT, "batch_size": ROLLOUT, "n_epochs": 3}
    starts = {name: start for name, (start, _) in ENDS.items()}
    return kind(policy, env, policy_kwargs=network, seed=0, **sizes, **starts | settings)


def weights(model):
    return torch.nn.utils.parameters_to_vector(model.policy.parameters())


@pytest.mark.parametrize("kind", [PPO, MaskablePPO, RecurrentPPO])
@pytest.mark.parametrize("name", ENDS)
def test_each_value_reaches_the_loss(kind, name):
    """It trains exactly as a model that was made with that value does."""
    end = ENDS[name][1]
    by_callback = model_of(kind).learn(ROLLOUT, ScheduleCallback({name: end}))
    assert torch.equal(weights(by_callback), weights(model_of(kind, **{name: end}).learn(ROLLOUT)))
    assert not torch.equal(weights(by_callback), weights(model_of(kind).learn(ROLLOUT)))


def test_the_first_update_has_a_schedules_start_and_the_last_its_end(monkeypatch):
    model, seen, train = model_of(PPO), [], PPO.train

    def watched_train(model):
        train(model)
        seen.append((model.ent_coef, model.policy.optimizer.param_groups[0]["lr"]))

    monkeypatch.setattr(PPO, "train", watched_train)
    values = {"ent_coef": 0.05, "ent_coef_final": 0.0, "learning_rate": 0.01}
    values |= {"learning_rate_final": 1e-4, "learning_rate_shape": "geometric"}
    model.learn(3 * ROLLOUT - 5, ScheduleCallback(values))
    np.testing.assert_allclose(seen, [(0.05, 0.01), (0.025, 0.001), (0, 1e-4)])


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"ent_coef_final": 0}, "needs a start"),
        ({"ent_coeff": 0.1}, "did you mean ent_coef"),
        ({"gamma": 0.9, "gamma_final": 2}, "must be from 0 to 1"),
    ],
)
def test_a_mistake_is_named(values, message):
    with pytest.raises(InputError, match=message):
        ScheduleCallback(values)


def test_a_study_gets_its_curve_and_gives_code_that_trains_the_pick(in_process):
    trained = {}

    def make_model(seed):
        envs = make_vec_env("CartPole-v1", 1)
        return PPO("MlpPolicy", envs, n_steps=64, n_epochs=1, seed=seed)

    def train(run):
        model = make_model(run.seed).learn(192, ScheduleCallback(run))
        np.save(run.folder / "weights.npy", weights(model).detach())
        return 100.0 - 1000 * model.ent_coef + run.seed

    arms = {"constant": {}, "decay": {"schedule.ent_coef_final": 0.0}}
    settings = {"seeds": 6, "hyperparams": {"ent_coef": 0.05}}
    result = ppo_anneal.compare(arms=arms, settings=settings, trainer=train, out="a")
    rows = result.telemetry.query("arm == 'decay' and seed == 0")
    assert rows["step"].tolist() == [64, 128, 192]
    assert rows["schedule/ent_coef"].tolist() == [0.05, 0.025, 0]
    assert (rows["train/episode_return"] > 8).all()

    (code,) = result.recommendations.code
    assert code in result.answer
    trained |= {"model": make_model(0), "total_timesteps": 192}
    exec(code, trained)
    stored = np.load("a/models/ablation/comparison/decay/ppo/seed_0/weights.npy")
    np.testing.assert_array_equal(weights(trained["model"]).detach(), stored)


def test_init_makes_a_project_in_which_dvc_and_mlflow_work(cli, here, database):
    small = "-S seeds=2 -S hyperparams.total_timesteps=512 -S hyperparams.n_epochs=1"
    fixed = "-S ablation.studies.schedules.max_seeds=null -S compute.workers=1"
    cli(f"init --trainer sb3 {small} {fixed}")
    assert stages_run(sh(here, "dvc", "repro"))[-1] == "report"
    assert Path("models/ppo/seed_1/model.zip").exists()
    output = sh(here, "dvc", "exp", "run", "-S", "schedule.ent_coef_final=0.0")
    assert "train: 2 runs done (2 reused)" in output
    assert "ScheduleCallback(" in output
    assert json.loads(Path("data/evaluate/metrics.json").read_text())["return_mean"] > 8
    assert pd.read_csv("data/train/curves.csv")["schedule/ent_coef"].tolist() == [0.01, 0]
    client, found = runs(here)
    (run,) = (run for run in found if run.info.run_name.startswith("ent_coef 0.01→0"))
    assert curve(client, run, "schedule/ent_coef") == [(256, 0.01), (512, 0)]
