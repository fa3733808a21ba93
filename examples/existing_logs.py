"""Judge today's settings against last week's logs: python examples/existing_logs.py

It needs the sb3 extra. To judge logs against logs, and train nothing, use `ppo-anneal judge`.
"""

from pathlib import Path

import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

import ppo_anneal
from ppo_anneal.sb3 import ScheduleCallback

LOGS = Path("runs/last-week")


def make_logs(steps):
    """These plain runs stand in for the ones that you have. Each leaves a Monitor file."""
    torch.set_num_threads(1)  # more only slow so small a network down
    for seed in (100, 200, 300):
        env = make_vec_env("CartPole-v1", seed=seed, monitor_dir=str(LOGS / f"run_{seed}"))
        PPO("MlpPolicy", env, learning_rate=3e-5, n_steps=256, seed=seed).learn(steps)
        env.close()


def train(run):
    """It returns no score, since the logs have none. The end of each learning curve decides."""
    model = PPO("MlpPolicy", "CartPole-v1", n_steps=256, seed=run.seed)
    model.learn(run.hyperparams["total_timesteps"], callback=ScheduleCallback(run))


def main(steps=5120, max_runs=4):
    if not LOGS.exists():
        make_logs(steps)
    result = ppo_anneal.compare(
        trainer=train,
        settings={"hyperparams": {"total_timesteps": steps, "learning_rate": 3e-4}},
        arms={"last_week": {"logs": f"{LOGS}/run_*"}, "today": {}},
        max_runs=max_runs,
    )
    print(result.answer)


if __name__ == "__main__":
    main()
