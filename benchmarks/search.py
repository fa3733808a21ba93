"""Search real tasks at the default budget: python benchmarks/search.py [SECTION ...]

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
from ppo_anneal.config.run_config import PHASES
from ppo_anneal.outputs.writer import StageWriter
from ppo_anneal.pipeline.run import RunOptions, checked
from ppo_anneal.runner.job import Job
from ppo_anneal.runner.progress import ProgressDisplay
from ppo_anneal.runner.stage import Stage
from ppo_anneal.runner.workspace import home_folder, open_store
from ppo_anneal.study.search import FIRST_TUNING_SEED, TaskSearch

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from searches import carry_out_search, picked

FRESH_SEEDS, FRESH_EPISODES = list(range(1000, 1020)), 100  # they neither tune nor judge
TRIALS = 256  # as many runs as our search gives its constants and schedules together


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


def best_trial_on_pendulum():
    """Tune as is usual: Optuna's TPE over our search's constants, with one seed a trial."""
    env, settings = "Pendulum-v1", {"ppo.total_steps": 100_000}
    data = with_only_study(nest(settings | {"env.id": env}), "tpe", {"search": {}})
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    trials = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0))
    with (
        checked(data, RunOptions(python_objects={}), print) as opened,
        open_store(home_folder(), 10, print) as store,
    ):
        progress = ProgressDisplay(print)
        job = Job(opened.trainer, store, opened.history, opened.workers, progress, print)
        stage, study = Stage(job, StageWriter(Path())), opened.project.studies["tpe"]
        search = TaskSearch(study, study.arms[0], opened.trainer)
        for number in range(TRIALS):
            trial = trials.ask()
            trial.set_user_attr("settings", suggested(trial, search.space))
            arm = search.arm_with(trial.user_attrs["settings"])
            (result,) = stage.try_out([replace(arm, seeds=(FIRST_TUNING_SEED + number,))], PHASES)
            (score,) = result.per_seed("evaluate", "return")
            trials.tell(trial, -np.inf if result.diverged.any() else score)
    print(f"RESULT {env}, TPE's best trial scored {trials.best_value:.1f} itself")
    on_fresh_seeds("TPE's pick", env, settings | trials.best_trial.user_attrs["settings"])


def suggested(trial, space):
    """A number is drawn as a share of its range, so that it has the scale of our search."""
    shares = []
    for each in space.tunables:
        if count := len(each.choices):
            shares.append((trial.suggest_categorical(each.name, range(count)) + 0.5) / count)
        else:
            shares.append(trial.suggest_float(each.name, 0, 1))
    return space.settings(np.array([*shares, *shares, 0, 0]), scheduled=False)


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


run_sections(pendulum, best_trial_on_pendulum, mountain_car, acrobot, inventory, rare_failures)
