"""Drive the training code directly, with no files or workers."""

import functools
import pkgutil

import numpy as np

from ppo_anneal.config.dotted import merge, nest
from ppo_anneal.config.parsing import parse
from ppo_anneal.config.ppo import Env, PPOConfig
from ppo_anneal.envs.interface import Interface
from ppo_anneal.envs.make_env import Environment, Traits, find_spec, make_env
from ppo_anneal.envs.probe import probe_environment
from ppo_anneal.errors import refuse
from ppo_anneal.ppo.checkpoint import decode
from ppo_anneal.ppo.phases.task import start as start_phase
from ppo_anneal.ppo.run_spec import RunSpec, backend_for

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
    return project.configured.config.at_unit_scale()


@functools.cache
def environment_of(env_json, tried):
    """Unless it is `tried`, it is not stepped, so that a fault shows in training instead."""
    config = Env.model_validate_json(env_json)
    spec = find_spec(config.id)
    if tried:
        return Environment(config, spec, probe_environment(config, spec))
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
    **run_spec,
):
    """`parent` and `saved` are a checkpoint's bytes, or all blobs."""
    if source:
        environment = Environment(config.env, source, probe_environment(config.env, source))
    else:
        environment = environment_of(config.env.model_dump_json(), tried)
    encoder = config.network.encoder
    if encoder and encoder.name != "cnn":
        run_spec["encoder"] = pkgutil.resolve_name(encoder.name)
    backend = backend_for(config, backend, run_spec.get("device", "cpu"))
    read = PPOConfig.model_validate(config.read_by(phase))
    blobs = ({"checkpoint": b} if isinstance(b, bytes) else b or {} for b in (parent, saved))
    return start_phase(RunSpec(phase, read, seed, environment, backend, **run_spec), *blobs)


def advance(trainer, updates=None):
    """Its rows, for so many updates or to the end."""
    rows = []
    with np.errstate(all="ignore"):
        while not trainer.finished and len(rows) != updates:
            rows += trainer.step()
    return rows


def iterate(trainer):
    """One update's rollout, batch and measurements."""
    hp, number = trainer.begin_update(), trainer.update
    trainer.update += 1
    return trainer.backend.iteration(trainer.collector, hp, number, critic_only=False)


def checkpoint_of(trainer):
    return trainer.blobs()["checkpoint"]


def train(config, seed=0, **options):
    """One run's rows and final checkpoint."""
    trainer = start(config, seed, **options)
    return advance(trainer), checkpoint_of(trainer)


def evaluate(config, checkpoint, seed=0, **options):
    return advance(start(config, seed, "evaluate", checkpoint, **options))


def weights(checkpoint, prefix=""):
    stored = decode(checkpoint, "a checkpoint")["weights"]
    return np.concatenate([w.ravel() for name, w in stored.items() if name.startswith(prefix)])


def column(rows, name):
    return [row[name] for row in rows]
