"""Reproduce the simulations in docs/statistics.md: python benchmarks/error_rates.py [SECTION ...]

Every study goes through the real study loop, with the default rules.
"""

import sys
from pathlib import Path

import numpy as np
from measuring import run_sections

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from simulation import (
    NOISES,
    UNTRAINED,
    Truth,
    drawn,
    made_up,
    resampled,
    simulate,
    successes,
    trainer_of,
)

TRIALS, REAL_TRIALS = 1000, 400
RATES = [(0.5, 0.5), (0.8, 0.9), (0.9, 1), (0, 0.1)]
CLAIMS = ("false verdict", "false equivalent", "wrong settled pick", "broken bound")


def distributions():
    """A steady baseline against an arm with that noise. Each cell is the worst of its truths."""
    print(f"| noise | {' | '.join(CLAIMS)} | wrong pick | power |")
    for name, noise in NOISES.items():
        truths = [made_up({"baseline": 0, "arm": lead}, noise) for lead in (-1e-9, -0.501)]
        racing = [simulate(truth, TRIALS, margin=0.5) for truth in truths]
        fixed = [simulate(truth, TRIALS, margin=0.5, seeds=10) for truth in truths]
        cells = [max(each[claim] for each in racing + fixed) for claim in CLAIMS]
        better = simulate(made_up({"baseline": 0, "arm": 0.501}, noise), TRIALS // 4, margin=0.5)
        cells += [max(racing[1]["wrong pick"], better["wrong pick"]), better["picks arm"]]
        print(f"| {name} | {' | '.join(f'{cell:.1%}' for cell in cells)} |", flush=True)


def rare_losses():
    def draw(generator, seeds):
        risky = generator.normal(5, 2, seeds) - 400 * (generator.random(seeds) < 0.1)
        return trainer_of({"baseline": np.zeros(seeds), "risky": risky}, -400)

    shares = simulate(Truth({"baseline": 0, "risky": -35}, draw), TRIALS)
    print(f"gains 5 ± 2, and loses 400 in one seed of ten: picked in {shares['picks risky']:.1%}")


def real():
    print(f"| scores | {' | '.join(CLAIMS)} | wrong pick | settled | runs |")
    for task in UNTRAINED:
        for label, equal in (("", False), (", equal", True)):
            shares = simulate(resampled(task, equal=equal), REAL_TRIALS)
            cells = " | ".join(f"{shares[each]:.1%}" for each in (*CLAIMS, "wrong pick", "settled"))
            print(f"| {task}{label} | {cells} | {shares['runs']:.0f} |", flush=True)


def ties_and_rare_successes():
    """These trainers log no curve. Each cell is the worse of racing and 10 fixed seeds."""

    def sometimes(usual, rare, deviation=0):
        return lambda generator, size: (
            np.where(generator.random(size) < 0.1, rare, usual)
            + generator.normal(0, deviation, size)
        )

    truths = {f"0 or 1, at rates of {a} and {b}": successes(a, b) for a, b in RATES}
    truths["500, or 20 in one seed of ten, against 500"] = drawn(
        baseline=sometimes(500, 20), arm=sometimes(500, 500)
    )
    truths["100, against 95 or 495 in one seed of ten"] = drawn(
        baseline=sometimes(100, 100, 2), arm=sometimes(95, 495, 2)
    )
    print(f"| scores | {' | '.join(CLAIMS)} |")
    for name, truth in truths.items():
        shares = [simulate(truth, REAL_TRIALS, seeds=seeds) for seeds in (None, 10)]
        cells = " | ".join(f"{max(each[claim] for each in shares):.1%}" for claim in CLAIMS)
        print(f"| {name} | {cells} |", flush=True)


run_sections(distributions, rare_losses, real, ties_and_rare_successes)
