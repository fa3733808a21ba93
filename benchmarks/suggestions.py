"""Reproduce the table in docs/environments.md: python benchmarks/suggestions.py [ID ...]

It trains with what `init --env` chooses and with the defaults, for the same number of steps.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import ppo_anneal
from ppo_anneal.config.params_file import read_params

TASKS = ("Acrobot-v1", "FrozenLake-v1", "LunarLanderContinuous-v3", "InvertedPendulum-v5")
SEEDS = {"seeds": [1000, 1001, 1002]}

for env_id in sys.argv[1:] or TASKS:
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["ppo-anneal", "init", folder, "--env", env_id], check=True)
        chosen = read_params(Path(folder, "params.yaml"))
    del chosen["tracking"]
    defaults = {"ppo.total_steps": chosen["ppo"]["total_steps"]}
    for name, settings in (("defaults", defaults), ("chosen", chosen)):
        episodes = ppo_anneal.train(env_id, settings | SEEDS).episodes
        returns = episodes.groupby("seed")["return"].mean()
        print(f"| {env_id} | {name} | {returns.mean():.4g} | {returns.round(2).tolist()} |")
