"""Reproduce the speeds in docs/performance.md: python benchmarks/speed.py [SECTION ...]

Run it with nothing else running.
"""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import mean, median, stdev

from contenders import WORKLOADS, Ours, Sb3, sb3_model
from measuring import command, race, run_sections, timed
from pictures import OurCnn, Sb3Cnn
from stable_baselines3.common.callbacks import BaseCallback

import ppo_anneal
from ppo_anneal.runner.store import Entry, Store

HERE = Path(__file__).resolve().parent
REJAX = Path(os.environ.get("REJAX_VENV", HERE / ".venv"))  # it needs older libraries than ours
SB3 = "Stable-Baselines3"
NO_STORE = {"PPO_ANNEAL_STORE": "off"}


def throughput():
    for workload in WORKLOADS:
        race(f"workload {workload}", {SB3: timed(Sb3(workload)), "ours": timed(Ours(workload))}, 11)


def variants():
    tanh = {"activation": "tanh"}
    race("A, tanh", {SB3: timed(Sb3("A", **tanh)), "ours": timed(Ours("A", **tanh))})
    contenders = {
        SB3: Sb3("A"),
        # With kwargs, the environment is Gymnasium's own.
        "ours, CartPole in Python": Ours("A", kwargs={"sutton_barto_reward": False}),
        "ours, torch backend": Ours("A", backend="torch"),
    }
    race("workload A", {name: timed(each) for name, each in contenders.items()})


def own_task():
    """Stable-Baselines3 steps the Python one, and is spared the normalising that we do."""
    contenders = {
        SB3: Sb3("A", env="warehouse:Warehouse-v0"),
        "ours, in Python": Ours("A", env="warehouse:Warehouse-v0"),
        "ours, as a CompiledEnv": Ours("A", env="warehouse:CompiledWarehouse-v0"),
    }
    race("warehouse, A", {name: timed(each) for name, each in contenders.items()})


def rejax(workload):
    """Starts rejax with 16 runs on one core, and returns a function that times it."""
    if not REJAX.exists():
        subprocess.run([sys.executable, "-m", "venv", REJAX], check=True)
        subprocess.run([REJAX / "bin/pip", "install", "-q", "rejax==0.1.3", "gymnax<1"], check=True)
    job = json.dumps(WORKLOADS[workload] | {"runs": 16, "steps": 8192})
    peer = subprocess.Popen(
        [REJAX / "bin/python", HERE / "rejax_peer.py", job],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )
    print(f"rejax compiled {workload} in {float(peer.stdout.readline()):.0f} s")

    def measure():
        print(file=peer.stdin, flush=True)
        return float(peer.stdout.readline())

    return measure


def jax():
    for workload in "AB":
        race(f"workload {workload}", {"rejax, 16": rejax(workload), "ours": timed(Ours(workload))})


def lstm():
    for workload in "AB":
        contenders = {"RecurrentPPO": Sb3(workload, lstm=64), "ours": Ours(workload, lstm=64)}
        race(f"LSTM, {workload}", {name: timed(each) for name, each in contenders.items()}, 3)


def lunar_lander():
    ours = Ours("A", env="LunarLander-v3")
    race("LunarLander", {SB3: timed(Sb3("A", env="LunarLander-v3")), "ours": timed(ours)}, 5)
    ours.time_inside_environments()
    began = time.perf_counter()
    for _ in range(20):
        ours.update()
    print(f"inside the environment: {ours.inside / (time.perf_counter() - began):.0%} of our time")


def pictures():
    race("84×84×4", {"CnnPolicy": timed(Sb3Cnn()), "ours": timed(OurCnn())}, turns=3)


def compiling():
    with tempfile.TemporaryDirectory() as folder:
        line, empty = "ppo-anneal train --seeds 1 --total-steps 1", {"PPO_ANNEAL_CACHE": folder}
        first, second = (command(folder, line, **empty, **NO_STORE)[0] for _ in range(2))
    print(f"the first run takes {first:.0f} s, and the next {second:.0f} s")


def train_command():
    """One seed with files and MLflow, less a short run's time, which leaves start-up out."""

    def measure(short=20_480, long=1_044_480):
        seconds = []
        for steps in (short, long):
            with tempfile.TemporaryDirectory() as folder:
                line = f"ppo-anneal train --seeds 1 --total-steps {steps}"
                seconds.append(command(folder, line)[0])
        return (long - short) / (seconds[1] - seconds[0])

    race("workload A", {SB3: timed(Sb3("A")), "ppo-anneal train": measure}, turns=3)


def offline():
    """5,000 gradient steps on 50 Pendulum episodes, with one worker and start-up included."""
    with tempfile.TemporaryDirectory() as folder:
        command(folder, "ppo-anneal record --preset pendulum --episodes 50 --out random-v0")
        for method, seeds in ((m, s) for m in ("imitation", "iql") for s in (1, 10)):
            line = (
                f"ppo-anneal train --preset warm_start --seeds {seeds} --total-steps 1"
                f" -S pretrain.method={method} -S pretrain.dataset=random-v0 -S compute.workers=1"
            )
            print(f"{method}, {seeds} seeds: {command(folder, line)[0]:.1f} s", flush=True)


