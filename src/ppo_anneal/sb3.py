"""Schedules for Stable-Baselines3's PPO, and for MaskablePPO and RecurrentPPO."""

import math
from collections.abc import Mapping
from numbers import Real
from statistics import fmean
from typing import Any

import numpy as np

from ppo_anneal.config.external import schedules_from
from ppo_anneal.config.schedules import progress
from ppo_anneal.errors import InputError, install_hint
from ppo_anneal.trainers.command.current import current_run
from ppo_anneal.trainers.run import Run
from ppo_anneal.trainers.sb3_settings import MARK, SETTINGS

try:
    from stable_baselines3.common.callbacks import BaseCallback
    from stable_baselines3.common.utils import FloatSchedule
except ImportError as error:
    raise ImportError(f"ppo_anneal.sb3 needs Stable-Baselines3: {install_hint('sb3')}") from error

# The model calls these attributes with the progress that remains. The others are numbers.
FUNCTIONS = {
    "learning_rate": "lr_schedule",
    "clip_range": "clip_range",
    "clip_range_vf": "clip_range_vf",
}
IN_BUFFER_TOO = ("gamma", "gae_lambda")
MEASURES = ("approx_kl", "clip_fraction", "entropy_loss", "value_loss", "explained_variance")
MOST_UNMONITORED_ENDS = 1000  # an Atari game ends several times, once for each life


class ScheduleCallback(BaseCallback):
    """Set `learning_rate`, `ent_coef`, `vf_coef`, `clip_range`, `clip_range_vf`, `gamma` and
    `gae_lambda` before each rollout. The first update has a schedule's start, the last its end.

    `values` is a study's `Run`, which then also gets the learning curve. Or it is a mapping such as
    `{"ent_coef": 0.05, "ent_coef_final": 0.0}`, with any keys of `schedule` in params.yaml.
    Without it, this takes `ppo_anneal.current_run()`, for a script that `trainer.command` starts.
    `total_timesteps` is the length of the schedules, if that is not what `learn` is given.
    """

    model: Any

    def __init__(
        self, values: Run | Mapping[str, Any] | None = None, total_timesteps: int | None = None
    ) -> None:
        super().__init__()
        if values is None:
            values = current_run()
        if total_timesteps is not None and not total_timesteps >= 1:
            raise InputError(f"total_timesteps = {total_timesteps!r} must be at least 1")
        self._run = values if isinstance(values, Run) else None
        self._total_timesteps = total_timesteps
        if isinstance(values, Run):
            self._schedules = values.schedules
            starts = values.hyperparams
        elif isinstance(values, Mapping):
            self._schedules = schedules_from(values, SETTINGS)
            starts = values
        else:
            raise InputError(
                f"ScheduleCallback takes a ppo_anneal.Run or a mapping: {values!r:.60}"
            )
        self._starts = {
            name: float(starts[name]) for name in SETTINGS if isinstance(starts.get(name), Real)
        }
        for name in self._starts:
            self._check_range(name)
        self._has_trained = self._has_update_to_log = False
        self._latest_returns = np.empty(0)  # of each copy of the environment

    def _check_range(self, name: str) -> None:
        """A study's settings may be any numbers, since it does not know what they are for."""
        values, allowed = [self._starts[name]], SETTINGS[name]
        if schedule := self._schedules.get(name):
            values += [schedule.at(1) or 0.0, *(value for _, value in schedule.points or ())]
        for value in values:
            if not allowed.lowest <= value <= allowed.highest:
                raise InputError(
                    f"{name} = {value} must be from {allowed.lowest:g} to {allowed.highest:g}"
                )

    def _on_training_start(self) -> None:
        model = self.model
        for name in self._starts:
            if not hasattr(model, "rollout_buffer") or not hasattr(model, name):
                raise InputError(f"ScheduleCallback cannot set {name} of a {type(model).__name__}")
        goes_on = model.num_timesteps > 0
        if goes_on and self._has_trained and self._schedules and not self._total_timesteps:
            raise InputError(
                "the schedules ended with the first call of learn. To spread them over several"
                " calls, give ScheduleCallback their total_timesteps"
            )
        self._has_trained = True
        self._steps_per_update = model.n_steps * model.n_envs
        total = self._total_timesteps or model._total_timesteps
        self._updates = math.ceil(total / self._steps_per_update)
        self._names = [name for name in self._starts if not self._has_own_schedule(name)]
        if not goes_on or len(self._latest_returns) != model.n_envs:
            self._latest_returns = np.full(model.n_envs, np.nan)
            self._unmonitored_ends = 0
        if self._run and not goes_on and model.n_envs > 1 and model.seed == self._run.seed:
            # Copy i has seed + i, so the runs of seeds 0 and 1 would share all copies but one.
            model.env.seed(self._run.spaced_seed)
            model._last_obs = model.env.reset()

    def _has_own_schedule(self, name: str) -> bool:
        """A function that the user gave the model stays, unless we have a schedule for it."""
        if name in self._schedules or name not in FUNCTIONS:
            return False
        function = getattr(self.model, FUNCTIONS[name])
        return function is not None and len({function(left / 8) for left in range(9)}) > 1

    def _on_rollout_start(self) -> None:
        self._log_update()
        model = self.model
        values = self._values_at(
            progress(model.num_timesteps // self._steps_per_update, self._updates)
        )
        for name in self._names:
            value = float(values[name])
            if name in FUNCTIONS:
                setattr(model, FUNCTIONS[name], FloatSchedule(value))
            else:
                setattr(model, name, value)
            if name in IN_BUFFER_TOO:
                setattr(model.rollout_buffer, name, value)
            if name in self._schedules:
                self.logger.record(f"schedule/{name}", value)
        self._ended: list[float] = []
        self._ended_none = np.ones(model.n_envs, bool)

    def _values_at(self, share: float) -> Mapping[str, Any]:
        if self._run:
            return self._run.at(share)
        return self._starts | {name: each.at(share) for name, each in self._schedules.items()}

    def _on_step(self) -> bool:
        for copy in np.flatnonzero(self.locals["dones"]):
            episode = self.locals["infos"][copy].get("episode")
            if episode is None:
                self._unmonitored_ends += 1
                continue
            self._latest_returns[copy] = episode["r"]
            self._ended.append(float(episode["r"]))
            self._ended_none[copy] = False
        return True

    def _on_rollout_end(self) -> None:
        self._has_update_to_log = True
        self._rollout_end = self.model.num_timesteps
        if self._unmonitored_ends > MOST_UNMONITORED_ENDS:
            self._require_monitor()

    def _on_training_end(self) -> None:
        self._log_update()
        if self._unmonitored_ends:
            self._require_monitor()

    def _require_monitor(self) -> None:
        if self._run and np.isnan(self._latest_returns).all():
            raise InputError(
                "episodes end, but the environment gives no returns to log: wrap it in"
                " Stable-Baselines3's VecMonitor, or each copy in Monitor"
            )

    def _log_update(self) -> None:
        """It waits for the next rollout, since only then are the update's losses known."""
        if self._run and self._has_update_to_log:
            logged = self.logger.name_to_value
            measures = {MARK + name: logged.get(f"train/{name}") for name in MEASURES}
            self._run.log(self._rollout_end, self._recent_return(), **measures)
        self._has_update_to_log = False

    def _recent_return(self) -> float | None:
        """Only short episodes end early, so a copy that ended none counts with its latest."""
        returns = [*self._ended, *self._latest_returns[self._ended_none]]
        if np.isnan(self._latest_returns[self._ended_none]).any():
            return None
        return fmean(returns)
