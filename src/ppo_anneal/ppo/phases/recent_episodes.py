"""A learning curve that does not favour short episodes."""

from collections.abc import Sequence

from ppo_anneal.envs.vec_env import Episode, VecEnv


class RecentEpisodes:
    """The episodes that ended in a rollout, and the latest one of each copy that ended none.

    Those that end in one rollout are no fair sample: while the long ones are still running, only
    short ones can end, and the more copies there are, the more rollouts hold nothing else. So every
    copy counts in every rollout, and nothing is said until each has finished an episode.
    """

    def __init__(self, num_envs: int) -> None:
        self.latest: list[tuple[float, int] | None] = [None] * num_envs  # a return and a length

    def measure(self, ended: Sequence[Episode], envs: VecEnv) -> dict[str, float | None]:
        """Call it once for each rollout. The names are those that follow `train/`."""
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
