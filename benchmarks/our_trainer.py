"""One run's trainer, as a worker builds it, so that a benchmark can step it."""

from ppo_anneal.config.ppo import PPOConfig
from ppo_anneal.envs.make_env import Environment, find_spec
from ppo_anneal.envs.probe import probe_environment
from ppo_anneal.ppo.phases.on_policy import PPOTraining
from ppo_anneal.ppo.run_spec import RunSpec, backend_for


def our_trainer(settings, backend="compiled", device="cpu", seed=0):
    config = PPOConfig().with_settings(settings | {"ppo.total_steps": 10**9}).at_unit_scale()
    spec = find_spec(config.env.id)
    environment = Environment(config.env, spec, probe_environment(config.env, spec))
    backend = backend_for(config, backend, device)
    return PPOTraining(RunSpec("train", config, seed, environment, backend, device), {}, {})
