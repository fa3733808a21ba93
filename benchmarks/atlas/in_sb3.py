"""Does a pick carry over? Two of the clearest cells, with the same arms, in Stable-Baselines3.

Cells, arms, length, margin and seeds were fixed before any of these seeds was trained in it.
"""

import numpy as np
import torch
from small_tasks import SEEDS, SMALL_TASKS
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

import ppo_anneal
from ppo_anneal.sb3 import ScheduleCallback

TASK, ENV, EPISODES = "pendulum", "Pendulum-v1", 100
STEPS, MARGIN = SMALL_TASKS[TASK]

# The task's preset. Stable-Baselines3 has one rate for both networks.
HYPERPARAMS = {
    "n_steps": 128,
    "batch_size": 64,
    "n_epochs": 10,
    "gamma": 0.95,
    "gae_lambda": 0.9,
    "learning_rate": 1e-3,
    "ent_coef": 0.0,
}

# The best constants and schedules are those that our trainer's searches chose.
ARMS = {
    "sb3_policy_lr": {
        "usual_constant": {},
        "usual_schedule": {"schedule.learning_rate_final": 0.0},
        "best_constant": {"hyperparams.learning_rate": 1.32e-4},
        "best_schedule": {
            "hyperparams.learning_rate": 4.71e-4,
            "schedule": {"learning_rate_final": 1.35e-4, "learning_rate_shape": "geometric"},
        },
    },
    "sb3_entropy_coef": {
        "usual_constant": {"hyperparams.ent_coef": 0.01},
        "usual_schedule": {"hyperparams.ent_coef": 0.01, "schedule.ent_coef_final": 0.0},
        "best_constant": {"hyperparams.ent_coef": 0.14},
        "best_schedule": {"hyperparams.ent_coef": 0.279, "schedule.ent_coef_final": 0.00271},
    },
}


def train(run):
    """Our networks, which are ReLU. Fused Adam and unchecked distributions only save time."""
    torch.distributions.Distribution.set_default_validate_args(False)
    policy = {"activation_fn": torch.nn.ReLU, "optimizer_kwargs": {"eps": 1e-5, "fused": True}}
    envs = make_vec_env(ENV, 8)
    model = PPO(
        "MlpPolicy", envs, policy_kwargs=policy, seed=run.seed, device="cpu", **run.hyperparams
    )
    model.learn(STEPS, callback=ScheduleCallback(run))
    held_out = make_vec_env(ENV, EPISODES, seed=run.spaced_seed + 10_000)
    returns, _ = evaluate_policy(model, held_out, EPISODES, return_episode_rewards=True)
    return float(np.mean(returns))


def compare(study, out):
    settings = {"seeds": SEEDS[:10], "hyperparams": HYPERPARAMS}
    return ppo_anneal.compare(
        None, ARMS[study], settings, trainer=train, margin=MARGIN, max_seeds=None, out=out
    )
