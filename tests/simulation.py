"""Studies on made-up or resampled scores, where the truth is known.

They go through the real study loop, with a training function. Only the workers, the store and the
files are left out, so that thousands take seconds. `benchmarks/error_rates.py` uses this too.
"""

import csv
import json
import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

import ppo_anneal
from ppo_anneal.analysis.results import ArmResult, Run
from ppo_anneal.analysis.table import Table
from ppo_anneal.config.parsing import valid_project
from ppo_anneal.outcome.contest import Circumstances
from ppo_anneal.outcome.decide import decide
from ppo_anneal.study.loop import run_study
from ppo_anneal.study.study_arms import StudyArms
from ppo_anneal.trainers.function import FunctionTrainer
from ppo_anneal.trainers.function_task import collect

# Each has a mean of 0, and a deviation of about 1.
NOISES = {
    "gaussian": lambda generator, size: generator.normal(size=size),
    "bimodal": lambda generator, size: (
        (generator.normal(size=size) + 20 * (generator.random(size) < 0.7) - 14) / 85**0.5
    ),
    "skewed": lambda generator, size: 1 - generator.exponential(size=size),
    "rare failures": lambda generator, size: (
        0.3 * generator.normal(size=size) + 0.3 - 3 * (generator.random(size) < 0.1)
    ),
}
REAL_SCORES = Path(__file__).parents[1] / "benchmarks/real_scores.csv"
UNTRAINED = {"pendulum": -1200, "mountain_car": -200}


class InProcessRunner:
    """A study's `Runner`, which calls the training function here and now."""

    trainer = FunctionTrainer(None, {})
    stopped, seconds_left = False, math.inf

    def __init__(self, function):
        self.function, self.runs = function, 0

    def train(self, arms):
        return [ArmResult(arm, tuple(self._runs(arm))) for arm in arms]

    def _runs(self, arm):
        schedules = arm.config.scheduled()
        for seed in arm.seeds:
            run = ppo_anneal.Run(seed, arm.config.hyperparams, schedules, None)
            trained = collect(run, self.function(run), "train")
            scores = json.loads(trained.scores)
            self.runs += 1
            episodes = [{"episode": 0, **scores}] if scores else []
            tables = {"train": Table.of(trained.rows), "evaluate": Table.of(episodes)}
            yield Run(seed, tables)


def study_of(arms, hyperparams, seeds=None, **options):
    """With the defaults of params.yaml for all that is not given."""
    data = {
        "trainer": {"function": "train"},
        "hyperparams": hyperparams,
        "ablation": {"studies": {"s": {"arms": arms, **options}}},
    }
    if seeds:
        data["seeds"] = seeds
    return valid_project(data).studies["s"]


def named_arms(names, **options):
    """A study whose arms differ in `hyperparams.arm`, which is their name."""
    return study_of(
        {name: {"hyperparams": {"arm": name}} for name in names}, {"arm": ""}, **options
    )


def carry_out(study, function, earlier=()):
    """The study's outcome, and how many runs it trained."""
    runner = InProcessRunner(function)
    arms = StudyArms(study, runner, earlier)
    run_study(arms)
    return outcome_of(arms), runner.runs


def outcome_of(arms, **circumstances):
    circumstances = Circumstances(arms.candidates, **circumstances)
    return decide(arms.study, arms.everything(), arms.runner.trainer.diagnostics, circumstances)


@dataclass(frozen=True)
class Truth:
    """Arms whose true means are known. `draw(generator, seeds)` makes a training function."""

    means: dict
    draw: object


def made_up(means, noise, untrained=None):
    """The first arm is steady, and the others have that noise, so no difference is symmetric.

    Without `untrained` the trainer logs no curve, and nothing says how bad a seed can be.
    """

    def draw(generator, seeds):
        baseline, *others = means
        scores = {baseline: means[baseline] + 0.3 * generator.normal(size=seeds)}
        scores |= {arm: means[arm] + noise(generator, seeds) for arm in others}
        return trainer_of(scores, untrained)

    return Truth(means, draw)


