"""Time a GPU against one core: python benchmarks/gpu.py [SECTION ...]"""

import time

import torch
from measuring import race, run_sections, timed
from our_trainer import our_trainer
from pictures import OurCnn, Sb3Cnn


class Mlp:
    """Workload A, with hidden layers of this width."""

    def __init__(self, width, device):
        self.trainer = our_trainer({"network.hidden": [width, width]}, "auto", device)
        self.steps = self.trainer.config.steps_per_update

    def update(self):
        (row,) = self.trainer.step()
        assert not row["diverged"]


def by_the_wall_clock(title, contenders):
    torch.set_num_threads(1)
    race(title, {name: timed(each, time.perf_counter) for name, each in contenders.items()}, 3)


def mlp():
    for width in (64, 256, 1024):
        contenders = {"one core": Mlp(width, "cpu"), "GPU": Mlp(width, "cuda")}
        by_the_wall_clock(f"{width}×{width}", contenders)


def pictures():
    contenders = {"one core": OurCnn(), "GPU": OurCnn("cuda"), "CnnPolicy, GPU": Sb3Cnn("cuda")}
    by_the_wall_clock("84×84×4", contenders)


run_sections(mlp, pictures)
