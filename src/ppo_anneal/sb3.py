"""Schedules for Stable-Baselines3's PPO, and for MaskablePPO, RecurrentPPO and SBX's PPO."""

import math
from collections.abc import Mapping
from numbers import Real
from statistics import fmean
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ppo_anneal.config.external import schedules_from
from ppo_anneal.config.schedules import progress
from ppo_anneal.errors import InputError, install_hint
from ppo_anneal.trainers.command.current import current_run
from ppo_anneal.trainers.run import Run
from ppo_anneal.trainers.sb3_settings import MARK, SETTINGS

try:
    import torch
    from stable_baselines3.common.callbacks import BaseCallback
    from stable_baselines3.common.utils import FloatSchedule
except ImportError as error:
    raise ImportError(f"ppo_anneal.sb3 needs Stable-Baselines3: {install_hint('sb3')}") from error

MEASURES = ("approx_kl", "clip_fraction", "entropy_loss", "value_loss", "explained_variance")
MOST_UNMONITORED_ENDS = 1000  # an Atari game ends several times, once for each life

# How many steps each run, or outside a study each model, has taken under each set of schedules.
# Neither a new callback nor the model knows, since `learn` zeroes the model's count by default.
_steps_taken: WeakKeyDictionary[Any, dict[str, int]] = WeakKeyDictionary()


