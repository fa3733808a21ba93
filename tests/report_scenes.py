"""Studies of a made-up trainer, through the real engine. Each gives another kind of page."""

import math

import numpy as np

import ppo_anneal

UPDATES = 20
LONG_NAME = "a_much_lower_learning_rate_with_a_longer_warm_up_and_more_epochs"


def trainer(run):
    """It learns at the rate `lr`, and ends the noisier the higher that is by then."""
    random, level = np.random.default_rng([run.seed, int(1e6 * run.hyperparams["lr"])]), 0.0
    for update in range(UPDATES):
        rate = run.at(update / (UPDATES - 1))["lr"]
        level += min(rate, 1) * (run.hyperparams["goal"] - level)
        if update == 8 and run.seed % 10 < run.hyperparams["failures"]:
            run.log(1000 * (update + 1), math.nan)
            return None
        score = level - run.hyperparams["jitter"] * rate + random.normal(0, 2)
        run.log(1000 * (update + 1), score, entropy=math.exp(-level / 100))
    return score


def settings(**more):
    hyperparams = {"lr": 0.1, "goal": 200, "jitter": 100, "failures": 0}
    return {"hyperparams": hyperparams, "seeds": 10, "compute.workers": 1} | more


def winning_search():
    return ppo_anneal.search(
        None, {"lr": (0.01, 1.0)}, settings(), 24, trainer=trainer, max_seeds=80
    )


def tasks():
    decay = {"hyperparams.lr": 0.6, "schedule.lr_final": 0.0}
    arms = {"slow": {}, "fast": {"hyperparams.lr": 0.6}, "decay": decay}
    each = {"noisy": {"hyperparams.jitter": 150}, "pendulum": {"hyperparams.goal": 900}}
    return ppo_anneal.compare(None, arms, settings(), trainer=trainer, tasks=each, max_seeds=80)


def few_runs():
    arms = {"slow": {}, "fast": {"hyperparams.lr": 0.2}}
    return ppo_anneal.compare(None, arms, settings(seeds=4), trainer=trainer)


def diverged_seeds_and_long_names():
    arms = {
        "usual": {},
        LONG_NAME: {"hyperparams.lr": 0.2},
        "risky": {"hyperparams.lr": 0.3, "hyperparams.failures": 3},
        "hopeless": {"hyperparams.lr": 0.9, "hyperparams.failures": 10},
        "decay": {"hyperparams.lr": 0.3, "schedule.lr_final": 1e-5},
    }
    return ppo_anneal.compare(None, arms, settings(), trainer=trainer, controls=True)
