"""A learning curve that does not favour short episodes."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np

from ppo_anneal.envs.vec_env import Episode, VecEnv


class RecentEpisodes:
    """The episodes that ended in a rollout, and the latest one of each copy that ended none.

    Those that end in one rollout are no fair sample: while the long ones are still running, only
    short ones can end, and the more copies there are, the more rollouts hold nothing else. So every
    copy counts in every rollout, and nothing is said until each has finished an episode.
    """

    def __init__(self, num_envs: int) -> None:
        self.latest = np.full((num_envs, 2), np.nan)  # each copy's return and length

    def measure(self, ended: Sequence[Episode], envs: VecEnv) -> dict[str, float | None]:
        """Call it once for each rollout. The names are those that follow `train/`."""
        waiting = np.ones(len(self.latest), bool)
        for episode in ended:
            self.latest[episode.env] = episode.total_reward, episode.length
            waiting[episode.env] = False
        mean_return = mean_length = None
        if not np.isnan(self.latest).any():
            held_return, held_length = self.latest[waiting].sum(axis=0).tolist()
            count = len(ended) + int(waiting.sum())
            mean_return = (held_return + sum(episode.total_reward for episode in ended)) / count
            mean_length = (held_length + sum(episode.length for episode in ended)) / count
        return {
            "recent_return": mean_return,
            "recent_length": mean_length,
            "running_length": fmean(envs.unfinished(env).length for env in range(len(waiting))),
        }
