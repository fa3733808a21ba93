"""Running statistics, one set per learner."""

import numpy as np
import torch
from torch import Tensor

CLIP = 10.0  # normalised observations and rewards stay within this many standard deviations


class Moments:
    """Until it has seen data, normalising with it changes nothing."""

    def __init__(self, learners: int, width: int = 1, least_share: float = 0.0) -> None:
        """The deviation counts as at least `least_share` of the mean's size."""
        self._least_share = least_share
        self.mean = np.zeros((learners, 1, width))
        self.variance = np.ones((learners, 1, width))
        self.count = np.zeros((learners, 1, 1))

    @property
    def std(self) -> np.ndarray:
        return np.maximum(
            np.sqrt(np.maximum(self.variance, 1e-8)), self._least_share * abs(self.mean)
        )

    def update(self, samples: np.ndarray) -> None:
        """Merge in [learners, samples, width], by Chan's formula."""
        samples = np.ascontiguousarray(samples, np.float64)
        size = samples.shape[1]
        mean = samples.sum(1, keepdims=True) / size
        variance = np.square(samples - mean).sum(1, keepdims=True) / size
        self.count += size
        share, shift = size / self.count, mean - self.mean
        self.mean += share * shift
        self.variance[:] = (1 - share) * (self.variance + share * shift**2) + share * variance

    def normalize(self, samples: np.ndarray) -> np.ndarray:
        return (samples - self.mean) / self.std

    def denormalize(self, samples: np.ndarray) -> np.ndarray:
        return samples * self.std + self.mean

    def tensors(self) -> dict[str, Tensor]:
        """Views of the statistics: writing to them restores it."""
        return {
            name: torch.from_numpy(getattr(self, name)) for name in ("mean", "variance", "count")
        }
