"""A study's runs, and each arm's runs as arrays."""

import hashlib
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from ppo_anneal.analysis.table import Table
from ppo_anneal.config.project import Arm
from ppo_anneal.config.run_config import Phase

FINAL_SHARE, LATE_SHARE = 0.1, 1 / 3  # of the run
MOST_POINTS = 1000  # of the even grid onto which uneven rows are averaged
# A short run ended early, and keeps the score that it had reached. The last two have no score.
State = Literal["finished", "short", "failed", "unfinished", "left_out"]
UNSCORED = ("unfinished", "left_out")
CLOCK = re.compile("time|fps|sps|per_second", re.IGNORECASE)  # in the name of a column
NO_LOGS = "it has no logs"  # opens the note of a folder that may be a failed run, or no run at all
NO_ROWS = Table()
CRASHED = "crashed: "  # opens the cause of a failure that may be the machine's, and not the arm's


@dataclass(frozen=True, eq=False)
class Run:
    """One arm on one seed, whoever made it. A row with a cause under `diverged` makes it failed."""

    seed: int
    tables: Mapping[Phase, Table]
    late_reads: Mapping[str, str] = field(default_factory=dict)  # digests, by `input_names`
    name: str = ""  # of a run that was made elsewhere, whose `seed` only gives its place
    state: State = "finished"
    note: str = ""  # why it has that state, as a clause: "it ends at step 2,000 of 10,000"
    cut_from: float = 0.0  # its own length, if it was cut to that of a shorter arm

    def __post_init__(self) -> None:
        if self.divergence and self.state in ("finished", "short"):
            object.__setattr__(self, "state", "failed")
            object.__setattr__(self, "note", self.divergence[1])

    def table(self, phase: Phase) -> Table:
        return self.tables.get(phase, NO_ROWS)

    @property
    def id(self) -> str:
        """What the pages call it. Runs of two arms that have the same id are paired."""
        return self.name or f"seed {self.seed}"

    @property
    def has_crashed(self) -> bool:
        return self.state == "failed" and self.note.startswith(CRASHED)

    @cached_property
    def curve(self) -> tuple[np.ndarray, np.ndarray]:
        """The steps at which it logged a return, and the mean return at each."""
        table = self.table("train")
        known = ~np.isnan(table["train/episode_return"])
        steps, returns = table["step"][known], table["train/episode_return"][known]
        if (steps[1:] > steps[:-1]).all():
            return steps, returns
        steps, place, counts = np.unique(steps, return_inverse=True, return_counts=True)
        return steps, np.bincount(place, returns) / counts

    @cached_property
    def signature(self) -> tuple[Hashable, Hashable]:
        """All that its training measured apart from the clock, and all that its evaluation did."""
        training = self.table("train").columns
        names = [name for name in training if name.startswith("train/") and not CLOCK.search(name)]
        scores = self.table("evaluate").columns
        return (
            tuple((name, hashlib.sha1(training[name].tobytes()).digest()) for name in names),
            tuple((name, values.tobytes()) for name, values in scores.items()),
        )

    def up_to(self, step: float) -> "Run":
        """Return what it had logged by then. If it went on, its evaluation is of no use."""
        steps = self.table("train")["step"]
        if self.state == "failed" or not steps.max(initial=0) > step / (1 - FINAL_SHARE):
            return self
        rows = list(self.table("train").rows())[: max(1, int((steps <= step).sum()))]
        return replace(self, tables={"train": Table.of(rows)}, cut_from=float(steps.max()))

    def as_failed(self, cause: str) -> "Run":
        rows = list(self.table("train").rows()) or [{"update": 0, "step": 0}]
        rows[-1]["diverged"] = cause
        return Run(self.seed, {"train": Table.of(rows)}, self.late_reads, self.name)

    @cached_property
    def divergence(self) -> tuple[int, str] | None:
        """The update at which it diverged, and the cause."""
        table = self.table("train")
        for update, cause in enumerate(table.columns.get("diverged", ())):
            if cause:
                return update, cause
        return None


