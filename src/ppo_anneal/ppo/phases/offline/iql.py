"""The twin Q networks of implicit Q-learning (Kostrikov, Nair and Levine, 2021)."""

from typing import Any

import numpy as np

from ppo_anneal.envs.interface import Interface
from ppo_anneal.ppo.agent import Agent
from ppo_anneal.ppo.batch import Batch, Hyperparameters, Minibatches
from ppo_anneal.ppo.run_spec import RunSpec

TARGET_RATE = 0.01
MAX_WEIGHT = 100.0


class TwinQ:
    """A Q network is the critic of an agent that observes the state and the action."""

    def __init__(self, spec: RunSpec, interface: Interface) -> None:
        (self.head,), self.settings = interface.heads.all, spec.config.pretrain
        plain = {"network.shared": False, "env.normalize_observations": False}
        config, features = spec.config.with_settings(plain), interface.features + self.head.size
        self.online, self.targets = (
            [spec.backend_of(Agent(config, interface, features=features)) for _ in range(2)]
            for _ in range(2)
        )
        for twin, (online, target) in enumerate(zip(self.online, self.targets, strict=True)):
            agent = online.agent
            agent.architecture.initialise(agent.named_weights, spec.seed, f"q{twin}.")
            target.agent.weights[:] = agent.weights

    def with_actions(self, batch: Batch) -> Batch:
        actions = batch.actions
        if not self.head.continuous:
            actions = actions == np.arange(self.head.size)
        observations = np.concatenate([batch.observations, actions], 1, dtype=np.float32)
        return batch._replace(observations=observations)

    def target_values(self, batch: Batch) -> np.ndarray:
        """Return the lower of the two slowly moving estimates."""
        each = (q.actor().predict(batch.observations, batch.lstm_states)[0] for q in self.targets)
        return np.minimum(*each)

    def fit(self, batch: Batch, order: Minibatches, hp: Hyperparameters, step: bool) -> float:
        """Regress on `batch.returns`, and return the mean squared error."""
        losses = [q.fit(batch, order, hp, critic_only=True, step=step)[1] for q in self.online]
        if step:
            for online, target in zip(self.online, self.targets, strict=True):
                target.agent.weights += TARGET_RATE * (online.agent.weights - target.agent.weights)
        return sum(losses) / 2

    def expectile_weights(self, advantages: np.ndarray) -> np.ndarray:
        """Errors above V weigh more, so V tends to the better of the recorded actions."""
        expectile = self.settings.expectile
        return np.where(advantages > 0, expectile, 1 - expectile).astype(np.float32)

    def policy_weights(self, advantages: np.ndarray) -> np.ndarray:
        """Advantages are scaled by their own size, so one setting suits any reward."""
        size = np.sqrt(np.square(advantages).mean()) + 1e-8
        weights = np.exp(self.settings.advantage_weight * advantages / size).clip(max=MAX_WEIGHT)
        return weights / (weights.mean() + 1e-8)

    def state(self) -> list[Any]:
        return [q.agent.arrays() for q in (*self.online, *self.targets)]

    def restore(self, state: list[Any]) -> None:
        for q, arrays in zip((*self.online, *self.targets), state, strict=True):
            q.agent.load(arrays, optimizers=True)
