"""A Gaussian process that estimates a setting's mean score from all the runs near it.

It fits how much runs differ by luck, so one lucky run moves its estimate only a little.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

# The fit starts from these, and stays near them while there are few runs. Scores are in standard
# deviations of all the runs, and a range is about 1 long.
USUAL_REACH = 0.3  # how far a run's score carries, times the root of the number of settings
USUAL_SIGNAL, USUAL_NOISE = 1.0, 0.4
REACH_DOUBT, SIGNAL_DOUBT, NOISE_DOUBT = 0.7, 0.5, 0.7  # the deviations of their logarithms
UNTRIED_SCORE = -1.2  # expected far from every run, unless even the worst run was better


class ScoreModel:
    def __init__(self, places: np.ndarray, scores: Sequence[np.ndarray], settings: int) -> None:
        """`places` is [candidates, columns], and `scores` holds the runs of each candidate.

        The columns describe so many `settings`. Higher scores are better.
        """
        every_score = np.concatenate(scores)
        self._unit = float(every_score.std()) or 1.0
        self._untried = max(every_score.mean() + UNTRIED_SCORE * self._unit, every_score.min())
        self._places = places  # [candidates, columns]
        self._runs = np.array([len(runs) for runs in scores])
        self._means = (np.array([runs.mean() for runs in scores]) - self._untried) / self._unit
        self._luckiest = (np.array([runs.max() for runs in scores]) - self._untried) / self._unit
        self._squares_within = sum(runs.var() * len(runs) for runs in scores) / self._unit**2
        self._squared_gaps = (places[:, None] - places) ** 2  # [candidates, candidates, columns]

        columns = places.shape[1]
        usual = np.log([USUAL_SIGNAL, USUAL_NOISE, *[USUAL_REACH * settings**0.5] * columns])
        doubt = np.array([SIGNAL_DOUBT, NOISE_DOUBT, *[REACH_DOUBT] * columns])

        def loss(logarithms: np.ndarray) -> tuple[float, np.ndarray]:
            misfit, gradient = self._fit(logarithms)
            surprise = (logarithms - usual) / doubt
            return misfit + surprise @ surprise / 2, gradient + surprise / doubt

        bounds, options = [(-4, 4)] * len(usual), {"maxiter": 12, "ftol": 1e-3}
        best = minimize(loss, usual, jac=True, bounds=bounds, options=options)
        self._fit(best.x)
        self.misfit = float(best.fun)  # the negative logarithm of how likely the runs are

    def _fit(self, logarithms: np.ndarray) -> tuple[float, np.ndarray]:
        """Take on that signal, noise and reach of each column.

        It returns the negative log-likelihood of the runs, and its gradient.
        """
        self._signal_variance, self.noise_variance = np.exp(2 * logarithms[:2])
        self._reach = np.exp(logarithms[2:])
        likeness, slope = _matern(self._squared_gaps @ self._reach**-2)
        signal, noise = self._signal_variance * likeness, self.noise_variance / self._runs
        factor = cho_factor(signal + np.diag(noise), check_finite=False)
        self._inverse = cho_solve(factor, np.eye(len(noise)), check_finite=False)
        self._weights = self._inverse @ self._means

        repeats = (self._runs - 1).sum()
        within = self._squares_within / self.noise_variance
        misfit = (self._means @ self._weights + within) / 2 + repeats * logarithms[1]
        residual = self._inverse - np.outer(self._weights, self._weights)
        by_column = np.tensordot(residual * slope, self._squared_gaps)
        gradient = [
            (residual * signal).sum(),
            np.diag(residual) @ noise + repeats - within,
            *-self._signal_variance * by_column / self._reach**2,
        ]
        return misfit + np.log(np.diag(factor[0])).sum(), np.array(gradient)

    def _covariance(self, places: np.ndarray, others: np.ndarray) -> np.ndarray:
        distances = cdist(places / self._reach, others / self._reach, "sqeuclidean")
        return np.asarray(self._signal_variance * _matern(distances)[0])

    def predict(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the means at those places and their covariance, in the model's own units."""
        with_runs = self._covariance(places, self._places)
        explained = with_runs @ self._inverse @ with_runs.T
        return with_runs @ self._weights, self._covariance(places, places) - explained

    def estimates(self) -> np.ndarray:
        """Estimate each candidate's true mean, in the units of the scores.

        A candidate's best run may lower its estimate but never raise it, since among many
        candidates some have had great luck.
        """
        runs, noise, precision = self._runs, self.noise_variance, np.diag(self._inverse)
        with_every_run = self._means - self._weights * noise / runs
        by_neighbours = self._means - self._weights / precision
        doubt = 1 / precision - noise / runs  # the variance of what the neighbours say
        excess = runs * self._means - self._luckiest - (runs - 1) * by_neighbours
        without_best_run = by_neighbours + doubt * excess / ((runs - 1) * doubt + noise)
        return np.asarray(self._untried + self._unit * np.minimum(with_every_run, without_best_run))


def _matern(squared_distances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the Matérn 5/2 kernel, and its derivative by the squared distance."""
    scaled = np.sqrt(5 * squared_distances)
    decay = np.exp(-scaled)
    return (1 + scaled + scaled**2 / 3) * decay, -5 / 6 * (1 + scaled) * decay
