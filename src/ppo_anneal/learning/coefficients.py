"""The per-learner settings of one update. The loss and the log read the same values."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from ppo_anneal.learning.population import Population
from ppo_anneal.settings.schedules import SCHEDULABLE

Scheduled = dict[str, float | None]


class Coefficients(NamedTuple):
    """Each is [learners, 1, 1]. A limit that is off is infinite."""

    value_coef: Tensor
    value_clip: Tensor  # in the value normaliser's units
    policy_lr: Tensor
    value_lr: Tensor
    entropy_coef: Tensor
    clip_range: Tensor

    @classmethod
    def stack(
        cls, population: Population, scheduled: list[Scheduled], value_std: np.ndarray
    ) -> "Coefficients":
        columns = {
            name: np.array([[[np.inf if own[name] is None else own[name]]] for own in scheduled])
            for name in SCHEDULABLE
        }
        columns["value_clip"] = columns["value_clip"] / value_std
        return cls(**{name: population.tensor(column) for name, column in columns.items()})
