"""Reproduce the table in docs/presets.md: python benchmarks/presets.py [NAME ...]"""

import sys

import ppo_anneal
from ppo_anneal.config.params_file import preset_path, read_params

FIRST_SEED = 1000  # the presets were tuned on seeds 500 to 547
# name: (preset, seeds, changes, RL Zoo's return)
ROWS = {
    "cartpole": ("cartpole", 5, {}, 500),
    "cartpole_lstm": ("cartpole_lstm", 5, {}, 500),
    "cartpole_no_lstm": (
        "cartpole_lstm",
        5,
        {"network.lstm": None, "network.hidden": [64, 64]},
        None,
    ),
    "pendulum": ("pendulum", 5, {}, -172.2),
    "taxi": ("taxi", 5, {}, None),
    "acrobot": ("acrobot", 5, {}, -73.5),
    "mountain_car": ("mountain_car", 5, {}, -110.4),
    "minigrid": ("minigrid", 5, {}, 0.964),
    "lunar_lander": ("lunar_lander", 5, {}, 242),
    "hopper": ("hopper", 3, {}, 2410),
}

for name in sys.argv[1:] or ROWS:
    preset, seeds, changes, published = ROWS[name]
    settings = read_params(preset_path(preset)) | changes
    settings["seeds"] = list(range(FIRST_SEED, FIRST_SEED + seeds))
    result = ppo_anneal.train(settings["env"]["id"], settings)
    returns = result.episodes.groupby("seed")["return"].mean()
    print(
        f"| {name} | {result.telemetry.step.max():,} | {returns.mean():.4g} ± {returns.std():.3g}"
        f" | {returns.min():.4g} to {returns.max():.4g} | {published or ''} |",
        flush=True,
    )
