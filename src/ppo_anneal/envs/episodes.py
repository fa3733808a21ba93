"""A recorded episode, in the flat form that the trainer uses."""

from typing import NamedTuple

import numpy as np


class Episode(NamedTuple):
    observations: np.ndarray  # [steps + 1, features]
    actions: np.ndarray  # [steps, columns]
    rewards: np.ndarray  # [steps]
    terminated: bool  # False if it was cut off, so that more return would have followed
