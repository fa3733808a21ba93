"""Lay recorded episodes out like a rollout, so that the same networks and chunks serve them."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from ppo_anneal.envs.datasets import Recording
from ppo_anneal.envs.random_streams import stream

HELD_OUT_SHARE = 0.1


class Recordings:
    """Episodes lie end to end, with a row for each observation, the final one included.

    Each episode is padded to whole chunks, so no chunk spans two. Arrays are [rows, ...].
    """

    def __init__(self, episodes: Sequence[Recording], chunk_steps: int, outputs: int) -> None:
        self.chunk_steps = chunk_steps
        self.lengths = np.array([len(episode.rewards) for episode in episodes])
        sizes = (self.lengths // chunk_steps + 1) * chunk_steps
        self.starts = np.cumsum(sizes) - sizes
        self.finals = self.starts + self.lengths  # each episode's final observation
        self.episode = np.repeat(np.arange(len(episodes)), sizes)
        # Steps left in the episode: 0 on its final observation, negative on padding.
        self.remaining = self.finals[self.episode] - np.arange(sizes.sum())
        self.is_step = self.remaining > 0
        self.terminated = np.array([episode.terminated for episode in episodes])

        def laid_out(field: str, rows: np.ndarray) -> np.ndarray:
            for start, episode in zip(self.starts, episodes, strict=True):
                values = getattr(episode, field)
                if values is not None:
                    rows[start : start + len(values)] = values
            return rows

        first, count = episodes[0], len(self.episode)
        self.observations, self.actions = (
            laid_out(field, np.zeros((count, getattr(first, field).shape[1]), np.float32))
            for field in ("observations", "actions")
        )
        self.rewards = laid_out("rewards", np.zeros(count))
        self.action_masks = laid_out("action_masks", np.ones((count, outputs), bool))

        # Whole episodes are held out, since neighbouring steps give each other away. All seeds
        # hold out the same ones, so their losses compare.
        held = max(1, round(HELD_OUT_SHARE * len(episodes))) if len(episodes) > 1 else 0
        held_out = np.isin(self.episode, stream(0, "held out").permutation(len(episodes))[:held])
        self.training_chunks = np.flatnonzero((self.is_step & ~held_out)[::chunk_steps])
        self.held_out_chunks = np.flatnonzero((self.is_step & held_out)[::chunk_steps])

    def rows(self, chunks: np.ndarray) -> np.ndarray:
        """Return the rows that these chunks hold, chunk after chunk."""
        return (chunks[:, None] * self.chunk_steps + np.arange(self.chunk_steps)).ravel()

    def discounted(self, rewards: np.ndarray, gamma: float, backwards: bool) -> np.ndarray:
        """Sum each episode's discounted rewards so far, or with `backwards` those to come."""
        sums, order = np.zeros(len(rewards)), slice(None, None, -1 if backwards else 1)
        for start, final in zip(self.starts, self.finals, strict=True):
            running = accumulate(
                rewards[start:final][order].tolist(), lambda total, reward: gamma * total + reward
            )
            sums[start:final] = list(running)[order]
        return sums
