"""Choose Stable-Baselines3's learning rate with twelve runs: python examples/sb3_on_a_budget.py

It needs the sb3 extra. After Ctrl-C you get the answer so far, and the same command goes on.
"""

from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

import ppo_anneal
from ppo_anneal.sb3 import ScheduleCallback


def train(run):
    """Train one run, and return the final policy's mean return on new episodes."""
    model = PPO("MlpPolicy", make_vec_env("CartPole-v1", 4), n_steps=64, seed=run.seed)
    model.learn(run.hyperparams["total_timesteps"], callback=ScheduleCallback(run))
    held_out = make_vec_env("CartPole-v1", 10, seed=run.spaced_seed + 10_000)
    return evaluate_policy(model, held_out, n_eval_episodes=10)[0]


def main(steps=10_000, max_runs=12):
    result = ppo_anneal.compare(
        trainer=train,
        settings={"hyperparams": {"total_timesteps": steps, "learning_rate": 3e-4}},
        arms={
            "usual": {},
            "high": {"hyperparams.learning_rate": 3e-3},
            "decay": {"hyperparams.learning_rate": 3e-3, "schedule.learning_rate_final": 0.0},
        },
        max_runs=max_runs,
        out="runs/sb3",
    )
    print(result.answer)


if __name__ == "__main__":
    main()
