"""Reproduce the simulations in docs/statistics.md: python benchmarks/error_rates.py [SECTION ...]

Every study goes through the real study loop, with the default rules.
"""

import sys
from itertools import combinations
from pathlib import Path

import numpy as np
from measuring import run_sections

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from simulation import (
    NOISES,
    UNTRAINED,
    Truth,
    made_up,
    real_scores,
    resampled,
    simulate,
    trainer_of,
)

from ppo_anneal.analysis.score_table import ScoreTable
from ppo_anneal.analysis.statistics import looks

TRIALS, REAL_TRIALS, LONG_TRIALS = 1000, 400, 60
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


def every_pair():
    """The race's runs, beside those that decide every pair by the same test and margin.

    An arm gets seeds, up to 1,000, for as long as one of its pairs is open.
    """
    generator = np.random.default_rng(0)
    for task, untrained in UNTRAINED.items():
        scores = {arm: values[:, 0] for arm, values in real_scores(task).items()}
        margin = 0.02 * (max(each.mean() for each in scores.values()) - untrained)
        pairs, totals = list(combinations(scores, 2)), []
        for _ in range(LONG_TRIALS):
            drawn, seeds, open_pairs = generator.integers(200, size=1000), {}, pairs
            for look in looks(10):
                seeds |= {arm: min(look, 1000) for pair in open_pairs for arm in pair}
                so_far = {(None, arm): scores[arm][drawn[: seeds[arm]]] for arm in scores}
                starts = dict.fromkeys(so_far, untrained)
                table = ScoreTable(so_far, list(scores), first_seeds=10, starts=starts)
                open_pairs = [p for p in open_pairs if _is_open(table, *p, margin, len(pairs))]
                if not open_pairs or look >= 1000:
                    break
            totals.append(sum(seeds.values()))
        race = simulate(resampled(task), LONG_TRIALS, max_seeds=1000)
        print(f"{task}: every pair {np.mean(totals):.0f} runs; the race {dict(race)}")


def _is_open(table, first, second, margin, claims):
    leads = [table.lead((None, a), b, claims) for a, b in ((first, second), (second, first))]
    at_least = [lead.at_least(table.alpha / 2 / claims) for lead in leads]
    return max(at_least) <= 0 and min(at_least) <= -margin


run_sections(distributions, rare_losses, real, every_pair)
