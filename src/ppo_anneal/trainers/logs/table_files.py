"""Stable-Baselines3's Monitor files and evaluations.npz, and any table with a column of steps."""

import re
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from ppo_anneal.analysis.table_words import STEP_COLUMNS, plain_name
from ppo_anneal.errors import InputError
from ppo_anneal.trainers.logs.delimited import DelimitedFile
from ppo_anneal.trainers.logs.sittings import EVALUATION, Found, Log

MONITOR_RETURN = "r"
DOWNLOADED = "TensorBoard's Value"  # in a download from its page, which does not name the tag
EVALUATION_COLUMNS = (
    EVALUATION,
    "AverageTestEpRet",  # Spinning Up
    "evaluation/env_runners/episode_return_mean",  # RLlib
    "evaluation/episode_reward_mean",
)


def read_monitor_files(paths: Sequence[Path], wanted: Sequence[str], found: Found) -> None:
    """Add one folder's Monitor files to `found`. Each is a copy of the environment, or a sitting.

    Their episodes are put in the order in which they ended, and a step is the sum of the lengths
    so far. That lacks the episodes that were still running, one in each copy.
    """
    tables = [_episodes(path, wanted, found) for path in paths if path.stat().st_size]
    tables = [table for table in tables if len(table)]
    if not tables:
        return
    episodes = pd.concat(tables).sort_values(["sitting", "t"], kind="stable")
    last_start = episodes["t_start"].max()
    num_envs = sum(table["t"].max() >= last_start for table in tables)
    log = Log(
        paths[0],
        episodes["l"].cumsum().to_numpy(),
        {name: episodes[name].to_numpy() for name in wanted if name in episodes},
        clock=(episodes["t_start"].min(), episodes["t"].max()),
        unlogged_steps=num_envs * episodes["l"].max(),
    )
    found.logs.append(log)


def _episodes(path: Path, wanted: Sequence[str], found: Found) -> pd.DataFrame:
    file = DelimitedFile.find(path, lambda cells: {"r", "l", "t"} <= set(cells))
    garbled = (
        f"{path} is garbled, as when several Monitors write to one file. Give each copy of the"
        " environment its own, or use VecMonitor"
    )
    if not file:
        raise InputError(f"{garbled} (it lacks the header r,l,t)")
    found.names += [name for name in file.header if name != "t"]
    names = [name for name in file.header if name in ("r", "l", "t", *wanted)]
    try:
        rows = file.rows(is_log=True)
        table = pd.DataFrame({name: file.numbers(rows, name) for name in names})
    except InputError as error:
        raise InputError(f"{garbled} ({error})") from None
    times, times_before = table["t"], table["t"].shift()
    falls = times < times_before  # a resumed run appends to the file, with a clock that restarts
    is_whole = table[["r", "t"]].notna().all(axis=1) & (table["l"] % 1 == 0)
    if not is_whole.all() or (falls & (times > times_before / 2)).sum() > 1:
        raise InputError(garbled)
    stated = re.search(r"t_start\W+(\d+\.?\d*)", file.top[0])
    began = float(stated[1]) if stated else 0.0
    return table.assign(sitting=falls.cumsum(), t=times + began, t_start=began)


def find_steps(path: Path, step: str | None) -> tuple[DelimitedFile, str] | None:
    """Find a table's header and its column of steps, which is `step` or a usual one."""
    names = [step] if step else STEP_COLUMNS
    plain = set(map(plain_name, names))
    file = DelimitedFile.find(path, lambda cells: not plain.isdisjoint(map(plain_name, cells)))
    return (file, str(file.column(names))) if file else None


def read_columns(file: DelimitedFile, step: str, columns: dict[str, str]) -> Log:
    """Read some columns of a table of curves. `columns` maps our names to those of the header."""
    rows = file.rows(is_log=True)
    steps = file.numbers(rows, step)
    is_point = np.isfinite(steps)
    if (steps[is_point] % 1).any() and steps[is_point].max() < 1000:
        raise InputError(
            f"{file.path} has fractions under {step}. Save whole steps, with no mark for thousands"
        )
    if len(steps) > 1 and steps[-1] < steps[-2]:  # it was killed while it wrote that number
        is_point[-1] = False
    values = {name: file.numbers(rows, column)[is_point] for name, column in columns.items()}
    step_name = "steps"
    if re.search("iter|epoch|update", step.lower()):
        step_name = "iterations"
    elif re.search("episode", step.lower()):
        step_name = "episodes"
    return Log(file.path, steps[is_point], values, step_name)


def read_table(path: Path, wanted: Sequence[str], found: Found, step: str | None = None) -> None:
    """Add a table such as progress.csv to `found`, if it has a column of steps."""
    if not (header := find_steps(path, step)):
        if path.stem.lower() == "progress" and path.stat().st_size:
            lacking = f"column {step!r}" if step else "usual column of steps: name it with --step"
            raise InputError(f"{path} has no {lacking}")
        return
    file, step = header
    found.names += [name for name in file.header if name != step]
    spellings = {
        EVALUATION: EVALUATION_COLUMNS,
        DOWNLOADED: ["Value"] * ("Wall time" in file.header),
    }
    columns = {name: file.column(spellings.get(name, [name])) for name in wanted}
    if present := {name: column for name, column in columns.items() if column}:
        found.logs.append(read_columns(file, step, present))


def read_evaluations(path: Path, wanted: Sequence[str], found: Found) -> None:
    """Add the file of an `EvalCallback` to `found`: some episodes' returns at each of its steps."""
    try:
        with np.load(path, allow_pickle=False) as arrays:
            steps = arrays["timesteps"].astype(float)
            returns = arrays["results"].astype(float).reshape(len(steps), -1).mean(axis=1)
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile):
        raise InputError(f"{path} is damaged, or holds more than numbers") from None
    found.names.append(EVALUATION)
    found.logs.append(Log(path, steps, {EVALUATION: np.where(np.isnan(returns), np.inf, returns)}))
