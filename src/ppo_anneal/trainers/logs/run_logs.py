"""Find one run's learning curve, its evaluations and its end among its files."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ppo_anneal.analysis.results import FINAL_SHARE, NO_LOGS
from ppo_anneal.errors import InputError, did_you_mean
from ppo_anneal.runner.digests import files_in
from ppo_anneal.trainers.logs.event_files import RSL_RL_RETURN, read_event_file
from ppo_anneal.trainers.logs.series import Series
from ppo_anneal.trainers.logs.sittings import EVALUATION, Found, Sitting, furthest_attempt
from ppo_anneal.trainers.logs.table_files import (
    DOWNLOADED,
    MONITOR_RETURN,
    read_evaluations,
    read_monitor_files,
    read_table,
)

# The usual names of the return, best first. A Monitor file has each episode, so it does not lag.
RETURNS = (
    MONITOR_RETURN,
    "charts/episodic_return",  # CleanRL
    "rollout/ep_rew_mean",  # Stable-Baselines3
    RSL_RL_RETURN,
    "rewards/step",  # rl_games
    "env_runners/episode_return_mean",  # RLlib
    "episode_reward_mean",
    "ray/tune/env_runners/episode_return_mean",
    "ray/tune/episode_reward_mean",
    "AverageEpRet",  # Spinning Up
    "Environment/Cumulative Reward",  # ML-Agents
    "train/episode_return",
    "episode_return",
    "episodic_return",
    "return",
    DOWNLOADED,
)
TABLES = ("progress", "table")  # the kinds of log whose column of steps may have any name


class NoCurve(InputError):
    """The run has logged no return, as when it crashed at its start."""


class Unreadable(NoCurve):
    """The run has logs that give no curve, which says nothing about how it went."""


@dataclass(frozen=True)
class RunLogs:
    """What is kept of one run's files."""

    curve: Series  # thinned, and with finite values only
    evaluations: Series | None
    diverged: bool  # its logged return ends as NaN or infinite
    notes: list[str]  # on how its files were read
    step_name: str
    end: float  # the last step that any of its files shows
    latest_end: float  # the last step that it may have reached, where only Monitor files tell
    aborted: list[tuple[Path, float]]  # each other attempt's file, and its last step


def kind_of(path: Path) -> str | None:
    """Return the kind of log that a file's name suggests, if any."""
    name = path.name.lower()
    if ".tfevents" in name:
        return "events"
    if name.endswith("monitor.csv"):
        return "monitor"
    if name.endswith("evaluations.npz"):
        return "evaluations"
    if name.endswith((".csv", ".tsv", "progress.txt")):
        return "progress" if path.stem.lower() == "progress" else "table"
    return None


def read_run(places: Iterable[Path], curve: str | None = None, step: str | None = None) -> RunLogs:
    """Read the files and folders of one run.

    `curve` is the return's tag or column, and `step` a table's column of steps, in place of the
    usual ones. No other curve is kept.
    """
    files = [file for place in places for file in (files_in(place) if place.is_dir() else [place])]
    returns = [curve] if curve else list(RETURNS)
    sources = _read_files(files, list(dict.fromkeys([*returns, EVALUATION])), step)
    if not any(map(kind_of, files)):
        raise NoCurve(
            f"{NO_LOGS}: no TensorBoard events, Monitor files, evaluations.npz or progress.csv"
        )
    if step and not any(kind_of(file) in TABLES for file in files):
        raise Unreadable("--step names a column, and it has no table such as progress.csv")
    return best_of(sources, curve)


