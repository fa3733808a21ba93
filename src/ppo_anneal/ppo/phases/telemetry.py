"""The telemetry of one iteration, beyond what the update itself measures."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np

from ppo_anneal.envs.vec_env import Episode, VecEnv
from ppo_anneal.ppo.agent import Agent
from ppo_anneal.ppo.backend import Iteration
from ppo_anneal.ppo.batch import Metrics

SCALE_SAMPLES = 127  # how many observations the estimate of their scale looks at


def measure(agent: Agent, iteration: Iteration, episodes: Sequence[Episode]) -> Metrics:
    """Add what the batch and the finished episodes show to the update's own metrics."""
    batch, metrics = iteration.batch, dict(iteration.metrics)
    del metrics["largest_output"]  # it only serves to notice divergence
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


class RecentEpisodes:
    """This gives a learning curve that does not favour short episodes.

    The episodes that end in one rollout are no fair sample: while the long ones are still running,
    only short ones can end. So an environment that ended none counts with its latest episode, and
    the curve starts once every environment has finished one.
    """

    def __init__(self, num_envs: int) -> None:
        self.latest: list[tuple[float, int] | None] = [None] * num_envs  # a return and a length

    def measure(self, ended: Sequence[Episode], envs: VecEnv) -> Metrics:
        """Take in the episodes that one rollout ended, and return the means."""
        counted = [(episode.total_reward, episode.length) for episode in ended]
        held = dict(enumerate(self.latest))
        for episode, result in zip(ended, counted, strict=True):
            self.latest[episode.env] = result
            held.pop(episode.env, None)
        mean_return = mean_length = None
        if None not in self.latest:
            returns, lengths = zip(*counted, *held.values(), strict=True)
            mean_return, mean_length = sum(returns) / len(returns), sum(lengths) / len(lengths)
        return {
            "recent_return": mean_return,
            "recent_length": mean_length,
            "running_length": sum(envs.running_lengths()) / envs.num_envs,
        }


def _mean(values: Sequence[float]) -> float | None:
    return fmean(values) if values else None


def _variance(values: np.ndarray) -> float:
    centred = values.astype(np.float64)
    centred -= centred.sum() / len(values)
    return float(centred @ centred) / len(values)
