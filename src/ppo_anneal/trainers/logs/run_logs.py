"""Find one run's learning curve and evaluations among its files."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ppo_anneal.errors import InputError, did_you_mean
from ppo_anneal.runner.digests import files_in
from ppo_anneal.trainers.logs.event_files import read_event_files
from ppo_anneal.trainers.logs.series import Found, Series
from ppo_anneal.trainers.logs.table_files import (
    EVALUATION,
    MONITOR_RETURN,
    read_csv_files,
    read_evaluations,
    read_monitor_files,
)

# The usual names of the return, best first. A Monitor file has each episode, so it does not lag.
RETURNS = (
    MONITOR_RETURN,
    "charts/episodic_return",  # CleanRL
    "rollout/ep_rew_mean",  # Stable-Baselines3
    "Train/mean_reward",  # rsl_rl
    "rewards/step",  # rl_games
    "train/episode_return",
    "episode_return",
    "episodic_return",
    "return",
    EVALUATION,
)
Reader = Callable[[Sequence[Path], Collection[str]], Found]


class NoCurve(InputError):
    """A run that crashed as it started looks the same as a wrong name."""


@dataclass(frozen=True)
class RunLogs:
    curve: Series  # with finite values only
    evaluations: Series | None
    diverged: bool  # its logged return ends as NaN or infinite
    notes: list[str]

    def evaluation_near(self, step: float) -> float | None:
        return self.evaluations.value_near(step) if self.evaluations else None


def reader_of(path: Path) -> Reader | None:
    if ".tfevents" in path.name:
        return read_event_files
    if path.name.endswith("monitor.csv"):
        return read_monitor_files
    if path.name.endswith("evaluations.npz"):
        return read_evaluations
    if path.suffix == ".csv":
        return read_csv_files
    return None


def read_run(places: Iterable[Path], curve: str | None = None) -> RunLogs:
    """`places` are files and folders. `curve` is a tag or a column, in place of the usual ones."""
    files = [file for place in places for file in (files_in(place) if place.is_dir() else [place])]
    returns = (curve,) if curve else RETURNS
    series: dict[str, Series] = {}
    names, notes = list[str](), list[str]()
    for reader in (read_evaluations, read_monitor_files, read_csv_files, read_event_files):
        paths = [file for file in files if reader_of(file) is reader]
        if reader is read_monitor_files:
            paths = _of_training(paths)
        if not paths or (returns[0] in series and EVALUATION in series):
            continue
        found = reader(paths, {*returns, EVALUATION})
        series = found.series | series
        names += found.names
        notes += found.notes
    name = next((name for name in returns if name in series and len(series[name].steps)), None)
    if name is None:
        raise NoCurve("; ".join([_why_none(curve, names, files), *notes]))
    logged = series[name]
    if not len(logged.finite().steps):
        raise NoCurve(f"its {name} is never a finite number")
    return RunLogs(logged.finite(), series.get(EVALUATION), logged.ends_undefined, notes)


def _of_training(monitors: list[Path]) -> list[Path]:
    """An environment for evaluation may have a Monitor too."""
    if len(monitors) > 1:
        shared = set.intersection(*(set(path.parts) for path in monitors))
        training = [
            path
            for path in monitors
            if not any("eval" in part for part in set(path.parts) - shared)
        ]
        monitors = training or monitors
    folders = sorted({path.parent for path in monitors})
    if len(folders) > 1:
        raise InputError(
            f"{folders[0]} and {folders[1]} both hold Monitor files, so they may be two runs. Each"
            " run must be a match of its own"
        )
    return monitors


def _why_none(curve: str | None, names: list[str], files: list[Path]) -> str:
    names = list(dict.fromkeys(names))
    if not any(map(reader_of, files)):
        return "it has no TensorBoard events, Monitor files, evaluations.npz or progress.csv"
    if not names or curve in names or (not curve and MONITOR_RETURN in names):
        return "its logs hold no point of a curve, with its step"
    if curve:
        return f"its logs hold no {curve!r}; {did_you_mean(curve, names)}"
    return f"its logs hold none of the usual returns, only {', '.join(names[:20])}"
