"""Drive the training code directly, with no files or workers."""

import functools
import pkgutil

import numpy as np

from ppo_anneal.agent.backend import Turn
from ppo_anneal.agent.checkpoint import decode
from ppo_anneal.envs.interface import Interface
from ppo_anneal.envs.making import Environment, Traits, find_spec, make_env
from ppo_anneal.envs.trial import try_environment
from ppo_anneal.settings.config import Env, RunConfig
from ppo_anneal.settings.dotted import merge, nest
from ppo_anneal.settings.errors import refuse
from ppo_anneal.settings.parsing import parse
from ppo_anneal.training import starting
from ppo_anneal.training.recipe import Recipe, backend_for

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
BACKENDS = ["compiled", "torch"]


def toy(name, **kwargs):
    return {"env.id": f"toy_envs:{name}-v0", "env.kwargs": kwargs}


def config_of(*settings, base=SMALL):
    data = nest(base)
    for more in settings:
        data = merge(data, nest(more))
    project, problems = parse(data)
    refuse(problems)
    return project.configured.config


@functools.cache
def environment_of(env_json, tried):
    """Unless it is `tried`, it is not stepped, so that a fault shows in training instead."""
    config = Env.model_validate_json(env_json)
    spec = find_spec(config.id)
    if tried:
        return Environment(config, spec, try_environment(config, spec))
    return Environment(config, spec, Traits(Interface.of(make_env(config, spec)).description))


def start(
    config,
    seed=0,
    phase="train",
    parent=None,
    saved=None,
    backend="auto",
    tried=False,
    source=None,
    **recipe,
):
    """`parent` and `saved` are a checkpoint's bytes, or all blobs."""
    if source:
        environment = Environment(config.env, source, try_environment(config.env, source))
    else:
        environment = environment_of(config.env.model_dump_json(), tried)
    encoder = config.network.encoder
    if encoder and encoder.name != "cnn":
        recipe["encoder"] = pkgutil.resolve_name(encoder.name)
    backend = backend_for(config, backend, recipe.get("device", "cpu"))
    read = RunConfig.model_validate(config.read_by(phase))
    blobs = ({"checkpoint": b} if isinstance(b, bytes) else b or {} for b in (parent, saved))
    return starting.start(Recipe(phase, read, seed, environment, backend, **recipe), *blobs)


def advance(trainer, updates=None):
    """Its rows, for so many updates or to the end."""
    rows = []
    with np.errstate(all="ignore"):
        while not trainer.finished and len(rows) != updates:
            rows += trainer.step()
    return rows


def iterate(trainer):
    """One update's rollout, batch and measurements."""
    turn = Turn(trainer.learner, trainer.backend, trainer.begin_update(), trainer.update)
    trainer.update += 1
    return trainer.backend.iteration([turn], critic_only=False)[0]


def checkpoint_of(trainer):
    return trainer.blobs()["checkpoint"]


def train(config, seed=0, **options):
    """One learner's rows and final checkpoint."""
    trainer = start(config, seed, **options)
    return advance(trainer), checkpoint_of(trainer)


def evaluate(config, checkpoint, seed=0, **options):
    return advance(start(config, seed, "evaluate", checkpoint, **options))


def weights(checkpoint, prefix=""):
    stored = decode(checkpoint, "a checkpoint")["weights"]
    return np.concatenate([w.ravel() for name, w in stored.items() if name.startswith(prefix)])


def column(rows, name):
    return [row[name] for row in rows]
