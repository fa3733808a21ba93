"""How the benchmarks take times and memory.

Contenders take turns, and a ratio is the median over the turns, so that a machine whose speed
drifts treats them alike.
"""

import contextlib
import os
import shlex
import subprocess
import sys
import time
from statistics import median

import psutil


def speed_of(contender, clock=time.process_time, at_least=0.7):
    """Steps per second, by default of the CPU."""
    began, steps = clock(), 0
    while not steps or clock() - began < at_least:
        contender.update()
        steps += contender.steps
    return steps / (clock() - began)


def timed(contender, clock=time.process_time):
    return lambda: speed_of(contender, clock)


def race(title, contenders, turns=7):
    """Each is a function that measures a speed. The first is the yardstick. One turn warms up."""
    speeds = [[measure() for measure in contenders.values()] for _ in range(turns + 1)][1:]
    for index, name in enumerate(contenders):
        ratios = [turn[index] / turn[0] for turn in speeds]
        print(
            f"{title:<14}{name:<28}{median(turn[index] for turn in speeds):>9,.0f} steps/s"
            f"{median(ratios):>8.2f}× ({min(ratios):.2f} to {max(ratios):.2f})",
            flush=True,
        )


def command(folder, line, **variables):
    """Wall seconds, and the peak memory of all its processes together in GB."""
    began, peak = time.perf_counter(), 0
    process = subprocess.Popen(
        shlex.split(line), cwd=folder, stdout=subprocess.DEVNULL, env=os.environ | variables
    )
    while process.poll() is None:
        with contextlib.suppress(psutil.NoSuchProcess):
            family = [parent := psutil.Process(process.pid), *parent.children(recursive=True)]
            peak = max(peak, sum(each.memory_info().rss for each in family))
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(0.1)
    assert process.returncode == 0, line
    return time.perf_counter() - began, peak / 1e9


def run_sections(*sections):
    """Run those that the command line names, or else all."""
    by_name = {section.__name__: section for section in sections}
    for name in sys.argv[1:] or by_name:
        print(f"\n# {name}", flush=True)
        by_name[name]()
