"""What a user's own trainer is given: one run's seed, settings, schedules and log."""

import hashlib
import math
import operator
from collections.abc import Iterator, Mapping
from copy import deepcopy
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from ppo_anneal.errors import InputError

if TYPE_CHECKING:
    from ppo_anneal.config.schedules import Schedule


class Run:
    """One run of a study, as a training function sees it.

    `seed` is below 2**32. `hyperparams` has every schedule at its start, and `at` applies them.
    `folder` is empty, and what is left in it is kept with the results.
    """

    def __init__(
        self,
        seed: int,
        hyperparams: Mapping[str, Any],
        schedules: "Mapping[str, Schedule]",
        folder: Path,
    ) -> None:
        self.seed, self.folder, self.schedules = seed, folder, schedules
        self.hyperparams: Mapping[str, Any] = MappingProxyType(deepcopy(dict(hyperparams)))
        self._applied = {k: v for k, v in hyperparams.items() if type(v) in (int, float)}
        self._unread = set(schedules)
        self._rows: list[dict[str, Any]] = []
        self._last_step = self._updates = 0

    @property
    def spaced_seed(self) -> int:
        """A seed that is far from every other run's, for code that gives copy i `seed + i`."""
        return spaced_seed(self.seed)

    def at(self, progress: float) -> Mapping[str, Any]:
        """`hyperparams` with the schedules applied, for progress from 0 to 1."""
        progress = as_float(progress, "the progress given to run.at")
        if math.isnan(progress):
            raise InputError("the progress given to run.at is nan")
        return _ScheduledValues(self, min(max(progress, 0.0), 1.0))

    def log(self, step: float, episode_return: float | None, **others: float | None) -> None:
        """Add a point to the learning curve, after so many environment steps.

        Steps need not be evenly spaced. `others` become curves too. A return of None is left out,
        and one that is not finite marks the run as diverged.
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


class _ScheduledValues(Mapping[str, Any]):
    """It notes which schedules are read, and the value that each last gave."""

    def __init__(self, run: Run, progress: float) -> None:
        self._run, self._progress = run, progress

    def __getitem__(self, name: str) -> Any:
        run = self._run
        if name not in run.schedules:
            return run.hyperparams[name]
        if name in run._unread:
            run._note_read(name)
        run._applied[name] = run.schedules[name].at(self._progress)
        return run._applied[name]

    def __contains__(self, name: object) -> bool:
        return name in self._run.hyperparams

    def __iter__(self) -> Iterator[str]:
        return iter(self._run.hyperparams)

    def __len__(self) -> int:
        return len(self._run.hyperparams)

    def __repr__(self) -> str:
        scheduled = {name: each.at(self._progress) for name, each in self._run.schedules.items()}
        return repr({**self._run.hyperparams, **scheduled})


def spaced_seed(seed: int) -> int:
    """With room for a million copies below 2**31."""
    scrambled = int.from_bytes(hashlib.sha256(str(seed).encode()).digest())
    return scrambled % (2**31 - 2**20)


def as_float(value: Any, what: str) -> float:
    """A number of any library's type."""
    try:
        if not isinstance(value, str):
            return float(value)
    except (TypeError, ValueError):
        pass
    raise InputError(f"{what} is {value!r:.60}, not one number")
