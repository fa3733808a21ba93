"""One learner's trainer, as a worker builds it, so that a benchmark can step it."""

from ppo_anneal.envs.making import Environment, find_spec
from ppo_anneal.envs.trial import try_environment
from ppo_anneal.settings.config import RunConfig
from ppo_anneal.training.on_policy import PPOTrainer
from ppo_anneal.training.recipe import Recipe


def our_trainer(settings, backend="compiled"):
    config = RunConfig().with_settings(settings | {"ppo.total_steps": 10**9})
    spec = find_spec(config.env.id)
    environment = Environment(config.env, spec, try_environment(config.env, spec))
    return PPOTrainer(Recipe("train", config, 0, environment, backend), {}, {})
