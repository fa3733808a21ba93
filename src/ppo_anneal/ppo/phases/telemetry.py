"""The telemetry of one iteration, beyond what the update itself measures."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np

from ppo_anneal.envs.vec_env import Episode
from ppo_anneal.ppo.agent import Agent
from ppo_anneal.ppo.backend import Outcome

SCALE_SAMPLES = 127  # how many observations the estimate of their scale looks at


def measure(agent: Agent, outcome: Outcome, episodes: Sequence[Episode]) -> dict[str, float | None]:
    """By the names that follow `train/`. A value that is undefined is None."""
    batch, metrics = outcome.batch, dict(outcome.measured.metrics)
    if len(agent.heads.all) == 1:
        metrics = {name: value for name, value in metrics.items() if "/" not in name}
    if metrics["value_loss"] is not None:
        metrics["value_loss"] *= agent.value_scale[1] ** 2
    metrics["episode_return"] = _mean([episode.total_reward for episode in episodes])
    metrics["episode_length"] = _mean([episode.length for episode in episodes])
    variance = _variance(batch.returns)
    unexplained = _variance(batch.returns - batch.old_values)
    metrics["explained_variance"] = 1 - unexplained / variance if variance else None
    if agent.features:
        some = batch.observations[:: len(batch.returns) // SCALE_SAMPLES | 1].astype(np.float64)
        metrics["observation_scale"] = (
            float(np.einsum("ij,ij->j", some, some).max() / len(some)) ** 0.5
        )
    if len(agent.interface.actions.bounded):
        metrics["action_bound_fraction"] = agent.interface.actions.share_at_bounds(batch.actions)
    for key in agent.config.env.metrics:
        metrics[f"info/{key}"] = _mean([e.metrics[key] for e in episodes if key in e.metrics])
    return metrics


def _mean(values: Sequence[float]) -> float | None:
    return fmean(values) if values else None


def _variance(values: np.ndarray) -> float:
    centred = values.astype(np.float64)
    centred -= centred.sum() / len(values)
    return float(centred @ centred) / len(values)
