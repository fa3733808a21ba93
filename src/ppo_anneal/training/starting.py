"""Start the right kind of trainer for a recipe."""

import numpy as np
from filelock import FileLock

from ppo_anneal.envs.interface import Interface
from ppo_anneal.envs.making import Environment, Traits, find_spec, make_env
from ppo_anneal.kernels.cache import cache_folder, is_compiled
from ppo_anneal.settings.config import RunConfig
from ppo_anneal.training.evaluation import Evaluator
from ppo_anneal.training.offline.pretraining import OfflinePretrainer
from ppo_anneal.training.on_policy import PPOTrainer, ValuePretrainer
from ppo_anneal.training.recipe import Blobs, Recipe
from ppo_anneal.training.trainer import Trainer


def start(recipe: Recipe, parent: Blobs, saved: Blobs) -> Trainer | Evaluator:
    pretrain = recipe.config.pretrain
    if recipe.phase != "pretrain":
        return (PPOTrainer if recipe.phase == "train" else Evaluator)(recipe, parent, saved)
    if pretrain.dataset_in_use:
        return OfflinePretrainer(recipe, parent, saved)
    if pretrain.method == "value" and pretrain.episodes:
        return ValuePretrainer(recipe, parent, saved)
    return Trainer(recipe, parent, saved)


def compile_kernels() -> None:
    """Compile every kernel, by training a tiny learner. Other processes wait for the result."""
    if is_compiled():
        return
    with FileLock(cache_folder() / "lock"):
        if is_compiled():
            return
        config = RunConfig().with_settings({"ppo.total_steps": 1, "evaluate.episodes": 1})
        spec = find_spec("ppo_anneal/HiddenVelocityCartPole-v1")
        traits = Traits(Interface.of(make_env(config.env, spec)).description)
        environment = Environment(config.env, spec, traits)
        with np.errstate(all="ignore"):
            trainer = PPOTrainer(Recipe("train", config, 0, environment), {}, {})
            trainer.step()
            Evaluator(Recipe("evaluate", config, 0, environment), trainer.blobs(), {}).step()
        (cache_folder() / "ready").touch()
