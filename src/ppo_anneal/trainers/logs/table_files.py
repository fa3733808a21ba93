"""Stable-Baselines3's Monitor files and evaluations.npz, and any CSV with a column of steps."""

import json
import os
import zipfile
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from ppo_anneal.errors import InputError
from ppo_anneal.trainers.logs.series import Found, Series

MONITOR_RETURN, EVALUATION = "r", "eval/mean_reward"
STEP_COLUMNS = (
    "time/total_timesteps",
    "misc/total_timesteps",
    "total_timesteps",
    "timesteps_total",
    "global_step",
    "timesteps",
    "step",
    "steps",
)


def read_monitor_files(paths: Sequence[Path], wanted: Collection[str]) -> Found:
    """Each is one copy of the environment, or one sitting of a resumed run. Their episodes are
    put in the order in which they ended, and a step is the sum of the lengths so far."""
    tables, notes = [], []
    for path in paths:
        try:
            with path.open(encoding="utf-8-sig") as file:
                began = float(json.loads(file.readline().removeprefix("#"))["t_start"])
            table = _numbers(path, skipped_lines=1)
            table["t"] += began
            tables.append(table.dropna(subset=["l", "t"]))
        except (ValueError, KeyError, TypeError):
            notes.append(f"{path.name} is empty or no Monitor file, so it was not read")
    if not tables:
        return Found({}, [], notes)
    episodes = pd.concat(tables).sort_values("t", kind="stable")
    steps = episodes["l"].cumsum().to_numpy()
    names = [name for name in episodes if name != "t"]
    series = {
        name: Series(name, steps, episodes[name].to_numpy())
        for name in names
        if name in wanted and len(steps)
    }
    return Found(series, names, notes)


def read_csv_files(paths: Sequence[Path], wanted: Collection[str]) -> Found:
    """Such as progress.csv. Of those that hold a name, one called that wins."""
    found, homes = Found({}, [], []), dict[str, Path]()
    for path in sorted(paths, key=lambda path: path.name != "progress.csv"):
        try:
            header = list(pd.read_csv(path, nrows=0, skipinitialspace=True).columns)
            step = next((name for name in STEP_COLUMNS if name in header), None)
            if step is None:
                continue
            found.names = [*found.names, *(name for name in header if name != step)]
            columns = [name for name in header if name in wanted and name != step]
            table = _numbers(path) if columns else pd.DataFrame()
        except ValueError:
            found.notes.append(f"{path.name} is empty or no CSV file, so it was not read")
            continue
        for name in columns:
            if name in homes and (
                homes[name].name != "progress.csv" or path.name == "progress.csv"
            ):
                raise InputError(
                    f"{homes[name]} and {path} both hold {name}, so they may be two runs. Each run"
                    " must be a match of its own"
                )
            points = table[[step, name]].dropna()
            if len(points) > 1 and not _ends_its_line(path) and points[step].diff().iloc[-1] < 0:
                points = points[:-1]  # it was killed while it wrote that step
            if name not in homes and len(points):
                homes[name] = path
                found.series[name] = Series.as_logged(name, *points.to_numpy().T)
    return found


def read_evaluations(paths: Sequence[Path], wanted: Collection[str]) -> Found:
    """`EvalCallback` writes it: the returns of some episodes, at each of its steps."""
    if len(paths) > 1:
        raise InputError(
            f"{paths[0]} and {paths[1]} are of two runs. Each run must be a match of its own"
        )
    try:
        with np.load(paths[0], allow_pickle=False) as arrays:
            steps = arrays["timesteps"].astype(float)
            returns = arrays["results"].astype(float).reshape(len(steps), -1).mean(axis=1)
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile):
        note = f"{paths[0].name} is damaged, or holds more than numbers, so it was not read"
        return Found({}, [], [note])
    return Found({EVALUATION: Series.as_logged(EVALUATION, steps, returns)}, [EVALUATION], [])


def _numbers(path: Path, skipped_lines: int = 0) -> pd.DataFrame:
    """NaN for whatever is no number. A last line that a crash has cut off is left out."""
    table = pd.read_csv(
        path, skiprows=skipped_lines, index_col=False, skipinitialspace=True, low_memory=False
    )
    if len(table) and not _ends_its_line(path) and pd.isna(table.iloc[-1, -1]):
        table = table[:-1]
    return table.apply(pd.to_numeric, errors="coerce").astype(float)


def _ends_its_line(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(-1, os.SEEK_END)
        return file.read() == b"\n"