@dataclass(frozen=True, eq=False)
class ArmResult:
    arm: Arm
    runs: tuple[Run, ...]  # in the order of the arm's seeds
    facts: Mapping[str, Any] = field(default_factory=dict)  # from its trainer
    unscored: tuple[Run, ...] = ()  # its runs that are unfinished or left out

    @property
    def name(self) -> str:
        return self.arm.name

    @property
    def config(self) -> Any:
        """A `RunConfig` of its trainer's kind."""
        return self.arm.config

    @property
    def seeds(self) -> tuple[int, ...]:
        return self.arm.seeds

    @property
    def reward_threshold(self) -> float | None:
        return self.facts.get("reward_threshold")

    @cached_property
    def has_curves(self) -> bool:
        return "train/episode_return" in self.column_names("train")

    def with_runs(self, runs: Iterable[Run]) -> "ArmResult":
        """Return the same arm with these runs. Those that have no score are set aside."""
        runs = tuple(runs)
        scored = tuple(run for run in runs if run.state not in UNSCORED)
        arm = replace(self.arm, seeds=tuple(run.seed for run in scored))
        unscored = tuple(run for run in runs if run.state in UNSCORED)
        return ArmResult(arm, scored, self.facts, unscored)

    def with_more_seeds(self, more: "ArmResult") -> "ArmResult":
        known = {run.id for run in self.runs}
        added = {run.id: run for run in (*self.unscored, *more.unscored, *more.runs)}
        result = self.with_runs([*self.runs, *(added[id] for id in added if id not in known)])
        facts = {**more.facts, **self.facts}
        if "kept" in facts:  # sentences on runs that were reused across a change
            facts["kept"] = sorted({*self.facts.get("kept", ()), *more.facts.get("kept", ())})
        return replace(result, facts=facts)

    def rows(self, phase: Phase) -> Iterator[dict[str, Any]]:
        """Yield the rows as the phase's CSV file holds them."""
        for run in self.runs:
            for row in run.table(phase).rows():
                yield {"seed": run.seed} | row

    def column_names(self, phase: Phase) -> list[str]:
        return list(dict.fromkeys(name for each in self.runs for name in each.table(phase).columns))

    @cached_property
    def ordered(self) -> list[Run]:
        """Every array here has its runs in this order. Added seeds are the largest, so they come
        last."""
        return sorted(self.runs, key=lambda run: run.seed)

    @property
    def ordered_seeds(self) -> list[int]:
        return [run.seed for run in self.ordered]

    @cached_property
    def has_even_rows(self) -> bool:
        """Whether every run logged at the same, evenly spaced steps."""
        if self.config.row_steps() is not None:
            return True
        first, *others = (run.table("train")["step"] for run in self.runs)
        gaps = np.diff(first, prepend=0)
        is_even = len(gaps) > 0 and gaps[0] > 0 and bool((gaps == gaps[0]).all())
        return is_even and all(np.array_equal(first, steps) for steps in others)

    @cached_property
    def steps(self) -> np.ndarray:
        """The evenly spaced steps at which `curves` has its points."""
        if (planned := self.config.row_steps()) is not None:
            return np.array(planned)
        logged = [run.table("train")["step"] for run in self.runs]
        if self.has_even_rows:
            return logged[0]
        end = max(steps.max(initial=1) for steps in logged)
        count = min(max(100, *map(len, logged)), MOST_POINTS, int(end))
        first = min(steps.min(initial=end) for steps in logged)
        return np.linspace(max(first, end / count), end, count if first < end else 1)

    def curves(self, column: str) -> np.ndarray:
        """[seeds, points], NaN where the value is undefined."""
        curves = np.full((len(self.runs), len(self.steps)), np.nan)
        if all(column not in run.table("train").columns for run in self.runs):
            return curves
        for curve, run in zip(curves, self.ordered, strict=True):
            table = run.table("train")
            if self.has_even_rows:
                curve[: len(table)] = table[column]
            else:
                curve[:] = mean_over_stretches(table["step"], table[column], self.steps)
        return curves

    @cached_property
    def logged_returns(self) -> np.ndarray:
        """The return over every copy of the environment, or else that of the episodes that ended,
        which is all that other trainers and earlier releases give."""
        if "train/recent_return" in self.column_names("train"):
            return self.curves("train/recent_return")
        return self.curves("train/episode_return")

    @cached_property
    def returns(self) -> np.ndarray:
        """The learning curves, [seeds, points]."""
        return without_gaps(self.logged_returns)

    @cached_property
    def pretraining_steps(self) -> np.ndarray:
        """The environment steps that each seed took before the first point of its curves."""
        return np.nan_to_num(self.per_seed("pretrain", "step", np.max))

    @cached_property
    def diverged(self) -> np.ndarray:
        return np.array([run.divergence is not None for run in self.ordered])

    def per_seed(
        self, phase: Phase, column: str, summary: Callable[[np.ndarray], Any] = np.mean
    ) -> np.ndarray:
        """Summarise each run's defined values of a column. A run that has none gets NaN."""
        summaries = []
        for run in self.ordered:
            values = run.table(phase)[column]
            defined = values[~np.isnan(values)]
            summaries.append(summary(defined) if len(defined) else np.nan)
        return np.array(summaries, float)

    def late(self, column: str) -> float:
        """The mean over seeds and over the last third of the run."""
        return float(mean(last_share(self.curves(column), LATE_SHARE)))


def without_gaps(curves: np.ndarray) -> np.ndarray:
    """Where a curve is undefined, its last known value stands in; before any, its first."""
    known = ~np.isnan(curves)
    latest = np.maximum.accumulate(np.where(known, np.arange(curves.shape[1]), -1), axis=1)
    return np.take_along_axis(curves, np.maximum(latest, known.argmax(1)[:, None]), axis=1)


def mean_over_stretches(steps: np.ndarray, values: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """A curve's mean between one of `ends` and the next, however unevenly it was logged.

    A value stands for the steps since the one before it, and the last for all that follow.
    """
    known = ~np.isnan(values)
    if not known.any():
        return np.full(len(ends), np.nan)
    steps, place, counts = np.unique(steps[known], return_inverse=True, return_counts=True)
    values = np.bincount(place, values[known]) / counts
    steps = np.append(steps, max(steps[-1], ends[-1]) + 1)
    area = np.cumsum(np.append(values, values[-1]) * np.diff(steps, prepend=0))
    up_to_ends = np.interp(ends, np.append(0, steps), np.append(0, area))
    return np.diff(up_to_ends, prepend=0) / np.diff(ends, prepend=0)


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
    """Average the values that are defined. If none is, that is NaN, with no warning."""
    count = (~np.isnan(values)).sum(axis)
    return np.where(count, np.nansum(values, axis) / np.maximum(count, 1), np.nan)
