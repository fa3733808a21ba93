"""Searches of 30 and 100 runs beside Optuna's TPE: python benchmarks/search_replay.py

A run looks up the nearest of the 256 settings that ARLBench trained on a task, and returns the
score of one of its ten seeds. A pick's regret is how far the mean of its ten lies below the best
setting's, in percent of what that one learns. It takes about three CPU-minutes.

These scores only check the search. Tune its method on others.
"""

import sys
from pathlib import Path

import numpy as np
import optuna
import pandas as pd

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from searches import carry_out_search, picked

SEARCHES, TOTALS = 20, (30, 100)
RANGES = {  # those that the table covers, in which the rate goes by ratios
    "learning_rate": [1e-6, 0.1],
    "clip_eps": [0.0, 0.5],
    "ent_coef": [0.0, 0.5],
    "gae_lambda": [0.8, 1.0],
    "vf_coef": [0.0, 1.0],
}
# The user's settings are the defaults of Stable-Baselines3.
OWN = {"learning_rate": 3e-4, "clip_eps": 0.2, "ent_coef": 0.0, "gae_lambda": 0.95, "vf_coef": 0.5}


class Replay:
    def __init__(self, rows):
        self.scores = rows.filter(like="score_").to_numpy()
        self.places = np.array([place_of(row) for row in rows.to_dict("records")])
        means = self.scores.mean(1)
        self.regrets = 100 * (means.max() - means) / (means.max() - rows.untrained.iloc[0])

    def nearest(self, settings):
        return ((self.places - place_of(settings)) ** 2).sum(1).argmin()

    def run(self, settings, generator):
        return generator.choice(self.scores[self.nearest(settings)])

    def regret(self, settings):
        return self.regrets[self.nearest(settings)]


def place_of(settings):
    values = np.array([[settings[name], *ends] for name, ends in RANGES.items()])
    values[0] = np.log(values[0])
    value, low, high = values.T
    return (value - low) / (high - low)


def our_search(replay, total, seed):
    """Return the pick's regret. A search repeats itself, so the order of its ranges is shuffled to
    give each one other proposals."""
    generator = np.random.default_rng(seed)
    ranges = {name: RANGES[name] for name in generator.permutation(list(RANGES)).tolist()}
    result, _ = carry_out_search(
        lambda run: replay.run(run.hyperparams, generator), OWN, ranges, max_runs=total
    )
    return replay.regret(picked(result))


def tpe(replay, seed, starts_from_own):
    """Return the regret of the best trial after each of the totals."""
    generator, regrets = np.random.default_rng(seed), []
    trials = optuna.create_study(
        direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed)
    )
    if starts_from_own:
        trials.enqueue_trial(OWN)
    for number in range(1, max(TOTALS) + 1):
        trial = trials.ask()
        for name, (low, high) in RANGES.items():
            trial.suggest_float(name, low, high, log=name == "learning_rate")
        trials.tell(trial, replay.run(trial.params, generator))
        if number in TOTALS:
            regrets.append(replay.regret(trials.best_params))
    return regrets


def main():
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    table, rows = pd.read_csv(Path(__file__).with_name("arlbench_scores.csv")), []
    for task, settings in table.groupby("task"):
        replay = Replay(settings)
        for seed in range(SEARCHES):
            plain, from_own = (tpe(replay, seed, starts) for starts in (False, True))
            for index, total in enumerate(TOTALS):
                regrets = {
                    "ours": our_search(replay, total, seed),
                    "TPE": plain[index],
                    "TPE from yours": from_own[index],
                    "yours": replay.regret(OWN),
                }
                rows.append({"runs": total, "task": task, "search": seed} | regrets)
    regrets = pd.DataFrame(rows).set_index(["runs", "task", "search"])
    print(regrets.groupby(["runs", "task"]).mean().round(1))
    over_tasks = regrets.groupby(["runs", "search"]).mean().groupby("runs")
    print(over_tasks.agg(["mean", "sem"]).round(1))
    means = over_tasks.mean()
    print(
        "Less regret than TPE, in percent:", (100 - 100 * means.ours / means.TPE).round().to_dict()
    )


if __name__ == "__main__":
    main()
