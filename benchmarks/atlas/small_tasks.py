"""The atlas's small tasks: one study for each setting and task.

Tasks, lengths, margins and budgets were fixed before any of these seeds was trained.
"""

import ppo_anneal
from ppo_anneal.config.dotted import merge, nest
from ppo_anneal.config.params_file import preset_path, read_params

SEEDS = list(range(4000, 4020))
MAX_SEEDS, BUDGET = 160, 48

# Each is its preset without the schedule: (steps, margin).
SMALL_TASKS = {
    "cartpole": (99_328, 10),
    "pendulum": (99_328, 20),
    "acrobot": (147_456, 5),
    "mountain_car": (204_800, 5),
}

# What all arms share, the usual schedule, and what the search may try.
SETTINGS = {
    "policy_lr": ({}, {"policy_lr_final": 0.0}, {"policy_lr": [1e-4, 3e-2]}),
    "entropy_coef": ({}, {"entropy_coef_final": 0.0}, {"entropy_coef": [1e-4, 0.3]}),
    "clip_range": ({}, {"clip_range_final": 0.0}, {"clip_range": [0.02, 0.8]}),
    "value_clip": (
        {"ppo.value_clip": 10.0},
        {"value_clip_final": 0.2},
        {"value_clip": [0.01, 1000]},
    ),
    "value_coef": (
        {"network.shared": True, "ppo.value_coef": 0.5},
        {"value_coef_final": 0.01},
        {"value_coef": [0.001, 10]},
    ),
    "adaptive_lr": (
        {},
        {"policy_lr_target_kl": 0.01},
        {"policy_lr": [1e-4, 3e-2], "policy_lr_target_kl": [1e-3, 0.1]},
    ),
}
STUDIES = [(setting, task) for setting in SETTINGS for task in SMALL_TASKS]


def usual_constant(setting, task):
    params = read_params(preset_path(task))
    del params["schedule"], params["ablation"]
    if setting == "entropy_coef":  # Pendulum's preset has no bonus to decay
        params["ppo"]["entropy_coef"] = params["ppo"]["entropy_coef"] or 0.01
    own = {"seeds": SEEDS, "ppo.total_steps": SMALL_TASKS[task][0]}
    return merge(params, nest(own | SETTINGS[setting][0]))


def four_arms(setting, task):
    """The search tunes on seeds of its own. Its verdicts are not used."""
    _, usual_schedule, ranges = SETTINGS[setting]
    settings = usual_constant(setting, task) | {"seeds": SEEDS[:10]}
    search = ppo_anneal.search(settings["env"]["id"], ranges, settings, BUDGET, max_seeds=None)
    arms = {
        "usual_constant": {},
        "usual_schedule": {f"schedule.{key}": value for key, value in usual_schedule.items()},
    }
    winners = search.candidates.query("chosen").set_index("side").filter(like=".")
    for side, found in winners.iterrows():
        arms[f"best_{side}"] = found.dropna().to_dict()
    return arms


def race(setting, task, arms, out):
    settings, margin = usual_constant(setting, task), SMALL_TASKS[task][1]
    env = settings["env"]["id"]
    return ppo_anneal.compare(env, arms, settings, margin=margin, max_seeds=MAX_SEEDS, out=out)
