"""What training needs from an implementation of PPO. There are two: `ppo` and `kernels`."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from ppo_anneal.ppo.agent import Agent
from ppo_anneal.ppo.batch import Batch, Hyperparameters, Measured, Minibatches
from ppo_anneal.ppo.rollout import ActorCritic, Collector, Rollout


class UpdateRequest(NamedTuple):
    """One run's part in an iteration."""

    collector: Collector
    backend: Any
    hp: Hyperparameters
    update: int  # its number, which names the random streams


class Outcome(NamedTuple):
    rollout: Rollout
    batch: Batch
    measured: Measured


class Backend(Protocol):
    agent: Agent

    def actor(self) -> ActorCritic: ...

    @staticmethod
    def iteration(requests: Sequence[UpdateRequest], critic_only: bool) -> list[Outcome]:
        """One PPO iteration for each run. All have the same `batching_key`."""

    def fit(
        self,
        batch: Batch,
        value_weights: np.ndarray,
        chunks: Minibatches,
        hp: Hyperparameters,
        critic_only: bool,
        step: bool,
    ) -> tuple[float, float]:
        """Supervised learning on one minibatch, for warm starts. Only with `step` do weights move.

        It returns the means of its two losses, which are −advantages × log π(action) and
        value_weights × (value − returns)². Each group of parameters has its own gradient clip.
        """
