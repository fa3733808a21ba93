"""The words that people and trainers use in the tables that they bring."""

import re

NO_SCORE = ("", "nan", "na", "n/a", "#n/a", "none", "null")  # how people mark a run that failed
# The usual names of a curve's x axis, best first.
STEP_COLUMNS = (
    "time/total_timesteps",  # Stable-Baselines3
    "misc/total_timesteps",
    "total_timesteps",
    "num_env_steps_sampled_lifetime",  # RLlib
    "timesteps_total",
    "TotalEnvInteracts",  # Spinning Up
    "global_step",
    "env_step",  # Tianshou
    "env_steps",
    "timesteps",
    "timestep",
    "step",
    "steps",
    "frames",
    "training_iteration",
    "iteration",
    "update",
    "epoch",
    "episode",
)


def plain_name(column: str) -> str:
    """Return a column's name without case, spaces or underscores: `Time Steps` is `timesteps`."""
    return re.sub(r"[\s_]", "", column.casefold())


# Less is better in these columns of a report's scores.csv, which `judge` may be given.
LOWER_IS_BETTER = (
    *("max_drawdown", "diverged", "steps_to_threshold"),
    *("value_loss_spread", "approx_kl_spread", "ratio_spread", "kl_stop_rate"),
)