def drawn(**draws):
    """A truth whose arms' scores are each drawn by a function, with no curve."""

    def draw(generator, seeds):
        return trainer_of({arm: each(generator, seeds) for arm, each in draws.items()})

    many = np.random.default_rng(1)
    return Truth({arm: each(many, 200_000).mean().round(2) for arm, each in draws.items()}, draw)


def successes(baseline, arm):
    """Each run scores 1 at its arm's rate, and otherwise 0."""
    return drawn(
        baseline=lambda generator, size: 1.0 * (generator.random(size) < baseline),
        arm=lambda generator, size: 1.0 * (generator.random(size) < arm),
    )


def trainer_of(scores, untrained=None, areas=None):
    """A training function that looks its results up, by the arm's name and the seed."""

    def train(run):
        arm = run.hyperparams["arm"]
        score = scores[arm][run.seed]
        if untrained is not None:
            run.log(1, untrained)
            run.log(2, score if areas is None else 2 * areas[arm][run.seed] - untrained)
        return score

    return train


@cache
def real_scores(task):
    """By arm: [seeds, (evaluation_return, return_auc)]."""
    rows = defaultdict(list)
    with REAL_SCORES.open(encoding="utf-8") as file:
        for row in csv.DictReader(file):
            if row["task"] == task:
                rows[row["arm"]].append([row["evaluation_return"], row["return_auc"]])
    return {arm: np.array(values, float) for arm, values in rows.items()}


def resampled(task, arms=None, equal=False):
    """Seeds drawn from the real ones, paired as they were. `equal` shifts all to one mean."""
    real = {arm: real_scores(task)[arm] for arm in arms or real_scores(task)}
    means = {arm: float(values[:, 0].mean()) for arm, values in real.items()}
    wanted = dict.fromkeys(means, next(iter(means.values()))) if equal else means

    def draw(generator, seeds):
        drawn = generator.integers(200, size=seeds)
        scores = {arm: real[arm][drawn, 0] - means[arm] + wanted[arm] for arm in real}
        return trainer_of(scores, UNTRAINED[task], {arm: real[arm][drawn, 1] for arm in real})

    return Truth(wanted, draw)


def simulate(truth, trials, **options):
    """The share of studies in which each thing happens, and the mean number of runs."""
    study, generator = named_arms(truth.means, **options), np.random.default_rng(0)
    seeds, counts = study.options.max_seeds or len(study.arms[0].seeds), Counter()
    for _ in range(trials):
        result, runs = carry_out(study, truth.draw(generator, seeds))
        counts.update(outcomes(result, truth.means) | {"runs": runs})
    return defaultdict(float, {name: count / trials for name, count in counts.items()})


def outcomes(result, means):
    baseline = means[result.baseline]
    regret, margin = max(means.values()) - means[result.pick], result.margin or 0
    verdicts = [
        (each.test.verdict, means[arm] - baseline) for arm, each in result.comparisons.items()
    ]
    happened = {
        "false verdict": any(
            (verdict == "better" and lead <= 0) or (verdict == "worse" and lead >= 0)
            for verdict, lead in verdicts
        ),
        "false equivalent": any(v == "equivalent" and abs(lead) >= margin for v, lead in verdicts),
        "wrong pick": regret > margin,
        "wrong settled pick": result.settled and regret > margin,
        "broken bound": regret > result.regret_bound,
        "past likely regret": regret > (result.likely_regret or 0) + 1e-9
        and not math.isinf(result.regret_bound),
        "regret": regret,
        "settled": result.settled,
        f"picks {result.pick}": True,
    }
    happened |= {f"{arm} is {each.test.verdict}": True for arm, each in result.comparisons.items()}
    return {name: float(value) for name, value in happened.items()}
