"""What training needs from an implementation of PPO. There are two: `torch` and `kernels`."""

from typing import NamedTuple, Protocol

from ppo_anneal.ppo.agent import Agent
from ppo_anneal.ppo.batch import Batch, Hyperparameters, Metrics, Minibatches
from ppo_anneal.ppo.rollout import ActorCritic, Collector, Rollout


class Iteration(NamedTuple):
    """What one iteration of PPO collected, learned from and measured."""

    rollout: Rollout
    batch: Batch
    metrics: Metrics


class Backend(ActorCritic, Protocol):
    agent: Agent

    def actor(self) -> "Backend":
        """Copy in the weights that the agent has now, to act and predict with, and return self."""

    def iteration(
        self, collector: Collector, hp: Hyperparameters, number: int, critic_only: bool
    ) -> Iteration:
        """Collect a rollout and learn from it. The update's `number` names its random streams."""

    def fit(
        self, batch: Batch, order: Minibatches, hp: Hyperparameters, critic_only: bool, step: bool
    ) -> tuple[float, float]:
        """Learn from one minibatch of recorded steps. Only with `step` do the weights move.

        It returns the means of its two losses, which are −advantages × log π(action) and
        value_weights × (value − returns)². Each group of parameters has its own gradient clip.
        """
