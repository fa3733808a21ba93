"""Generalised advantage estimation. Arrays are [steps, ...]; settings broadcast over the rest."""

import numpy as np


def generalized_advantages(
    rewards: np.ndarray,
    values: np.ndarray,
    reached_values: np.ndarray,
    terminated: np.ndarray,
    ended: np.ndarray,
    gamma: np.ndarray | float,
    gae_lambda: np.ndarray | float,
) -> np.ndarray:
    """`values` has one more step than the rest.

    Where an episode ended, the next value belongs to a new episode. A time limit then bootstraps
    from the value of the observation that was reached, and a termination from nothing.
    """
    following = np.where(terminated, 0.0, np.where(ended, reached_values, values[1:]))
    advantages = rewards + gamma * following - values[:-1]
    carry = gamma * gae_lambda * ~ended
    for t in reversed(range(len(rewards) - 1)):
        advantages[t] += carry[t] * advantages[t + 1]
    return advantages


def discounted_history(
    rewards: np.ndarray, ended: np.ndarray, gamma: np.ndarray | float, running: np.ndarray
) -> np.ndarray:
    """The discounted sum of the episode's rewards so far. `running` carries it on, in place."""
    history = np.empty_like(rewards)
    for t in range(len(rewards)):
        history[t] = gamma * running + rewards[t]
        running[...] = history[t] * ~ended[t]
    return history
