"""Start the right kind of trainer for a run_spec."""

import numpy as np
from filelock import FileLock

from ppo_anneal.config.ppo import PPOConfig
from ppo_anneal.envs.interface import Interface
from ppo_anneal.envs.make_env import Environment, Traits, find_spec, make_env
from ppo_anneal.ppo.kernels.cache import cache_folder, is_compiled
from ppo_anneal.ppo.phases.evaluation import Evaluation
from ppo_anneal.ppo.phases.offline.pretraining import OfflinePretraining
from ppo_anneal.ppo.phases.on_policy import PPOTraining, ValuePretraining
from ppo_anneal.ppo.phases.training_phase import TrainingPhase
from ppo_anneal.ppo.run_spec import Blobs, RunSpec


def start(run_spec: RunSpec, parent: Blobs, saved: Blobs) -> TrainingPhase | Evaluation:
    pretrain = run_spec.config.pretrain
    if run_spec.phase != "pretrain":
        return (PPOTraining if run_spec.phase == "train" else Evaluation)(run_spec, parent, saved)
    if pretrain.dataset_in_use:
        return OfflinePretraining(run_spec, parent, saved)
    if pretrain.method == "value" and pretrain.episodes:
        return ValuePretraining(run_spec, parent, saved)
    return TrainingPhase(run_spec, parent, saved)


def compile_kernels() -> None:
    """Compile every kernel, by training a tiny learner. Other processes wait for the result."""
    if is_compiled():
        return
    with FileLock(cache_folder() / "lock"):
        if is_compiled():
            return
        config = PPOConfig().with_settings({"ppo.total_steps": 1, "evaluate.episodes": 1})
        spec = find_spec("ppo_anneal/HiddenVelocityCartPole-v1")
        traits = Traits(Interface.of(make_env(config.env, spec)).description)
        environment = Environment(config.env, spec, traits)
        with np.errstate(all="ignore"):
            trainer = PPOTraining(RunSpec("train", config, 0, environment), {}, {})
            trainer.step()
            Evaluation(RunSpec("evaluate", config, 0, environment), trainer.blobs(), {}).step()
        (cache_folder() / "ready").touch()
