"""Reproduce the memory in docs/performance.md: python benchmarks/memory.py [SECTION ...]"""

import sys
import tempfile
from pathlib import Path

from measuring import command, run_sections
from ruamel.yaml import YAML

from ppo_anneal.config.dotted import nest
from ppo_anneal.pipeline.open_project import open_project
from ppo_anneal.runner.machine import JOB_BYTES, WORKER_BYTES

HERE = Path(__file__).resolve().parent
ONE_UPDATE = {
    "seeds": 1,
    "ppo.total_steps": 1,
    "ppo.epochs": 1,
    "pretrain.episodes": 0,
    "evaluate.episodes": 2,
}
CASES = {
    "the defaults": {},
    "100,000 states": {"env.id": "many_states:ManyStates-v0", "network.hidden": [128]},
    "wide layers": {"network.hidden": [2048, 2048], "ppo.minibatch_size": 1024},
    "a long rollout": {"env.num_envs": 2048, "ppo.rollout_steps": 1024, "ppo.minibatch_size": 8192},
    "one huge minibatch": {
        "env.num_envs": 512,
        "ppo.minibatch_size": 131_072,
        "network.hidden": [256, 256],
    },
    "a wide LSTM": {"network.lstm": 512, "ppo.minibatch_size": 2048},
    "pictures": {"env.id": "pictures:Noise-v0", "network.encoder": "cnn"},
}


def estimate():
    """Fails if the estimate by which we refuse a run is below that run's peak."""
    too_low = []
    for name, case in CASES.items():
        for backend in ("torch",) if name == "pictures" else ("compiled", "torch"):
            settings = nest(ONE_UPDATE | case | {"compute.backend": backend})
            with open_project(settings, print) as opened:
                run = opened.trainer.cost(opened.project.configured.config).memory_bytes
            expected = (JOB_BYTES + WORKER_BYTES + run) / 1e9
            with tempfile.TemporaryDirectory() as folder:
                YAML().dump(settings, Path(folder, "params.yaml"))
                peak = command(folder, "ppo-anneal train", PYTHONPATH=str(HERE))[1]
            print(f"{name}, {backend}: {peak:.2f} GB, estimated {expected:.2f}", flush=True)
            if peak > expected:
                too_low.append(name)
    assert not too_low, too_low


def scaling():
    for seeds, steps in ((10, 30_720), (100, 30_720), (10, 307_200)):
        with tempfile.TemporaryDirectory() as folder:
            peak = command(folder, f"ppo-anneal train --seeds {seeds} --total-steps {steps}")[1]
        print(f"{seeds} seeds, {steps:,} steps: {peak:.2f} GB", flush=True)


def pictures():
    for name in ("sb3", "ours"):
        print(f"{name}: {command(HERE, f'{sys.executable} pictures.py {name}')[1]:.2f} GB")


run_sections(estimate, scaling, pictures)