def _read_files(files: Sequence[Path], wanted: Sequence[str], step: str | None) -> list[Found]:
    """Read each kind of file apart, since one run may have written them all."""
    readers: dict[str, Callable[[Any, Sequence[str], Found], None]] = {
        "evaluations": read_evaluations,
        "monitor": read_monitor_files,
        "progress": partial(read_table, step=step),
        "events": read_event_file,
        "table": partial(read_table, step=step),
    }
    sources: list[Found] = []
    for kind, read in readers.items():
        if step and kind not in TABLES:
            continue
        paths, found = [file for file in files if kind_of(file) == kind], Found()
        for each in _training_monitors(paths) if kind == "monitor" else paths:
            try:
                read(each, wanted, found)
            except InputError as error:
                found.notes.append(f"a file was not read: {error}")
        if kind == "table":  # a trainer's own files win over any other table of the same curve
            known = {name for source in sources for log in source.logs for name in log.columns}
            found.logs = [log for log in found.logs if not known.issuperset(log.columns)]
        sources.append(found)
    return sources


def _training_monitors(paths: list[Path]) -> list[list[Path]]:
    """Group Monitor files by folder, without those of an environment for evaluation."""
    shared = {part for path in paths for part in path.parts if all(part in p.parts for p in paths)}
    training = [path for path in paths if "eval" not in "/".join(set(path.parts) - shared)] or paths
    folders = sorted({path.parent for path in training})
    return [[path for path in training if path.parent == folder] for folder in folders]


def best_of(sources: Sequence[Found], curve: str | None) -> RunLogs:
    """Take the best curve that covers the whole run. A resumed run overwrites some of its files."""
    notes = [note for found in sources for note in found.notes]

    def attempts_at(names: Sequence[str]) -> list[tuple[Sitting, list[Sitting]]]:
        attempts = (furthest_attempt(found.logs, name) for name in names for found in sources)
        return [attempt for attempt in attempts if attempt]

    attempts = attempts_at([curve] if curve else RETURNS)
    if not attempts and not curve:
        attempts = attempts_at([EVALUATION])
    if not attempts:
        raise _why_none(sources, curve, notes)
    step_name = attempts[0][0].log.step_name
    candidates = [attempt for attempt, _ in attempts if attempt.log.step_name == step_name]
    widest = max(each.curve.end - each.curve.start for each in candidates)
    best = next(
        each
        for each in candidates
        if each.curve.end + each.log.unlogged_steps - each.curve.start >= (1 - FINAL_SHARE) * widest
    )
    if not best.curve.finite():
        raise NoCurve(f"its {best.curve.name} is never a finite number")
    if best.was_renumbered:
        notes.append("the steps start again while the return goes on, so it was read as resumed")

    evaluated = [each.evaluations for each in candidates if each.evaluations]
    for found in sources:  # evaluations may have a file of their own
        apart = [log for log in found.logs if set(log.columns) == {EVALUATION}]
        if attempt := furthest_attempt(apart, EVALUATION):
            evaluated.insert(0, attempt[0].curve)
    evaluations = max(evaluated, key=lambda series: series.end, default=None)
    end = max(series.end for series in (*evaluated, *(each.curve for each in candidates)))
    latest_end = max(end, min(each.curve.end + each.log.unlogged_steps for each in candidates))
    others = max((others for _, others in attempts), key=len)
    aborted = [(each.log.path, each.curve.end) for each in others]
    aborted += [(path, 0) for found in sources for path in found.empty]
    return RunLogs(
        best.curve.finite().thinned(),
        evaluations,
        best.curve.ends_undefined,
        notes,
        step_name,
        end,
        latest_end,
        aborted,
    )


def _why_none(sources: Sequence[Found], curve: str | None, notes: list[str]) -> NoCurve:
    names = list(dict.fromkeys(name for found in sources for name in found.names))
    if notes:
        return Unreadable("; ".join(notes))
    if not names or any(found.logs for found in sources if not curve) or curve in names:
        return NoCurve("its logs hold no point of a curve")
    if curve:
        return Unreadable(f"its logs hold no {curve!r}; {did_you_mean(curve, names)}")
    if MONITOR_RETURN in names:
        return NoCurve("no episode of it has ended")
    return Unreadable(f"its logs hold none of the usual returns, only {', '.join(names[:20])}")
