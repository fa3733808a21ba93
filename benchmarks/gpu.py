"""Time a GPU against one core: python benchmarks/gpu.py [SECTION ...]"""

import time

import torch
from measuring import race, run_sections, timed
from our_trainer import our_trainer
from pictures import OurCnn, Sb3Cnn

from ppo_anneal.ppo.phases.on_policy import step_together


class Runs:
    """Workload A, with the gradient steps of all runs batched."""

    def __init__(self, width, device, count=1):
        settings = {"network.hidden": [width, width]}
        self.trainers = [our_trainer(settings, "auto", device, seed) for seed in range(count)]
        self.steps = count * self.trainers[0].config.steps_per_update

    def update(self):
        assert not any(row["diverged"] for (row,) in step_together(self.trainers))


def by_the_wall_clock(title, contenders):
    torch.set_num_threads(1)
    race(title, {name: timed(each, time.perf_counter) for name, each in contenders.items()}, 3)


def mlp():
    for width in (64, 256, 1024):
        contenders = {
            "one core": Runs(width, "cpu"),
            "GPU, one run": Runs(width, "cuda"),
            "GPU, ten runs": Runs(width, "cuda", 10),
        }
        by_the_wall_clock(f"{width}×{width}", contenders)


def pictures():
    contenders = {"one core": OurCnn(), "GPU": OurCnn("cuda"), "CnnPolicy, GPU": Sb3Cnn("cuda")}
    by_the_wall_clock("84×84×4", contenders)


run_sections(mlp, pictures)
