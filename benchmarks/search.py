"""Reproduce the figures in docs/search.md: python benchmarks/search.py [SECTION ...]

A task takes 10 to 40 CPU-minutes. Run again, it goes on from the runs that the store holds.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import optuna
from measuring import run_sections

import ppo_anneal
from ppo_anneal.config.dotted import nest
from ppo_anneal.config.parsing import with_only_study
from ppo_anneal.pipeline.run import RunOptions, checked
from ppo_anneal.runner.job import Job
from ppo_anneal.runner.progress import ProgressDisplay
from ppo_anneal.runner.workspace import Workspace, open_store
from ppo_anneal.study.search import FIRST_TUNING_SEED, Side

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from searches import carry_out_search, picked

FRESH_SEEDS, FRESH_EPISODES = list(range(1000, 1020)), 100  # they neither tune nor judge
TRIALS = 256  # as many runs as the two sides of our search have together


def on_fresh_seeds(name, env, settings):
    settings = settings | {"seeds": FRESH_SEEDS, "evaluate.episodes": FRESH_EPISODES}
    result = ppo_anneal.train(env, settings)
    returns = result.episodes.groupby("seed")["return"].mean()
    steps = result.telemetry.step.max() + max(result.pretraining.step, default=0)
    print(
        f"RESULT {env}, {name}: {returns.mean():.1f} ± {returns.sem():.1f} on fresh seeds, the"
        f" worst {returns.min():.1f}, in {steps:,} steps, with {settings}",
        flush=True,
    )
    return returns.mean()


def our_search(env, settings, margin="auto"):
    """As `ppo-anneal search --env ID --total-steps N`."""
    result = ppo_anneal.search(env, settings=settings, margin=margin)
    (pick,) = result.recommendations.itertuples()
    judged = result.scores.groupby("arm").evaluation_return.agg(["mean", "size"])
    chosen = result.candidates.query("chosen")[["side", "seeds", "score"]]
    print(result.answer, chosen, judged, sep="\n")
    print(f"RESULT {env}, picks {pick.arm} within {pick.regret_bound:.1f}, settled {pick.settled}")
    on_fresh_seeds("our pick", env, settings | pick.settings)


def usual_practice(env, settings):
    """Optuna's TPE as it comes, over our constants' space: one seed a trial, and the best taken."""
    data = with_only_study(nest(settings | {"env.id": env}), "tpe", {"search": {}})
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    trials = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0))
    with (
        checked(data, RunOptions(python_objects={}), print) as opened,
        open_store(Workspace.here().home, 10, print) as store,
    ):
        progress = ProgressDisplay(print)
        job = Job(opened.trainer, store, opened.history, opened.workers, progress, print)
        study = opened.project.studies["tpe"]
        side = Side(study, study.arms[0], False, opened.trainer)
        for number in range(TRIALS):
            trial = trials.ask(side.space.axes)
            arm = side.arm_with(side.space.settings(trial.params))
            (result,) = job.run(job.runs_of(replace(arm, seeds=(FIRST_TUNING_SEED + number,))))
            score = -np.inf if result.divergence else result.table("evaluate")["return"].mean()
            trials.tell(trial, score)
    fresh = on_fresh_seeds("TPE's pick", env, settings | side.space.settings(trials.best_params))
    print(
        f"RESULT {env}, TPE's best trial scored {trials.best_value:.1f} itself,"
        f" {trials.best_value - fresh:.1f} more than on fresh seeds",
        flush=True,
    )


def measure(env, steps):
    settings = {"ppo.total_steps": steps}
    our_search(env, settings)
    on_fresh_seeds("the defaults", env, settings)
    usual_practice(env, settings)


def pendulum():
    measure("Pendulum-v1", 100_000)


def mountain_car():
    measure("MountainCar-v0", 300_000)


def acrobot():
    measure("Acrobot-v1", 300_000)


def acrobot_with_a_small_margin():
    our_search("Acrobot-v1", {"ppo.total_steps": 300_000}, margin=2)


def inventory():
    measure("warehouse:CompiledWarehouse-v0", 61_440)


def rare_failures():
    """A score is ten times a level from 0 to 1, ± 2. Above 0.5, one seed in ten loses 400.

    Other settings may be searched too, which change nothing. The user's own level scores −5.
    """
    for others in (0, 3):
        names = ["level", *(f"other_{index}" for index in range(others))]
        ranges = {name: {"range": [0, 1], "schedule": False} for name in names}
        levels = {"TPE's best trial": [], "our tuning's winner": [], "our pick": []}
        for seed in range(40):
            generator = np.random.default_rng(seed)

            def score(level, generator=generator):
                ends_badly = level > 0.5 and generator.random() < 0.1
                return 10 * level + generator.normal(0, 2) - 400 * ends_badly

            own = dict.fromkeys(names, -0.5)
            result = carry_out_search(
                lambda run: score(run.hyperparams["level"]), own, ranges, 128
            )[0]
            winner = result.results[None, "best_constant"].config.hyperparams
            levels["our tuning's winner"].append(winner["level"])
            levels["our pick"].append(picked(result)["level"])
            trials = optuna.create_study(
                direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed)
            )
            for _ in range(128):
                trial = trials.ask(
                    dict.fromkeys(names, optuna.distributions.FloatDistribution(0, 1))
                )
                trials.tell(trial, score(trial.params["level"]))
            levels["TPE's best trial"].append(trials.best_params["level"])
        for name, each in levels.items():
            share = np.mean(np.array(each) > 0.5)
            print(f"{len(names)} settings: {name} fails sometimes in {share:.0%}")


run_sections(pendulum, mountain_car, acrobot, acrobot_with_a_small_margin, inventory, rare_failures)
