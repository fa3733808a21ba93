"""Hold the odds of a pick to real scores: python benchmarks/few_runs.py [SECTION ...]

Each study draws four arms and a few runs of each, and goes through the real study loop. An arm's
true mean is that of all its known runs. Regrets are in percent of what the best arm learns.

real_scores.csv has our own PPO's scores, paired by seed. arlbench_scores.csv has final scores of
PPO for 256 settings and 10 seeds on each of three tasks, which are not paired. They are from
ARLBench (Becktepe et al., 2024; BSD licence, AutoML Hannover): automl/arlbench at 1c675836,
results_combined/sobol. It leaves out four settings that were varied too.
"""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from measuring import run_sections

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from simulation import UNTRAINED, carry_out, named_arms, real_scores, trainer_of

STUDIES, ARMS = 400, "abcd"


def tasks():
    """Yield each task's name, its scores as [settings, seeds], and an untrained policy's score."""
    for task, rows in pd.read_csv(Path(__file__).with_name("arlbench_scores.csv")).groupby("task"):
        scores = rows.filter(like="score_").to_numpy()
        better_half = np.argsort(-scores.mean(1))[: len(scores) // 2]
        yield f"ARLBench's {task}", scores[better_half], rows.untrained.iloc[0]
    for task, untrained in UNTRAINED.items():
        yield (
            f"our {task}",
            np.array([each[:, 0] for each in real_scores(task).values()]),
            untrained,
        )


def studies(task, scores, untrained, study, generator):
    truth = scores.mean(1)
    percent, most = 100 / (truth.max() - untrained), study.options.max_runs or len(study.seeds)
    for _ in range(STUDIES):
        chosen = dict(
            zip(ARMS, generator.choice(len(scores), len(ARMS), replace=False), strict=True)
        )
        shared = generator.integers(scores.shape[1], size=most)
        drawn = {
            arm: scores[index, shared]
            if task.startswith("our")
            else generator.choice(scores[index], most)
            for arm, index in chosen.items()
        }
        result, _ = carry_out(study, trainer_of(drawn, untrained))
        regrets = {arm: truth[[*chosen.values()]].max() - truth[i] for arm, i in chosen.items()}
        best_mean = max(ARMS, key=lambda arm: drawn[arm][: len(study.seeds)].mean())
        row = {"task": task, "regret": percent * regrets[result.pick]}
        row |= {"best mean's": percent * regrets[best_mean], "no odds": result.chance_best is None}
        if result.chance_best is not None:
            row |= {
                "expected": percent * result.expected_regret,
                "likely": percent * result.likely_regret,
                "past likely": float(regrets[result.pick] > result.likely_regret + 1e-9),
                "chance best": result.chance_best,
                "was best": float(regrets[result.pick] == 0),
            }
        yield row


def odds():
    generator = np.random.default_rng(2027)
    table = pd.DataFrame(
        row | {"runs": runs}
        for runs in (3, 5, 10)
        for task in tasks()
        for row in studies(*task, named_arms(ARMS, seeds=runs), generator)
    )
    how = dict.fromkeys(table.columns.drop(["task", "runs"]), "mean") | {"likely": "median"}
    for by in (["runs", "task"], ["runs"]):
        print(table.groupby(by).agg(how).round(3).to_string(), end="\n\n")
    bands = pd.cut(table["chance best"], np.linspace(0, 1, 11), include_lowest=True)
    grouped = table.groupby(bands, observed=True)
    print(grouped[["chance best", "was best"]].mean().assign(studies=grouped.size()).round(3))


def thirty_runs():
    """Set a budget of 32 runs against 8 for each of the four arms."""
    for task in tasks():
        regrets = [
            np.mean([row["regret"] for row in studies(*task, study, np.random.default_rng(2026))])
            for study in (named_arms(ARMS, max_runs=32), named_arms(ARMS, seeds=8))
        ]
        print(f"{task[0]}: {regrets[0]:.2f}% with max_runs, {regrets[1]:.2f}% with equal shares")


def large_studies():
    """Time the engine alone, with a trainer that costs nothing."""
    generator = np.random.default_rng(0)
    for arms, seeds in ((200, 10), (2, 2000)):
        scores = {f"arm{n}": generator.normal(100, 10, seeds) for n in range(arms)}
        began = time.process_time()
        carry_out(named_arms(scores, seeds=seeds), trainer_of(scores, 0))
        print(f"{arms} arms of {seeds} seeds: {time.process_time() - began:.1f} CPU-seconds")


run_sections(odds, thirty_runs, large_studies)
