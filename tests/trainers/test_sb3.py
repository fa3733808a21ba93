"""`ScheduleCallback`, on real Stable-Baselines3 models."""

import json
from functools import cache
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch
from projects import curve, runs, sh, stages_run
from sb3_contrib import TRPO, MaskablePPO, RecurrentPPO
from sb3_contrib.common.wrappers import ActionMasker
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.utils import FloatSchedule
from stable_baselines3.common.vec_env import VecNormalize

import ppo_anneal
from ppo_anneal import InputError, Run
from ppo_anneal.config.schedules import Schedule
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
    return kind(policy, env, policy_kwargs=network, **sizes, **starts | {"seed": 0} | settings)


def weights(model):
    return torch.nn.utils.parameters_to_vector(model.policy.parameters())


@cache
def usual_weights(kind):
    return weights(model_of(kind).learn(ROLLOUT))


@pytest.mark.parametrize("kind", [PPO, MaskablePPO, RecurrentPPO])
@pytest.mark.parametrize("name", ENDS)
def test_each_value_reaches_the_loss(kind, name):
    """It trains exactly as a model that was made with that value does."""
    end = ENDS[name][1]
    by_callback = model_of(kind).learn(ROLLOUT, ScheduleCallback({name: end}))
    assert torch.equal(weights(by_callback), weights(model_of(kind, **{name: end}).learn(ROLLOUT)))
    assert not torch.equal(weights(by_callback), usual_weights(kind))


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


DECAY = {"ent_coef": 0.75, "ent_coef_final": 0.0}


def run_of(folder, seed=0):
    return Run(seed, {"ent_coef": 0.75}, {"ent_coef": Schedule(0.75, final=0.0)}, folder)


def reloaded(model, folder, **settings):
    model.save(folder / "model.zip")
    return type(model).load(folder / "model.zip", model.env, **settings)


@pytest.mark.parametrize("in_study", [False, True])
@pytest.mark.parametrize("resets", [False, True])
@pytest.mark.parametrize("renewed", [None, "callback", "model"])
def test_learning_in_a_loop_gives_one_decay(in_study, resets, renewed, tmp_path):
    values = run_of(tmp_path) if in_study else DECAY
    model, callback, seen = model_of(PPO), ScheduleCallback(values, 4 * ROLLOUT), []
    for _ in range(5):
        seen.append(model.learn(ROLLOUT, callback, reset_num_timesteps=resets).ent_coef)
        if renewed == "callback":
            callback = ScheduleCallback(values, 4 * ROLLOUT)
        elif renewed == "model":
            model = reloaded(model, tmp_path)
    assert seen == [0.75, 0.5, 0.25, 0, 0]
    if in_study:
        assert [row["step"] for row in values._rows] == [32, 64, 96, 128, 160]


@pytest.mark.parametrize("resets", [False, True])
@pytest.mark.parametrize("is_new", [False, True])
def test_a_second_call_of_learn_needs_the_total(resets, is_new):
    callback = ScheduleCallback(DECAY)
    model = model_of(PPO).learn(ROLLOUT, callback)
    with pytest.raises(InputError, match=r"already learned for 32 steps.*Give it total_timesteps"):
        model.learn(
            ROLLOUT, ScheduleCallback(DECAY) if is_new else callback, reset_num_timesteps=resets
        )


def test_a_checkpoint_resumes_its_schedules_or_starts_them_again(tmp_path):
    model = model_of(PPO).learn(2 * ROLLOUT, ScheduleCallback(DECAY, 4 * ROLLOUT))
    resumed, tuned = reloaded(model, tmp_path), reloaded(model, tmp_path)
    resumed.learn(ROLLOUT, ScheduleCallback(DECAY, 4 * ROLLOUT), reset_num_timesteps=False)
    tuned.learn(ROLLOUT, ScheduleCallback(DECAY))
    assert (resumed.ent_coef, tuned.ent_coef) == (0.25, 0.75)


def test_one_callback_serves_one_new_model_after_another():
    callback = ScheduleCallback(DECAY, 4 * ROLLOUT)
    assert [model_of(PPO).learn(ROLLOUT, callback).ent_coef for _ in range(2)] == [0.75, 0.75]


def test_a_saved_model_goes_on_with_the_values_that_it_had(tmp_path):
    ends = {name: end for name, (_, end) in ENDS.items()}
    trained = model_of(PPO).learn(ROLLOUT, ScheduleCallback(ends))
    loaded = reloaded(trained, tmp_path).learn(ROLLOUT)
    assert loaded.policy.optimizer.param_groups[0]["lr"] == 0.02
    expected = reloaded(model_of(PPO, **ends).learn(ROLLOUT), tmp_path)
    assert torch.equal(weights(loaded), weights(expected.learn(ROLLOUT)))


def test_the_reward_normalizer_follows_gamma():
    envs = VecNormalize(make_vec_env("CartPole-v1", 1))
    model = PPO("MlpPolicy", envs, n_steps=ROLLOUT, batch_size=ROLLOUT, n_epochs=1)
    model.learn(2 * ROLLOUT, ScheduleCallback({"gamma": 0.9, "gamma_final": 0.5}))
    assert envs.gamma == 0.5


class LikeSBX(PPO):
    """SBX needs JAX. This model trains from `clip_range_schedule`, as SBX's PPO does."""

    def _setup_model(self):
        super()._setup_model()
        self.clip_range_schedule = FloatSchedule(self.clip_range)

    def train(self):
        self.clip_range = self.clip_range_schedule
        super().train()


def test_the_clip_reaches_a_model_that_reads_it_as_sbx_does():
    model = model_of(LikeSBX).learn(ROLLOUT, ScheduleCallback({"clip_range": 0.001}))
    assert torch.equal(weights(model), weights(model_of(PPO, clip_range=0.001).learn(ROLLOUT)))


def test_a_setting_that_the_model_would_ignore_is_refused():
    with pytest.raises(InputError, match="SBX has no value clip"):
        model_of(LikeSBX).learn(ROLLOUT, ScheduleCallback({"clip_range_vf": 1.0}))
    with pytest.raises(InputError, match="cannot set ent_coef of a TRPO"):
        TRPO("MlpPolicy", "CartPole-v1").learn(ROLLOUT, ScheduleCallback(DECAY))


def test_a_seed_that_is_not_the_runs_is_named(tmp_path):
    fixed = model_of(PPO, seed=42)
    for model in (fixed, reloaded(fixed, tmp_path)):
        with pytest.raises(InputError, match=r"seed 42, but this run's is 3.*seed=run.seed"):
            model.learn(ROLLOUT, ScheduleCallback(run_of(tmp_path, 3)))


@pytest.mark.parametrize("way", ["spaced", "none", "load", "set_random_seed"])
def test_each_way_to_use_the_runs_seed_is_accepted(way, tmp_path):
    run = run_of(tmp_path, 3)
    model = model_of(PPO, seed={"spaced": run.spaced_seed, "none": None}.get(way, 42))
    if way == "load":
        model = reloaded(model, tmp_path, seed=run.seed)
    elif way == "set_random_seed":
        model.set_random_seed(run.seed)
    assert model.learn(ROLLOUT, ScheduleCallback(run)).ent_coef == 0.75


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