class ScheduleCallback(BaseCallback):
    """A Stable-Baselines3 callback that applies schedules to a model as it learns.

    Before each rollout, it sets those of `learning_rate`, `ent_coef`, `vf_coef`, `clip_range`,
    `clip_range_vf`, `gamma` and `gae_lambda` that it was given. The first update has a schedule's
    start, and the last has its end.

    Args:
        values: A study's `Run`, which then also gets the learning curve. Outside a study, a
            mapping of starting values and any keys of `schedule` in params.yaml. The default is
            `ppo_anneal.current_run()`, for a script that `trainer.command` starts.
        total_timesteps: How many steps the schedules last, over all calls of `learn`. The default
            is the length of the one call of `learn`.

    Example:
        model = PPO("MlpPolicy", "CartPole-v1")
        model.learn(100_000, ScheduleCallback({"ent_coef": 0.05, "ent_coef_final": 0.0}))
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
        self._steps = 0  # how far the schedules have come
        self._has_update_to_log = False
        self._latest_returns = np.empty(0)  # of each copy of the environment

    def _check_range(self, name: str) -> None:
        """Refuse a value out of range. A study cannot, since it does not know what each is for."""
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
            self._require_effect(name)
        self._names = [name for name in self._starts if not self._has_own_schedule(name)]
        self._steps_per_update = model.n_steps * model.n_envs
        total = self._total_timesteps or model._total_timesteps
        self._updates = math.ceil(total / self._steps_per_update)
        self._steps = self._earlier_steps()
        self._uncounted_steps = self._steps - model.num_timesteps
        if not model.num_timesteps or len(self._latest_returns) != model.n_envs:
            self._latest_returns = np.full(model.n_envs, np.nan)
            self._unmonitored_ends = 0
        if self._run:
            self._use_seed_of(self._run)

    def _require_effect(self, name: str) -> None:
        """Refuse a setting that this model's training would ignore."""
        model, reason = self.model, None
        if not hasattr(model, "rollout_buffer") or not hasattr(model, name):
            reason = "it has no such setting"
        elif _is_sbx(model) and name == "clip_range_vf":
            reason = "SBX has no value clip"
        elif hasattr(model, "cg_max_steps") and name in ("ent_coef", "vf_coef"):
            reason = "TRPO's loss has no such term"
        elif name == "learning_rate" and _is_sbx(model) and model.target_kl is not None:
            is_its_start = name not in self._schedules and model.learning_rate == self._starts[name]
            reason = None if is_its_start else "with target_kl, SBX chooses the rate itself"
        if reason:
            raise InputError(
                f"ScheduleCallback cannot set {name} of a {type(model).__name__}: {reason}"
            )

    def _has_own_schedule(self, name: str) -> bool:
        """A function that the user gave the model stays, unless we have a schedule for it."""
        attribute = _function_attribute(self.model, name)
        if name in self._schedules or not attribute:
            return False
        function = getattr(self.model, attribute)
        return function is not None and len({function(left / 8) for left in range(9)}) > 1

    def _earlier_steps(self) -> int:
        """Return how far the schedules came before this call of `learn`."""
        model, total = self.model, self._total_timesteps
        self._taken = _steps_taken.setdefault(self._run or model, {})
        self._key = repr(sorted(self._schedules.items()))
        steps = self._taken.get(self._key) or model.num_timesteps
        if not steps and total and model._total_timesteps < total and model._n_updates:
            steps = self._steps  # the model was saved and loaded between two calls
        if steps and self._schedules and not total:
            raise InputError(
                f"the model has already learned for {steps} steps, so ScheduleCallback cannot tell"
                " how long its schedules last. Give it total_timesteps, the steps of all calls of"
                " learn together"
            )
        return steps

    def _use_seed_of(self, run: Run) -> None:
        model = self.model
        # `model.set_random_seed` seeds torch, but leaves `model.seed` as it was.
        is_own = {model.seed, torch.initial_seed()} & {run.seed, run.spaced_seed}
        if model.seed is not None and not is_own:
            raise InputError(
                f"the model has the seed {model.seed}, but this run's is {run.seed}, so the runs"
                " may repeat one another. Pass seed=run.seed where you make the model, and also to"
                " load, which otherwise restores the checkpoint's seed"
            )
        if not self._steps and model.n_envs > 1 and model.seed == run.seed:
            # Copy i has seed + i, so the runs of seeds 0 and 1 would share all copies but one.
            model.env.seed(run.spaced_seed)
            model._last_obs = model.env.reset()

    def _on_rollout_start(self) -> None:
        self._log_update()
        values = self._values_at(progress(self._steps // self._steps_per_update, self._updates))
        for name in self._names:
            value = float(values[name])
            _set_value(self.model, name, value)
            if name in self._schedules:
                self.logger.record(f"schedule/{name}", value)
        self._ended: list[float] = []
        self._ended_none = np.ones(self.model.n_envs, bool)

    def _values_at(self, share: float) -> Mapping[str, Any]:
        if self._run:
            return self._run.at(share)
        return self._starts | {name: each.at(share) for name, each in self._schedules.items()}

    def _on_step(self) -> bool:
        self._steps = self._taken[self._key] = self._uncounted_steps + self.model.num_timesteps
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
        """Log the last update. Its losses are known only once the next rollout starts."""
        if self._run and self._has_update_to_log:
            logged = self.logger.name_to_value
            measures = {MARK + name: logged.get(f"train/{name}") for name in MEASURES}
            self._run.log(self._steps, self._recent_return(), **measures)
        self._has_update_to_log = False

    def _recent_return(self) -> float | None:
        """Only short episodes end early, so a copy that ended none counts with its latest."""
        returns = [*self._ended, *self._latest_returns[self._ended_none]]
        if np.isnan(self._latest_returns[self._ended_none]).any():
            return None
        return fmean(returns)


def _set_value(model: Any, name: str, value: float) -> None:
    """Set it wherever training reads it, and where `load` rebuilds it from."""
    setattr(model, name, value)
    if attribute := _function_attribute(model, name):
        setattr(model, attribute, FloatSchedule(value))
    if name in ("gamma", "gae_lambda"):
        setattr(model.rollout_buffer, name, value)
    if name == "gamma" and (normalizer := model.get_vec_normalize_env()):
        normalizer.gamma = value


def _function_attribute(model: Any, name: str) -> str | None:
    """Return the attribute that training calls for this setting, or None if it reads a number."""
    return {
        "learning_rate": "lr_schedule",
        "clip_range": "clip_range_schedule" if _is_sbx(model) else "clip_range",
        "clip_range_vf": "clip_range_vf",
    }.get(name)


def _is_sbx(model: Any) -> bool:
    return hasattr(model, "clip_range_schedule")
