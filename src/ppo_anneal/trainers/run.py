"""What a user's own trainer is given: one run's seed, settings, schedules and log."""

import hashlib
import math
import operator
from collections.abc import Iterator, Mapping
from copy import deepcopy
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from ppo_anneal.config.dotted import flatten, merge, nest
from ppo_anneal.errors import InputError

if TYPE_CHECKING:
    from ppo_anneal.config.schedules import Schedule


class Run:
    """One arm on one seed, as a training function is given it.

    ppo-anneal makes it. Make one yourself only to try your function outside a study.

    Args:
        seed: The seed to train with, which is below 2**32.
        hyperparams: The arm's settings, with every schedule at its start. A nested one is
            `hyperparams["agent"]["lr"]`, or `hyperparams["agent.lr"]`.
        schedules: The schedule of each setting that has one, by its name. `at` applies them.
        folder: An empty folder for checkpoints and logs, which are kept with the results.

    Example:
        >>> def train(run):
        ...     for update in range(100):
        ...         rate = run.at(update / 99)["learning_rate"]
        ...         run.log(step=2048 * (update + 1), episode_return=1000 * rate)
        ...     return 200.0  # the final policy's evaluation return
        >>> train(Run(seed=0, hyperparams={"learning_rate": 0.1}, schedules={}, folder=Path()))
        200.0
    """

    def __init__(
        self,
        seed: int,
        hyperparams: Mapping[str, Any],
        schedules: "Mapping[str, Schedule]",
        folder: Path,
    ) -> None:
        self.seed, self.folder, self.schedules = seed, folder, schedules
        self.hyperparams: Mapping[str, Any] = MappingProxyType(_Nested(deepcopy(dict(hyperparams))))
        self._applied = {k: v for k, v in flatten(hyperparams).items() if type(v) in (int, float)}
        self._unread = set(schedules)
        self._rows: list[dict[str, Any]] = []
        self._last_step = self._updates = 0

    @property
    def spaced_seed(self) -> int:
        """A seed that is far from every other run's, for code that gives copy i `seed + i`."""
        return spaced_seed(self.seed)

    def at(self, progress: float) -> Mapping[str, Any]:
        """Return `hyperparams` with the schedules applied.

        Args:
            progress: The share of the training that is done, from 0 to 1.
        """
        progress = as_float(progress, "the progress given to run.at")
        if math.isnan(progress):
            raise InputError("the progress given to run.at is nan")
        return _ScheduledValues(self, min(max(progress, 0.0), 1.0))

    def log(self, step: float, episode_return: float | None, **others: float | None) -> None:
        """Add a point to the learning curve.

        Args:
            step: The environment steps so far. They need not be evenly spaced, but cannot fall.
            episode_return: The mean return of recent episodes. None is left out, and a value that
                is not finite marks the run as diverged.
            **others: More curves. `entropy=0.6` becomes a point of `train/entropy`.
        """
        try:
            step = operator.index(step)  # type: ignore[arg-type]
        except TypeError:
            step = round(as_float(step, "the step given to run.log"))
        earlier = self._last_step
        if step < earlier:
            raise InputError(f"run.log got step {step} after step {earlier}: steps cannot fall")
        row: dict[str, Any] = {"update": self._updates, "step": step}
        row |= {f"schedule/{name}": value for name, value in self._applied.items()}
        diverged = None
        for name, given in {"episode_return": episode_return, **others}.items():
            value = None if given is None else as_float(given, f"the {name} given to run.log")
            if value is not None and not math.isfinite(value):
                if name == "episode_return":
                    diverged = f"its return became {value}"
                value = None
            row[name if "/" in name else f"train/{name}"] = value
        self._last_step, self._updates = step, self._updates + 1
        self._add_row(row | {"diverged": diverged})

    def _add_row(self, row: dict[str, Any]) -> None:
        self._rows.append(row)

    def _note_read(self, name: str) -> None:
        self._unread.discard(name)


class _Nested(dict[str, Any]):
    """A dict in which a dotted name reaches a nested value."""

    def __missing__(self, name: str) -> Any:
        outer, dot, inner = str(name).partition(".")
        if dot and isinstance(nested := super().get(outer), Mapping):
            return _Nested(nested)[inner]
        raise KeyError(name)

    def __contains__(self, name: object) -> bool:
        return self.get(name, self) is not self

    def get(self, name: Any, default: Any = None) -> Any:
        try:
            return self[name]
        except KeyError:
            return default


class _ScheduledValues(Mapping[str, Any]):
    """The settings at one point of a run. It notes which schedules are read, and their values."""

    def __init__(self, run: Run, progress: float, prefix: str = "") -> None:
        self._run, self._progress, self._prefix = run, progress, prefix
        self._starts = run.hyperparams[prefix[:-1]] if prefix else run.hyperparams

    def __getitem__(self, key: str) -> Any:
        run, name = self._run, f"{self._prefix}{key}"
        if name in run.schedules:
            if name in run._unread:
                run._note_read(name)
            run._applied[name] = run.schedules[name].at(self._progress)
            return run._applied[name]
        if any(scheduled.startswith(f"{name}.") for scheduled in run.schedules):
            return _ScheduledValues(run, self._progress, f"{name}.")
        return run.hyperparams[name]

    def __contains__(self, key: object) -> bool:
        return f"{self._prefix}{key}" in self._run.hyperparams

    def __iter__(self) -> Iterator[str]:
        return iter(self._starts)

    def __len__(self) -> int:
        return len(self._starts)

    def __repr__(self) -> str:
        scheduled = {
            name.removeprefix(self._prefix): schedule.at(self._progress)
            for name, schedule in self._run.schedules.items()
            if name.startswith(self._prefix)
        }
        return repr(merge(self._starts, nest(scheduled)))


def spaced_seed(seed: int) -> int:
    """Scramble a seed, and leave room above it for a million copies below 2**31."""
    scrambled = int.from_bytes(hashlib.sha256(str(seed).encode()).digest())
    return scrambled % (2**31 - 2**20)


def as_float(value: Any, what: str) -> float:
    """Convert a number of any library's type. An error names it as `what`."""
    try:
        if not isinstance(value, str):
            return float(value)
    except (TypeError, ValueError):
        pass
    raise InputError(f"{what} is {value!r:.60}, not one number")
