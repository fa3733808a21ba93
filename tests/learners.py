"""Drive the learning code directly, with no files or workers."""

import torch

from ppo_anneal.envs.making import find_spec
from ppo_anneal.learning.checkpoint import decode
from ppo_anneal.learning.evaluation import Evaluation
from ppo_anneal.learning.population import Population
from ppo_anneal.learning.training import Training
from ppo_anneal.networks.kernels import reproducible
from ppo_anneal.settings.errors import refuse
from ppo_anneal.settings.files import nest
from ppo_anneal.settings.parsing import merge, parse

SMALL = {
    "env.num_envs": 2,
    "network.hidden": [16],
    "ppo.total_steps": 128,
    "ppo.rollout_steps": 16,
    "ppo.minibatch_size": 8,
    "ppo.epochs": 2,
    "evaluate.episodes": 3,
}
SLOTS = {"env.id": "ppo_anneal/SyntheticSlots-v0"}


def toy(name, **kwargs):
    return {"env.id": f"toy_envs:{name}-v0", "env.kwargs": kwargs}


def run_of(*settings, base=SMALL):
    data = nest(base)
    for more in settings:
        data = merge(data, nest(more))
    project, problems = parse(data)
    refuse(problems)
    return project.configured.run


def start(runs, seeds=(0,), kind=Training, starts=(), **population):
    runs = runs if isinstance(runs, list) else [runs] * len(seeds)
    with reproducible():
        course = kind(Population(runs, seeds, find_spec(runs[0].env.id), **population))
        course.start([decode(data, "a checkpoint") for data in starts])
    return course


def advance(course, updates=None):
    """Each learner's rows, for so many updates or to the end."""
    rows = [[] for _ in course.population.seeds]
    last = None if updates is None else course.update + updates
    with reproducible():
        while len(course.results) < len(rows) and course.update != last:
            for learner, new in course.advance().items():
                rows[learner] += new
    return rows


def train(run, seed=0, **options):
    """One learner's rows and final checkpoint."""
    course = start(run, [seed], **options)
    return advance(course)[0], course.results[0]


def evaluate(run, checkpoint, seed=0):
    return advance(start(run, [seed], Evaluation, [checkpoint]))[0]


def weights(checkpoint, prefix=""):
    stored = decode(checkpoint, "a checkpoint")["weights"]
    return torch.cat([own.ravel() for name, own in stored.items() if name.startswith(prefix)])
