"""Reproduce the simulations in docs/report.md and docs/search.md:

python benchmarks/error_rates.py [SECTION ...]
"""

import sys
from pathlib import Path

import numpy as np
from measuring import run_sections

from ppo_anneal.config.project import Search
from ppo_anneal.study.tuner import Tuner

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from simulation import NOISES, run_study, tune

TRIALS, SEEDS = 2000, 10


def rare_failures(generator, size):
    """One seed in ten fails badly. The mean is 0."""
    return 0.3 * generator.normal(size=size) + 0.3 - 3 * (generator.random(size) < 0.1)


def asymmetric():
    """The arm's noise is lopsided and the baseline's is small, so differences are not symmetric."""
    generator = np.random.default_rng(0)
    for name, noise in (NOISES | {"rare failures": rare_failures}).items():
        claims = np.zeros(2)
        for _ in range(TRIALS):
            baseline, arm = 0.3 * generator.normal(size=SEEDS), noise(generator, SEEDS)
            # First the means are equal. Then the arm is worse by exactly the margin.
            for index, (shift, margin) in enumerate([(0, None), (-0.5, 0.5)]):
                scores = {"baseline": baseline, "arm": arm + shift}
                verdict = run_study(scores, {}, SEEDS, None, margin)[0]["arm"]
                claims[index] += verdict in (("better", "worse"), ("equivalent",))[index]
        differs, equivalent = claims / TRIALS
        print(f"{name}: false better or worse {differs:.1%}, false equivalent {equivalent:.1%}")


def tuner():
    """How far below the best possible score the chosen candidate truly is, over 10 landscapes.

    The score falls by the squared distance, in decades, of the start and the end from their best
    values. Random search gives each candidate one seed, or four, and takes the best mean.
    """
    generator = np.random.default_rng(0)
    for scheduled, noise in ((s, n) for s in (False, True) for n in (0.1, 0.5)):
        search = Search(ranges={"policy_lr": (1e-5, 1e-2)}, budget=128)
        regrets = {"ours": [], "random, 1 seed": [], "random, 4 seeds": []}
        keys = ("ppo.policy_lr", "schedule.policy_lr_final")[: 1 + scheduled]
        for _ in range(10):
            peak = dict(zip(keys, generator.uniform(-4.5, -2.5, 2), strict=False))

            def truth(settings, peak=peak):
                return -sum((np.log10(settings[key]) - best) ** 2 for key, best in peak.items())

            chosen = tune(search, scheduled, truth, generator, noise)[0].leaders[0]
            regrets["ours"].append(-truth(chosen.settings))
            space = Tuner(search, scheduled, "ppo")
            for name, seeds in (("random, 1 seed", 1), ("random, 4 seeds", 4)):
                points = generator.random((search.budget // seeds, len(space.axes)))
                true = np.array(
                    [
                        truth(space.settings_at(dict(zip(space.axes, p, strict=True))))
                        for p in points
                    ]
                )
                seen = true + generator.normal(0, noise / seeds**0.5, len(true))
                regrets[name].append(-true[seen.argmax()])
        cells = (
            f"{name} {np.mean(each):.3f} ± {np.std(each, ddof=1) / len(each) ** 0.5:.3f}"
            for name, each in regrets.items()
        )
        print(f"{'schedules' if scheduled else 'constants'}, noise {noise}:", *cells, sep="  ")


run_sections(asymmetric, tuner)
