"""One arm's results, as the analysis reads them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from ppo_anneal.config.ppo import PPOConfig
from ppo_anneal.config.project import Arm

if TYPE_CHECKING:
    import pandas as pd

FINAL_SHARE, LATE_SHARE = 0.1, 1 / 3  # of the updates


@dataclass(frozen=True, eq=False)
class ArmResult:
    arm: Arm
    pretraining: pd.DataFrame
    telemetry: pd.DataFrame
    episodes: pd.DataFrame
    reward_threshold: float | None = None
    continuous_actions: int = 0  # the dimensions of all Box actions
    remarks: tuple[str, ...] = ()  # on the environment

    @property
    def name(self) -> str:
        return self.arm.name

    @property
    def config(self) -> PPOConfig:
        return self.arm.config

    @property
    def seeds(self) -> tuple[int, ...]:
        return self.arm.seeds

    @cached_property
    def _grid(self) -> tuple[np.ndarray, np.ndarray]:
        return np.searchsorted(self.ordered_seeds, self.telemetry["seed"]), self.telemetry[
            "update"
        ].to_numpy()

    @property
    def ordered_seeds(self) -> list[int]:
        """The order of every per-seed array here, which pairs the seeds of two arms.

        Added seeds are the largest, so they come last.
        """
        return sorted(self.seeds)

    @property
    def steps(self) -> np.ndarray:
        return np.arange(1, self.config.updates + 1) * self.config.steps_per_update

    def curves(self, column: str) -> np.ndarray:
        """[seeds, updates], NaN where the value is undefined."""
        curves = np.full((len(self.seeds), self.config.updates), np.nan)
        if column in self.telemetry:
            curves[self._grid] = self.telemetry[column].to_numpy(float)
        return curves

    @cached_property
    def returns(self) -> np.ndarray:
        """Where no episode ended, the last known return stands in; before any, the first."""
        curves = self.curves("train/episode_return")
        known = ~np.isnan(curves)
        latest = np.maximum.accumulate(np.where(known, np.arange(curves.shape[1]), -1), axis=1)
        return np.take_along_axis(curves, np.maximum(latest, known.argmax(1)[:, None]), axis=1)

    @cached_property
    def diverged(self) -> np.ndarray:
        return np.isin(
            self.ordered_seeds, self.telemetry["seed"][self.telemetry["diverged"].notna()]
        )

    def per_seed(self, table: pd.DataFrame, column: str, how: str) -> np.ndarray:
        if column not in table:
            return np.full(len(self.seeds), np.nan)
        return table.groupby("seed")[column].agg(how).reindex(self.ordered_seeds).to_numpy(float)

    def late(self, column: str) -> float:
        """The mean over seeds and over the last third of the updates."""
        return float(mean(last_share(self.curves(column), LATE_SHARE)))

    @cached_property
    def _measurements(self) -> list[np.ndarray]:
        columns = ("train/episode_return", "train/policy_loss", "train/value_loss", "train/entropy")
        return [*map(self.curves, columns), self.per_seed(self.episodes, "return", "mean")]

    def same_results(self, other: ArmResult) -> bool:
        """Whether every measurement agrees exactly on the seeds of both, whatever the settings."""
        common = min(len(self.seeds), len(other.seeds))
        pairs = zip(self._measurements, other._measurements, strict=True)
        return all(np.array_equal(a[:common], b[:common], equal_nan=True) for a, b in pairs)


def starting_return(curves: np.ndarray) -> np.ndarray:
    """Where each curve began, or its first quarter's mean if that is lower.

    Only short episodes can end in the first rollout, and where those are the lucky ones, its
    return flatters an untrained policy.
    """
    first_quarter = curves[..., : max(1, curves.shape[-1] // 4)]
    return np.asarray(np.minimum(curves[..., 0], first_quarter.mean(-1)))


def reached_return(curves: np.ndarray) -> np.ndarray:
    """The mean of each curve's last quarter, or of the whole curve if that is higher."""
    return np.asarray(np.maximum(last_share(curves, 0.25).mean(-1), curves.mean(-1)))


def last_share(curves: np.ndarray, share: float, at_least: int = 1) -> np.ndarray:
    return curves[..., -max(at_least, round(curves.shape[-1] * share)) :]


def mean(values: np.ndarray, axis: int | None = None) -> np.ndarray:
    """Over the values that are defined. NaN, and no warning, if none is."""
    count = (~np.isnan(values)).sum(axis)
    return np.where(count, np.nansum(values, axis) / np.maximum(count, 1), np.nan)
