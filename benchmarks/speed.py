"""Reproduce docs/performance.md: python benchmarks/speed.py [SECTION ...]

Run it with nothing else running. Contenders take turns, and a ratio is the median over the turns,
so that a machine whose speed drifts treats them alike.
"""

import contextlib
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import mean, median, stdev

import psutil
from contenders import WORKLOADS, Ours, Sb3, sb3_model
from stable_baselines3.common.callbacks import BaseCallback

import ppo_anneal

HERE = Path(__file__).resolve().parent
REJAX = Path(os.environ.get("REJAX_VENV", HERE / ".venv"))  # it needs older libraries than ours


def speed_of(contender, at_least=0.7):
    """Steps per CPU-second."""
    began, steps = time.process_time(), 0
    while not steps or time.process_time() - began < at_least:
        contender.update()
        steps += contender.steps
    return steps / (time.process_time() - began)


def race(title, contenders, turns=7):
    """Each is a function that measures a speed. The first is the yardstick."""
    speeds = [[measure() for measure in contenders.values()] for _ in range(turns + 1)][1:]
    for index, name in enumerate(contenders):
        ratios = [turn[index] / turn[0] for turn in speeds]
        print(
            f"{title:<14}{name:<24}{median(turn[index] for turn in speeds):>9,.0f} steps/s"
            f"{median(ratios):>7.1f}× ({min(ratios):.1f} to {max(ratios):.1f})",
            flush=True,
        )


def timed(contender):
    return lambda: speed_of(contender)


def rejax(workload):
    """Starts rejax with 16 learners on one core, and returns a function that times it."""
    if not REJAX.exists():
        subprocess.run([sys.executable, "-m", "venv", REJAX], check=True)
        subprocess.run([REJAX / "bin/pip", "install", "-q", "rejax==0.1.3", "gymnax<1"], check=True)
    job = json.dumps(WORKLOADS[workload] | {"learners": 16, "steps": 8192})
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


def throughput():
    for workload in WORKLOADS:
        contenders = {"Stable-Baselines3": timed(Sb3(workload))}
        contenders |= {f"ours, {size}": timed(Ours(workload, size)) for size in (1, 32)}
        race(f"workload {workload}", contenders | {"rejax, 16": rejax(workload)}, turns=11)


def lstm():
    for workload in WORKLOADS:
        race(
            f"LSTM, {workload}",
            {
                "RecurrentPPO": timed(Sb3(workload, lstm=64)),
                "ours, 16": timed(Ours(workload, 16, lstm=64)),
            },
            turns=3,
        )


def python_environment():
    ours = Ours("A", 16, env="LunarLander-v3")
    race(
        "LunarLander",
        {"Stable-Baselines3": timed(Sb3("A", env="LunarLander-v3")), "ours, 16": timed(ours)},
        turns=5,
    )
    ours.time_inside_environments()
    began = time.perf_counter()
    ours.update()
    print(f"inside the environment: {ours.inside / (time.perf_counter() - began):.0%} of our time")


def compiled():
    ours, began = Ours("A", 32, compile=True), time.perf_counter()
    ours.update()
    print(f"the first update, with compiling: {time.perf_counter() - began:.0f} s")
    race("compile", {"off": timed(Ours("A", 32)), "on": timed(ours)})


def command(folder, line):
    """Wall seconds, and the peak memory of all its processes together in GB."""
    began, peak = time.perf_counter(), 0
    process = psutil.Popen(shlex.split(line), cwd=folder, stdout=subprocess.DEVNULL)
    while True:
        try:
            assert process.wait(0.25) == 0, line
            return time.perf_counter() - began, peak / 1e9
        except psutil.TimeoutExpired:
            with contextlib.suppress(psutil.NoSuchProcess):
                peak = max(
                    peak, sum(own.memory_info().rss for own in (process, *process.children(True)))
                )


def clone():
    folder = Path(tempfile.mkdtemp())
    subprocess.run(["git", "clone", "-q", HERE.parent, folder], check=True)
    return folder


def pipeline():
    folder, single = clone(), f"{sys.executable} contenders.py"
    yardsticks = [command(HERE, single)[0]]
    repro, memory = command(folder, "dvc repro")
    experiments = []
    for clip in (0.2, 0.3, 0.4):
        yardsticks.append(command(HERE, single)[0])
        experiments.append(command(folder, f"dvc exp run -S schedule.value_clip_final={clip}")[0])
    shutil.rmtree(folder)
    yardstick = median(yardsticks)
    print(
        f"one Stable-Baselines3 run: {yardstick:.1f} s ({min(yardsticks):.1f} to"
        f" {max(yardsticks):.1f})"
    )
    print(f"dvc repro: {repro:.0f} s, {repro / yardstick:.1f} runs, {memory:.2f} GB")
    print(
        f"dvc exp run -S: {median(experiments):.1f} s, {median(experiments) / yardstick:.2f} runs"
    )


def workers():
    """The 50 learners of a study's size, trained through real workers, without MLflow."""
    ratios = []
    for _ in range(2):
        seconds = []
        for count in (1, 2):
            began = time.perf_counter()
            ppo_anneal.train("CartPole-v1", {"seeds": 50, "compute.workers": count})
            seconds.append(time.perf_counter() - began)
        ratios.append(seconds[0] / seconds[1])
        print(
            f"one worker {seconds[0]:.1f} s, two {seconds[1]:.1f} s: {ratios[-1]:.2f}×", flush=True
        )


def scaling():
    for seeds, steps in ((10, 30_720), (100, 30_720), (10, 307_200)):
        with tempfile.TemporaryDirectory() as folder:
            seconds, memory = command(
                folder, f"ppo-anneal train --seeds {seeds} --total-steps {steps}"
            )
        print(f"{seeds} seeds, {steps:,} steps: {seconds:.0f} s, {memory:.2f} GB", flush=True)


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
            own.ffill().tolist() for _, own in telemetry.groupby("seed")["train/episode_return"]
        ]
    for name, own in curves.items():
        means, lasts = [mean(curve) for curve in own], [curve[-1] for curve in own]
        print(
            f"{name:<24}over training {mean(means):.0f} ± {stdev(means):.0f}, last update"
            f" {mean(lasts):.0f} ± {stdev(lasts):.0f}"
        )


SECTIONS = (throughput, lstm, python_environment, compiled, pipeline, workers, scaling, returns)
for chosen in sys.argv[1:] or [section.__name__ for section in SECTIONS]:
    {section.__name__: section for section in SECTIONS}[chosen]()