def pipeline():
    """In a fresh clone, so the store of runs starts empty. The kernels are compiled already."""
    yardsticks, times = [], {}

    def measure(name, folder, line):
        times[name] = command(folder, line)
        if len(yardsticks) < 3:
            yardsticks.append(command(HERE, f"{sys.executable} contenders.py")[0])

    def forget_all_but_the_store(folder):
        command(folder, "git reset --hard --quiet")
        command(folder, "git clean -fdxq --exclude=/.ppo-anneal")

    Ours("A").update()
    experiment = "dvc exp run -S schedule.value_clip_final=0.2"
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["git", "clone", "-q", HERE.parent, folder], check=True)
        measure("dvc repro", folder, "dvc repro")
        measure("dvc exp run", folder, experiment)
        forget_all_but_the_store(folder)
        measure("dvc repro that trains nothing", folder, "dvc repro")
        measure("dvc exp run that trains nothing", folder, experiment)
    yardstick = median(yardsticks)
    print(f"one {SB3} run: {yardstick:.1f} s ({min(yardsticks):.1f} to {max(yardsticks):.1f})")
    for name, (seconds, memory) in times.items():
        print(f"{name}: {seconds:.1f} s, {seconds / yardstick:.2f} runs, {memory:.2f} GB")
    rest = times["dvc repro that trains nothing"][0] / times["dvc repro"][0]
    print(f"training is {1 - rest:.0%} of dvc repro")


def workers():
    """100 runs, with start-up and without MLflow."""
    seconds = []
    for count in (1, 2):
        settings = {"seeds": 100, "compute.workers": count}
        code = f"import ppo_anneal; ppo_anneal.train('CartPole-v1', {settings})"
        seconds.append(command(HERE, f'{sys.executable} -c "{code}"', **NO_STORE)[0])
    print(f"one worker {seconds[0]:.1f} s, two {seconds[1]:.1f} s: {seconds[0] / seconds[1]:.2f}×")


def lookup():
    """Reading 100 entries of 120 kB, which is a default run's size."""
    keys = [hashlib.sha256(bytes(number)).hexdigest() for number in range(10_000)]
    with tempfile.TemporaryDirectory() as folder:
        stores = {size: Store(Path(folder, str(size)), print) for size in (100, 10_000)}
        seconds = {size: [] for size in stores}
        for size, store in stores.items():
            for key in keys[:size]:
                store.put(key, Entry(blobs={"checkpoint": bytes(120_000)}))
        for _ in range(30):
            for size, store in stores.items():
                began = time.perf_counter()
                assert all(map(store.get, keys[:100]))
                seconds[size].append((time.perf_counter() - began) / 100)
    for size, each in seconds.items():
        print(f"{size:,} entries: {median(each) * 1e6:.0f} µs a lookup")


class ReturnCurve(BaseCallback):
    """The mean return of the episodes that end in each rollout, as in our telemetry."""

    def _init_callback(self):
        self.curve, self.ended = [], []

    def _on_step(self):
        self.ended += [info["episode"]["r"] for info in self.locals["infos"] if "episode" in info]
        return True

    def _on_rollout_end(self):
        self.curve.append(mean(self.ended) if self.ended else self.curve[-1])
        self.ended = []


def returns():
    """At equal settings: no pretraining, raw value targets, no value clip, one learning rate."""
    seeds, steps = range(3000, 3010), 40_960
    equal = {"total_steps": steps, "value_lr": 3e-4, "value_clip": None, "normalize_values": False}
    curves = {"Stable-Baselines3": []}
    for seed in seeds:
        sb3_model("A", seed=seed).learn(steps, callback := ReturnCurve())
        curves["Stable-Baselines3"].append(callback.curve)
    for name, settings in (
        ("ours, equal settings", {"ppo": equal, "pretrain.episodes": 0}),
        ("ours, defaults", {"ppo.total_steps": steps}),
    ):
        telemetry = ppo_anneal.train("CartPole-v1", settings | {"seeds": list(seeds)}).telemetry
        curves[name] = [
            curve.ffill().tolist() for _, curve in telemetry.groupby("seed")["train/episode_return"]
        ]
    for name, by_seed in curves.items():
        means, lasts = [mean(curve) for curve in by_seed], [curve[-1] for curve in by_seed]
        print(
            f"{name:<24}over training {mean(means):.0f} ± {stdev(means):.0f}, last update"
            f" {mean(lasts):.0f} ± {stdev(lasts):.0f}"
        )


run_sections(
    *(throughput, variants, own_task, jax, lstm, lunar_lander, pictures, compiling),
    *(train_command, offline, pipeline, workers, lookup, returns),
)
