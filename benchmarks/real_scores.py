"""Train 200 seeds of several arms, and keep their scores for the simulations of error rates.

python benchmarks/real_scores.py [TASK ...]

It rewrites those tasks' rows of real_scores.csv. Runs that the store holds are not trained
again, so it can be interrupted.
"""

import sys
from pathlib import Path

import pandas as pd

import ppo_anneal

TABLE = Path(__file__).with_name("real_scores.csv")
SEEDS = 200
# Nothing is left to `auto`, so that a change of defaults does not change these scores.
COMMON = {
    "seeds": SEEDS,
    "compute.workers": 1,
    "env.scale_actions": False,
    "pretrain.episodes": 0,
    "ppo.rollout_steps": 128,
    "ppo.minibatch_size": 256,
    "ppo.gae_lambda": 0.9,
    "ppo.value_clip": None,
    "evaluate.deterministic": True,
}
PENDULUM = {
    "env.num_envs": 8,
    "env.normalize_observations": False,
    "env.normalize_rewards": False,
    "ppo.total_steps": 204_800,
    "ppo.epochs": 6,
    "ppo.gamma": 0.95,
    "ppo.entropy_coef": 0.0,
}
PENDULUM_ARMS = {
    "lr_3e-4": {"ppo.policy_lr": 3e-4},
    "lr_1e-3": {"ppo.policy_lr": 1e-3},
    "lr_1e-3_decay": {"ppo.policy_lr": 1e-3, "schedule.policy_lr_final": 0.0},
    "lr_5e-4": {"ppo.policy_lr": 5e-4},
}
# Short enough that some seeds never reach the goal.
MOUNTAIN_CAR = {
    "env.num_envs": 16,
    "env.normalize_observations": True,
    "env.normalize_rewards": True,
    "network.activation": "tanh",
    "ppo.total_steps": 24_576,
    "ppo.epochs": 4,
    "ppo.policy_lr": 2e-3,
    "ppo.value_lr": 2e-3,
    "ppo.entropy_coef": 0.01,
}
MOUNTAIN_CAR_ARMS = {
    "constant": {},
    "lr_decay": {"schedule.policy_lr_final": 0.0},
    "lr_1e-3": {"ppo.policy_lr": 1e-3},
    "lr_5e-3": {"ppo.policy_lr": 5e-3},
    "entropy_decay": {"ppo.entropy_coef": 0.05, "schedule.entropy_coef_final": 0.0},
}
TASKS = {
    "mountain_car": ("MountainCar-v0", MOUNTAIN_CAR, MOUNTAIN_CAR_ARMS),
    "pendulum": ("Pendulum-v1", PENDULUM, PENDULUM_ARMS),
}


def scores_of(task):
    env, settings, arms = TASKS[task]
    scores = ppo_anneal.compare(env, arms, COMMON | settings, max_seeds=None).scores
    columns = ["task", "arm", "seed", "evaluation_return", "return_auc"]
    return scores.assign(task=task)[columns].round(2)


if __name__ == "__main__":
    for task in sys.argv[1:] or TASKS:
        tables = [scores_of(task)]
        if TABLE.exists():
            tables.append(pd.read_csv(TABLE).query("task != @task"))
        pd.concat(tables).sort_values("task", kind="stable").to_csv(TABLE, index=False)
