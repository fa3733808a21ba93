"""Learners that train side by side."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from gymnasium.envs.registration import EnvSpec
from torch import Tensor

from ppo_anneal.envs.episodes import Episode
from ppo_anneal.envs.interface import Interface
from ppo_anneal.envs.making import make_env
from ppo_anneal.settings.run import Run
from ppo_anneal.settings.streams import stream

Row = dict[str, Any]  # one line of telemetry


@dataclass
class Population:
    runs: Sequence[Run]  # one per learner, all with the same `population_key`
    seeds: Sequence[int]
    spec: EnvSpec
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    compile: bool = False
    dataset: Sequence[Episode] = ()

    def __len__(self) -> int:
        return len(self.seeds)

    @property
    def shape(self) -> Run:
        """The place to read settings that all learners share."""
        return self.runs[0]

    @cached_property
    def interface(self) -> Interface:
        with closing(make_env(self.shape.env, self.spec)) as env:
            return Interface.of(env)

    def each(self, setting: Callable[[Run], Any]) -> np.ndarray:
        """A per-learner setting as a column, [learners, 1]. A limit that is off is infinite."""
        values = [setting(run) for run in self.runs]
        return np.array([[np.inf if value is None else value] for value in values])

    def draw(
        self, purpose: str, position: int, draw: Callable[[np.random.Generator], Any]
    ) -> np.ndarray:
        """Random numbers from each learner's own stream, stacked."""
        return np.stack([draw(stream(seed, purpose, position)) for seed in self.seeds])

    def tensor(self, array: np.ndarray) -> Tensor:
        """On the population's device, contiguous, and in single precision if it is real."""
        dtype = np.float32 if array.dtype.kind == "f" else array.dtype
        return torch.from_numpy(np.ascontiguousarray(array, dtype)).to(self.device)
