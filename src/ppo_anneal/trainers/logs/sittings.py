"""Tell a run's aborted attempts from the sittings in which it was resumed, and join those."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ppo_anneal.analysis.results import FINAL_SHARE
from ppo_anneal.errors import InputError
from ppo_anneal.trainers.logs.series import Series

EVALUATION = "eval/mean_reward"
NEAR = 0.05  # two steps are about the same if they differ by this share of a run
MOST_SITTINGS = 200  # in one file


class TwoRuns(InputError):
    """The files that were given as one run are of several."""


@dataclass(frozen=True, eq=False)
class Log:
    """What one file holds of the names that were asked for, in the order in which it was written.

    A column has NaN where nothing was logged, and infinity where NaN was.
    """

    path: Path
    steps: np.ndarray
    columns: Mapping[str, np.ndarray]
    step_name: str = "steps"
    clock: tuple[float, float] | None = None  # when it was begun and last written, if it says
    unlogged_steps: float = 0  # the most that the run may have taken after the last point


@dataclass
class Found:
    """What one kind of file holds in a run's folder."""

    logs: list[Log] = field(default_factory=list)
    names: list[str] = field(default_factory=list)  # every tag or column, asked for or not
    notes: list[str] = field(default_factory=list)  # on files that could not be read whole
    empty: list[Path] = field(default_factory=list)  # of attempts that ended before they logged


@dataclass(frozen=True, eq=False)
class Sitting:
    """A stretch of training with no interruption, or an attempt that such stretches make up."""

    log: Log
    curve: Series
    evaluations: Series
    earlier: tuple["Sitting", ...] = ()  # those that it went on from, which its curves include
    was_renumbered: bool = False  # the steps of one of them had started again from 0

    def after(self, before: "Sitting", offset: float = 0) -> "Sitting":
        return Sitting(
            self.log,
            before.curve.followed_by(self.curve, self.curve.start, offset),
            before.evaluations.followed_by(self.evaluations, self.curve.start, offset),
            (*before.earlier, before),
            before.was_renumbered or offset > 0,
        )


def furthest_attempt(logs: Sequence[Log], name: str) -> tuple[Sitting, list[Sitting]] | None:
    """Return the attempt that got furthest, and the sittings that are no part of it.

    It is None if no log has a point of the curve `name`.
    """
    attempts: list[Sitting] = []  # one that ends with each sitting
    for log in sorted(logs, key=_order_written):
        for sitting in _sittings(log, name):
            attempts.append(_with_its_past(sitting, attempts))
    if not attempts:
        return None
    best = max(reversed(attempts), key=lambda attempt: attempt.curve.end)
    others = [each for each in attempts if each is not best and each not in best.earlier]
    for other in others:
        is_full = other.curve.end >= (1 - FINAL_SHARE) * best.curve.end
        shares_a_past = set(other.earlier) & set(best.earlier)
        if is_full and not shares_a_past and not _took_turns(other.log, best.log):
            where = " and ".join(dict.fromkeys([str(other.log.path), str(best.log.path)]))
            raise TwoRuns(
                f"there are two whole curves of {name} in {where}, so they are two runs. Each run"
                " must be a match of its own"
            )
    return best, others


def _order_written(log: Log) -> tuple[float, str]:
    """Where no clock tells, PPO_2 comes before PPO_10."""
    padded = re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(log.path))
    return log.clock[0] if log.clock else 0, padded


def _took_turns(one: Log, other: Log) -> bool:
    """A run that is started again writes to the same folder, after the first has stopped."""
    if not one.clock or not other.clock or one.path.parent != other.path.parent:
        return False
    return one is other or one.clock[1] <= other.clock[0] or other.clock[1] <= one.clock[0]


def _sittings(log: Log, name: str) -> list[Sitting]:
    """Split a log wherever its steps fall back."""
    if name not in log.columns:
        return []
    values = log.columns[name]
    evaluations = log.columns.get(EVALUATION, np.full(len(values), np.nan))
    rows = np.flatnonzero(~np.isnan(values) | ~np.isnan(evaluations))
    falls = np.flatnonzero(log.steps[rows[1:]] < (1 - NEAR) * log.steps[rows[:-1]]) + 1
    if len(falls) > MOST_SITTINGS:
        raise TwoRuns(
            f"the steps in {log.path} fall back {len(falls):,} times, so it is no one run"
        )
    sittings = [
        Sitting(
            log,
            Series.as_logged(name, log.steps[part], values[part]),
            Series.as_logged(EVALUATION, log.steps[part], evaluations[part]),
        )
        for part in np.split(rows, falls)
    ]
    return [sitting for sitting in sittings if sitting.curve]


def _with_its_past(sitting: Sitting, attempts: Sequence[Sitting]) -> Sitting:
    """Join a sitting to the attempt whose checkpoint it went on from, if there is one."""
    start, gap = sitting.curve.start, sitting.curve.longest_gap
    begun_before = [
        each
        for each in attempts
        if start > each.curve.start + max(gap, NEAR * (each.curve.end - each.curve.start))
    ]
    if reached_it := [each for each in begun_before if start <= each.curve.end + gap]:
        return sitting.after(reached_it[-1])
    if begun_before:
        return sitting.after(max(begun_before, key=lambda each: each.curve.end))
    starts_at_zero = start <= max(gap, NEAR * sitting.curve.end)
    if attempts and starts_at_zero and _return_goes_on(attempts[-1].curve, sitting.curve):
        return sitting.after(attempts[-1], offset=attempts[-1].curve.end)
    return sitting


def _return_goes_on(earlier: Series, later: Series) -> bool:
    """A loaded model begins with the return that it had learned, and a new one does not."""
    before, after = earlier.finite().values, later.finite().values
    if len(before) < 3 or not len(after):
        return False
    count = int(np.clip(min(len(before), len(after)) // 10, 1, 20))
    untrained, reached = before[:count].mean(), before[-count:].mean()
    opening, closing = after[:count].mean(), after[-count:].mean()
    noise = np.diff(before).std() / np.sqrt(count)
    has_learned = reached - untrained > max(3 * noise, 0.2 * (closing - untrained))
    return bool(has_learned and opening > (untrained + reached) / 2)
