"""Search real tasks at the default budget: python benchmarks/search.py [SECTION ...]

A task takes 10 to 40 CPU-minutes. Run again, it goes on from the runs that the store holds.
"""

import sys
from pathlib import Path

import numpy as np
import optuna
from measuring import run_sections

import ppo_anneal

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from searches import carry_out_search, picked

FRESH_SEEDS, FRESH_EPISODES = list(range(1000, 1020)), 100  # they neither tune nor judge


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


def our_search(env, settings):
    """Do as `ppo-anneal search --env ID --total-steps N --max-seeds 20` does."""
    result = ppo_anneal.search(env, settings=settings, max_seeds=20)
    (pick,) = result.recommendations.itertuples()
    judged = result.scores.groupby("arm").evaluation_return.agg(["mean", "size"])
    chosen = result.candidates.query("chosen")[["side", "seeds", "score"]]
    print(result.answer, chosen, judged, sep="\n")
    print(f"RESULT {env}, picks {pick.arm} within {pick.regret_bound:.1f}, settled {pick.settled}")
    on_fresh_seeds("our pick", env, settings | pick.settings)


def measure(env, steps):
    settings = {"ppo.total_steps": steps}
    our_search(env, settings)
    on_fresh_seeds("the defaults", env, settings)


def pendulum():
    measure("Pendulum-v1", 100_000)


def mountain_car():
    measure("MountainCar-v0", 300_000)


def acrobot():
    measure("Acrobot-v1", 300_000)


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
            winner = result.results["best_constant"].config.hyperparams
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


run_sections(pendulum, mountain_car, acrobot, inventory, rare_failures)
