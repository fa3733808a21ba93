"""Train one seed with Stable-Baselines3. Change anything here: what you change is trained again."""

import numpy as np
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from ppo_anneal import Run
from ppo_anneal.sb3 import ScheduleCallback

EVALUATION_EPISODES = 20


def train(run: Run) -> float:
    """It returns the final policy's mean return, on episodes that training never saw."""
    settings = dict(run.hyperparams)
    env_id, n_envs, steps = (settings.pop(key) for key in ("env", "n_envs", "total_timesteps"))
    model = PPO("MlpPolicy", make_vec_env(env_id, n_envs), seed=run.seed, device="cpu", **settings)
    model.learn(steps, callback=ScheduleCallback(run))
    model.save(run.folder / "model.zip")

    held_out = make_vec_env(env_id, EVALUATION_EPISODES, seed=run.spaced_seed + 10_000)
    returns, _ = evaluate_policy(model, held_out, EVALUATION_EPISODES, return_episode_rewards=True)
    return float(np.mean(returns))
