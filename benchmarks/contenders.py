"""Us and our peers on the same workloads, each as an object that trains one update at a time."""

import time

import torch
from sb3_contrib import RecurrentPPO
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

from ppo_anneal.envs.making import find_spec
from ppo_anneal.learning.population import Population
from ppo_anneal.learning.training import Training
from ppo_anneal.networks.kernels import reproducible
from ppo_anneal.settings.parsing import parse

WORKLOADS = {
    "A": {"rollout_steps": 256, "minibatch_size": 64, "epochs": 10},
    "B": {"rollout_steps": 128, "minibatch_size": 256, "epochs": 4},
}


def sb3_model(workload, env="CartPole-v1", lstm=None, seed=0):
    """Our default settings, as far as Stable-Baselines3 has them."""
    torch.set_num_threads(1)
    sizes = WORKLOADS[workload]
    network = {"activation_fn": torch.nn.ReLU, "net_arch": {"pi": [64, 64], "vf": [64, 64]}}
    return (RecurrentPPO if lstm else PPO)(
        "MlpLstmPolicy" if lstm else "MlpPolicy",
        make_vec_env(env, 8, seed=8 * seed),
        n_steps=sizes["rollout_steps"],
        batch_size=sizes["minibatch_size"],
        n_epochs=sizes["epochs"],
        ent_coef=0.05,
        policy_kwargs=network | ({"lstm_hidden_size": lstm} if lstm else {}),
        seed=seed,
        device="cpu",
    )


class Sb3:
    def __init__(self, workload, **options):
        self.model = sb3_model(workload, **options)
        self.steps = 8 * self.model.n_steps

    def update(self):
        self.model.learn(self.steps, reset_num_timesteps=False)


class Ours:
    def __init__(self, workload, learners, env="CartPole-v1", lstm=None, compile=False):
        ppo = WORKLOADS[workload] | {"total_steps": 10**7}
        run = parse({"env": {"id": env}, "network": {"lstm": lstm}, "ppo": ppo})[0].configured.run
        self.course = Training(
            Population([run] * learners, range(learners), find_spec(env), compile=compile)
        )
        self.course.start([])
        self.steps = learners * run.steps_per_update

    def update(self):
        with reproducible():
            self.course.advance()

    def time_inside_environments(self):
        """Starts counting the seconds spent in the environments' own `step` and `reset`."""
        self.inside = 0.0

        def timed(method):
            def call(*arguments, **keywords):
                began = time.perf_counter()
                result = method(*arguments, **keywords)
                self.inside += time.perf_counter() - began
                return result

            return call

        for copy in self.course.rollout.envs.batch.copies:
            copy.env.step, copy.env.reset = timed(copy.env.step), timed(copy.env.reset)


if __name__ == "__main__":  # one ordinary run of the default length, start-up included
    sb3_model("A").learn(61_440)
