"""What it costs to check stored runs before they are reused: python benchmarks/reuse.py

The environment reads a data file, and a second one late in training. The time is that of the part
of `ppo-anneal check` which finds each run's keys, loads its entries and checks their reads.
"""

import contextlib
import tempfile
import time
from pathlib import Path
from statistics import median

import ppo_anneal
from ppo_anneal.cli.cost import cost
from ppo_anneal.config.dotted import nest
from ppo_anneal.pipeline.open_project import open_project
from ppo_anneal.runner.digests import SETTLED_SECONDS

ENVIRONMENT = """
import gymnasium

class Reader(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def __init__(self):
        self.steps = 0
        open("data.bin", "rb").close()

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        self.steps += 1
        if self.steps == 60:
            open("late.bin", "rb").close()
        return 0, 1.0, True, False, {}

gymnasium.register("Reader-v0", "reader:Reader")
"""
# The networks have their default size, and so have the entries.
SHORT = {"env.num_envs": 1, "ppo.total_steps": 64, "ppo.rollout_steps": 64, "ppo.epochs": 1}
SHORT |= {"pretrain.episodes": 0, "evaluate.episodes": 1}


def seconds_to_check(seeds):
    """To open the project and probe its environment, and then to check the runs."""
    began = time.perf_counter()
    settings = nest(SHORT | {"env.id": "reader:Reader-v0", "seeds": seeds})
    with open_project(settings, print) as opened:
        opened.trainer.inputs(opened.project.configured.config)
        probed = time.perf_counter()
        assert f"The store holds {seeds}." in " ".join(cost(opened))
        return probed - began, time.perf_counter() - probed


for megabytes in (1, 1000):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        Path("reader.py").write_text(ENVIRONMENT)
        for name in ("data.bin", "late.bin"):
            with Path(name).open("wb") as file:
                file.writelines([bytes(1_000_000)] * megabytes)
        time.sleep(SETTLED_SECONDS)
        ppo_anneal.train("reader:Reader-v0", SHORT | {"seeds": 1000})
        probing, checking = map(
            median, zip(*(seconds_to_check(1000) for _ in range(5)), strict=True)
        )
        print(f"files of {megabytes:,} MB: probe {probing:.2f} s, 1,000 runs {checking:.2f} s")
