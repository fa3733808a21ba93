"""Running statistics of observations, rewards and returns."""

import numpy as np

CLIP = 10.0  # normalised observations and rewards stay within this many standard deviations
MIN_VARIANCE = 1e-24  # small enough for any units, and above the rounding noise of a simulator


class RunningMeanStd:
    """A running mean and variance. Until it has seen data, it normalises nothing."""

    def __init__(
        self, width: int = 1, min_relative_std: float = 0.0, min_variance: float = MIN_VARIANCE
    ) -> None:
        """The standard deviation counts as at least `min_relative_std` of the mean's size."""
        self._min_relative_std, self._min_variance = min_relative_std, min_variance
        self.moments = np.array([[0.0] * width, [1.0] * width])
        self.mean, self.variance = self.moments[:1], self.moments[1:]
        self.count = np.zeros((1, 1))

    @property
    def std(self) -> np.ndarray:
        std = np.sqrt(np.maximum(self.variance, self._min_variance))
        return np.maximum(std, self._min_relative_std * abs(self.mean))

    def scalar(self) -> tuple[float, float]:
        """Return the mean and standard deviation of a single quantity."""
        (mean,), (variance,) = self.moments.tolist()
        std = max(variance, self._min_variance) ** 0.5
        return mean, max(std, self._min_relative_std * abs(mean))

    def update(self, samples: np.ndarray) -> None:
        """Merge in [samples, width], by the formula of Chan, Golub and LeVeque (1979)."""
        size = len(samples)
        mean = samples.sum(0, dtype=np.float64) / size
        variance = np.square(samples - mean).sum(0) / size
        self.count += size
        share, shift = size / self.count, mean - self.mean
        self.mean += share * shift
        self.variance[:] = (1 - share) * (self.variance + share * shift * shift) + share * variance

    def normalize(self, samples: np.ndarray) -> np.ndarray:
        return (samples - self.mean) / self.std

    def arrays(self) -> dict[str, np.ndarray]:
        return {"mean": self.mean, "variance": self.variance, "count": self.count}
