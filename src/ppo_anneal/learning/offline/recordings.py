"""Lay recorded episodes out like a rollout, so that the same networks and chunks serve them."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from ppo_anneal.envs.episodes import Episode
from ppo_anneal.settings.streams import stream

HELD_OUT_SHARE = 0.1


class Recordings:
    """Episodes end to end, one row per observation, the final one of each episode included.

    Each episode is padded to whole chunks, so no chunk spans two. Arrays are [rows, ...].
    """

    def __init__(self, episodes: Sequence[Episode], chunk_steps: int) -> None:
        self.chunk_steps = chunk_steps
        self.lengths = np.array([len(episode.rewards) for episode in episodes])
        self.chunk_counts = self.lengths // chunk_steps + 1
        sizes = self.chunk_counts * chunk_steps
        self.starts = np.cumsum(sizes) - sizes
        self.episode = np.repeat(np.arange(len(episodes)), sizes)
        # Steps left in the episode: 0 on its final observation, negative on padding.
        self.remaining = (self.starts + self.lengths)[self.episode] - np.arange(sizes.sum())

        def laid_out(field: str) -> np.ndarray:
            first = getattr(episodes[0], field)
            rows = np.zeros((sizes.sum(), *first.shape[1:]), first.dtype)
            for start, episode in zip(self.starts, episodes, strict=True):
                values = getattr(episode, field)
                rows[start : start + len(values)] = values
            return rows

        self.observations, self.actions, self.rewards = map(
            laid_out, ("observations", "actions", "rewards")
        )
        self.terminated = np.array([episode.terminated for episode in episodes])
        self.finals = self.starts + self.lengths  # each episode's final observation

        # Whole episodes are held out, since neighbouring steps give each other away. All seeds
        # hold out the same ones, so their losses compare.
        count = max(1, round(HELD_OUT_SHARE * len(episodes))) if len(episodes) > 1 else 0
        held_out = np.isin(self.episode, stream(0, "held out").permutation(len(episodes))[:count])
        self.steps = self.remaining > 0
        self.training_chunks = np.flatnonzero((self.steps & ~held_out)[::chunk_steps])
        self.held_out_chunks = np.flatnonzero((self.steps & held_out)[::chunk_steps])

    def rows(self, chunks: np.ndarray) -> np.ndarray:
        """[learners, chunks] as the rows that they hold, [learners, chunks × steps]."""
        return (chunks[..., None] * self.chunk_steps + np.arange(self.chunk_steps)).reshape(
            len(chunks), -1
        )

    def discounted(self, rewards: np.ndarray, gamma: float, backwards: bool) -> np.ndarray:
        """Within each episode, the discounted sum of the rewards to come, or of those so far."""
        sums, order = np.zeros(len(rewards)), slice(None, None, -1 if backwards else 1)
        for start, final in zip(self.starts, self.finals, strict=True):
            running = accumulate(
                rewards[start:final][order].tolist(), lambda total, reward: gamma * total + reward
            )
            sums[start:final] = list(running)[order]
        return sums
