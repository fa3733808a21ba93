"""Studies on made-up scores, where the truth is known. `benchmarks/error_rates.py` uses it too."""

from contextlib import suppress

import numpy as np

from ppo_anneal.analysis.score_table import ScoreTable, looks_for
from ppo_anneal.analysis.verdicts import compare_arms, compare_controls, seeds_wanted
from ppo_anneal.study.tuner import Tuner

# Each has a mean of 0 and a deviation of 1. Two arms of one kind have symmetric differences.
NOISES = {
    "gaussian": lambda generator, size: generator.normal(size=size),
    "bimodal": lambda generator, size: (
        (generator.normal(size=size) + 20 * (generator.random(size) < 0.7) - 14) / 85**0.5
    ),
    "skewed": lambda generator, size: 1 - generator.exponential(size=size),
}


def run_study(scores, constants, seeds, max_seeds, margin):
    """Add seeds as a stage does. `scores` holds all that each arm would get, the baseline first.

    It returns the comparisons and those with controls, by arm.
    """
    counts, held = dict.fromkeys(scores, seeds), {each for c in constants.values() for each in c}
    while True:
        table = ScoreTable(
            {(None, arm): scores[arm][:count] for arm, count in counts.items()},
            [arm for arm in scores if arm not in held],
            looks=looks_for(seeds, max_seeds, 0.05),
            margins={None: margin},
            constants={(None, arm): names for arm, names in constants.items()},
        )
        if not (wanted := seeds_wanted(table)):
            found = compare_arms(table), compare_controls(table)
            return [{arm: each.verdict for (_, arm), each in kind.items()} for kind in found]
        counts |= {arm: count for (_, arm), count in wanted.items()}


def share_of_studies(claim, means, noise, trials, constants=None, seeds=(8, 14), margin=None):
    """How often `claim(comparisons, controls)` holds, for arms whose true scores are `means`."""
    generator, count = np.random.default_rng(0), 0
    for _ in range(trials):
        scores = {arm: mean + noise(generator, seeds[1]) for arm, mean in means.items()}
        count += bool(claim(*run_study(scores, constants or {}, *seeds, margin)))
    return count / trials


def tune(search, scheduled, truth, generator, noise):
    """One side of a search on `truth(settings)` plus noise: its tuner, and what it asked for."""
    tuner, asked = Tuner(search, scheduled, "ppo"), []
    run, scores = tuner.run(), None
    with suppress(StopIteration):
        while True:
            wanted = [(candidate.settings, seed) for candidate, seed in run.send(scores)]
            scores = [truth(settings) + generator.normal(0, noise) for settings, _ in wanted]
            asked += wanted
    return tuner, asked
