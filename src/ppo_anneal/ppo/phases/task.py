"""What a worker runs: one phase of one run, a slice of time at a time."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.metadata import version
from typing import Any

import numpy as np
from filelock import FileLock
from threadpoolctl import ThreadpoolController

from ppo_anneal.analysis.table import Row
from ppo_anneal.config.ppo import PPOConfig
from ppo_anneal.envs.interface import Interface
from ppo_anneal.envs.make_env import Environment, Traits, find_spec, make_env
from ppo_anneal.errors import InputError
from ppo_anneal.outputs.layout import Blobs
from ppo_anneal.ppo.kernels.cache import cache_folder, is_compiled
from ppo_anneal.ppo.phases.evaluation import Evaluation
from ppo_anneal.ppo.phases.offline.pretraining import OfflinePretraining
from ppo_anneal.ppo.phases.on_policy import PPOTraining, ValuePretraining
from ppo_anneal.ppo.phases.training_phase import TrainingPhase
from ppo_anneal.ppo.run_spec import RunSpec
from ppo_anneal.runner.digests import code_digest
from ppo_anneal.runner.reads import RECORDER

LIBRARIES = ("torch", "numba", "numpy", "gymnasium")
RESULT_CODE = ("config/ppo.py", "config/run_config.py", "config/schedules.py", "envs", "ppo")
# These check, estimate and explain. No worker runs them, as import-linter ensures.
NOT_RUN = (
    "auto",
    "costs",
    "diagnoses",
    "diagnostics",
    "preflight",
    "probed_inputs",
    "scores",
    "trainer",
)
BACKENDS = {"compiled": "ppo_anneal.ppo.kernels.backend", "torch": "ppo_anneal.ppo.torch.backend"}


@cache
def our_versions() -> dict[str, str]:
    """Return the versions of our code that can change a result, and of the libraries under it."""
    code = code_digest(*RESULT_CODE, without=tuple(f"ppo/{name}.py" for name in NOT_RUN))
    return {"ppo-anneal": code} | {f"version:{name}": version(name) for name in LIBRARIES}


@dataclass(frozen=True)
class PPOTask:
    """This is our PPO's `Task`, which is sent to a worker."""

    spec: RunSpec
    versions: dict[str, str]  # the job's, which the worker's must equal

    def start(self, parent: Blobs, saved: Blobs) -> TrainingPhase | Evaluation:
        with RECORDER.importing_our_own():
            if self.versions != our_versions():
                raise InputError(
                    "a worker has other code than this stage: install the same ppo-anneal, torch,"
                    " numba, numpy and gymnasium for it"
                )
            import_module(BACKENDS[self.spec.backend])
            if self.spec.backend == "compiled":
                compile_kernels()
        with single_threaded(self.spec.backend):
            return start(self.spec, parent, saved)

    def advance(self, phase: Any, seconds: float) -> list[Row]:
        rows: list[Row] = []
        deadline = time.monotonic() + seconds
        with single_threaded(self.spec.backend):
            while not phase.finished:
                rows += phase.step()
                if time.monotonic() >= deadline:
                    break
        return rows


def start(spec: RunSpec, parent: Blobs, saved: Blobs) -> TrainingPhase | Evaluation:
    pretrain = spec.config.pretrain
    if spec.phase == "evaluate":
        return Evaluation(spec, parent, saved)
    if spec.phase == "train":
        return PPOTraining(spec, parent, saved)
    if pretrain.dataset_in_use:
        return OfflinePretraining(spec, parent, saved)
    if pretrain.method == "value" and pretrain.episodes:
        return ValuePretraining(spec, parent, saved)
    return TrainingPhase(spec, parent, saved)


def compile_kernels() -> None:
    """Compile every kernel, by training a tiny run. Other processes wait for the result."""
    if is_compiled():
        return
    with FileLock(cache_folder() / "lock"):
        if is_compiled():
            return
        config = PPOConfig().with_settings({"ppo.total_steps": 1, "evaluate.episodes": 1})
        config = config.at_unit_scale()
        spec = find_spec("ppo_anneal/HiddenVelocityCartPole-v1")
        traits = Traits(Interface.of(make_env(config.env, spec)).description)
        environment = Environment(config.env, spec, traits)
        with np.errstate(all="ignore"):
            trainer = PPOTraining(RunSpec("train", config, 0, environment), {}, {})
            trainer.step()
            Evaluation(RunSpec("evaluate", config, 0, environment), trainer.blobs(), {}).step()
        (cache_folder() / "ready").touch()


_thread_pools = cache(ThreadpoolController)


@contextmanager
def single_threaded(backend: str) -> Iterator[None]:
    """Use one thread, so that sums have one order. Overflow shows as divergence, unwarned."""
    with ExitStack() as stack:
        stack.enter_context(_thread_pools().limit(limits=1, user_api="blas"))
        stack.enter_context(np.errstate(all="ignore"))
        if backend == "torch":
            import torch

            stack.callback(torch.set_num_threads, torch.get_num_threads())
            stack.callback(torch.set_flush_denormal, False)
            torch.set_num_threads(1)
            torch.set_flush_denormal(True)  # they gather in Adam's moments, and are slow
        yield
