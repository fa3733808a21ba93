"""Reproduce the tables on `auto` in docs/environments.md.

    python benchmarks/defaults.py [tasks] [units]

`tasks` compares the defaults with fixed settings, and with some adapted to each task, on tasks to
which the rules were not fitted. `units` trains the classic tasks in other units.
"""

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import TransformAction, TransformObservation, TransformReward
from measuring import run_sections
from scipy import stats

import ppo_anneal

SEEDS = list(range(1000, 1010))
FIXED = {
    "env.normalize_observations": False,
    "env.normalize_rewards": False,
    "env.scale_actions": False,
    "ppo.value_clip": 10.0,
    "ppo.entropy_coef": 0.05,
    "evaluate.deterministic": True,
}
DISCRETE = {"ppo.entropy_coef": 0.01}
BOX = {"ppo.entropy_coef": 0.0, "env.scale_actions": True}
ADAPTED = {
    "FrozenLake-v1": DISCRETE | {"ppo.value_clip": 0.09},
    "InvertedPendulum-v5": BOX | {"ppo.value_clip": 3.0, "env.normalize_observations": True},
    "Hopper-v5": BOX | {"ppo.value_clip": 10.0},
    "LunarLander-v3": DISCRETE | {"ppo.value_clip": 60.0},
    "LunarLanderContinuous-v3": BOX | {"ppo.value_clip": 60.0},
    "Taxi-v4": DISCRETE | {"ppo.value_clip": 30.0},
}


def returns_of(env, settings, seeds=SEEDS):
    """Each seed's evaluation return."""
    episodes = ppo_anneal.train(env, {"seeds": seeds, **settings}).episodes
    return episodes.groupby("seed")["return"].mean().to_numpy()


def with_interval(values):
    half_width = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
    return f"{values.mean():.4g} ± {half_width:.2g}"


def tasks():
    print("| task | auto | fixed | auto's lead | adapted | auto's lead |")
    for task, chosen in ADAPTED.items():
        auto = returns_of(task, {})
        cells = [task, f"{auto.mean():.4g}"]
        for settings in (FIXED, FIXED | chosen):
            other = returns_of(task, settings)
            cells += [f"{other.mean():.4g}", with_interval(auto - other)]
        print(f"| {' | '.join(cells)} |", flush=True)


def in_other_units(task, reward_scale=1.0, observations=False, actions=False):
    """A function that makes the task. Each feature gets a scale and a shift of its own."""

    def make():
        env = TransformReward(gymnasium.make(task), lambda reward: reward * reward_scale)
        if observations:
            (size,) = env.observation_space.shape
            scales = np.resize([1e3, 1e-6, 1e6, 1e-3], size)
            shifts = scales * np.resize([5.0, -20.0, 0.0], size)
            space = spaces.Box(-np.inf, np.inf, (size,), np.float64)
            env = TransformObservation(env, lambda seen: seen * scales + shifts, space)
        if actions:
            high = env.action_space.high
            space = spaces.Box(1000, 1400, high.shape)
            env = TransformAction(env, lambda action: (action - 1200) / 200 * high, space)
        return env

    return make


def units():
    changes = {
        "its own": {},
        "rewards × 1e-6": {"reward_scale": 1e-6},
        "rewards × 3": {"reward_scale": 3.0},
        "rewards × 1e6": {"reward_scale": 1e6},
        "observations": {"observations": True},
        "actions": {"actions": True},
    }
    print(f"| task | {' | '.join(changes)} |")
    for task in ("CartPole-v1", "Pendulum-v1", "Acrobot-v1"):
        cells = [task]
        for change in changes.values():
            if "actions" in change and task != "Pendulum-v1":
                cells.append("")
                continue
            returns = returns_of(in_other_units(task, **change), {}, SEEDS[:3])
            returns = returns / change.get("reward_scale", 1.0)
            cells.append(", ".join(f"{each:.0f}" for each in returns))
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    run_sections(tasks, units)
