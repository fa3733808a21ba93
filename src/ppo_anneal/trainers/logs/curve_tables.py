"""A table with a column of steps and a column for each run, as W&B and Tianshou export it."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from ppo_anneal.errors import InputError, did_you_mean
from ppo_anneal.trainers.logs.delimited import DelimitedFile
from ppo_anneal.trainers.logs.run_logs import RETURNS
from ppo_anneal.trainers.logs.sittings import EVALUATION, Found
from ppo_anneal.trainers.logs.table_files import find_steps, read_columns

# The seed that ends a run's name, as in decay_3, decay-seed3, or CleanRL's decay__3__1700000000.
SEED = re.compile(r"(__\d+__\d+|[-_ /:]+(seed|run|s)?[-_ =]?\d+|(seed|run)\d+)$", re.IGNORECASE)


def run_columns(path: Path, curve: str | None, step: str | None) -> tuple[str, dict[str, str]]:
    """Return the curve's name and each run's column. There are none in one run's own log."""
    if not (found := find_steps(path, step)):
        return "", {}
    file, step = found
    names = [name for name in file.header if name and name != step]
    if exported := [name for name in names if f"{name}__MIN" in names or " - " in name]:
        return _wandb_columns(file, exported, curve)
    for name in names:
        if f"{name}:shaded" in names:  # Tianshou puts the mean and the deviation first
            runs = [run for run in names if run.startswith(f"{name}:") and run != f"{name}:shaded"]
            return name, {run: run for run in runs}
    is_own_log = file.column([curve] if curve else [*RETURNS, EVALUATION])
    if is_own_log or len(names) < 2 or not all(map(SEED.search, names)):
        return "", {}
    return "the tables' columns", {name: name for name in names}


def _wandb_columns(
    file: DelimitedFile, names: list[str], curve: str | None
) -> tuple[str, dict[str, str]]:
    """W&B names a column `<run> - <metric>`, and repeats it with __MIN and __MAX."""
    metrics: dict[str, dict[str, str]] = {}
    for name in names:
        run, _, metric = (
            name.rpartition(" - ") if " - " in name else (name, "", "the table's columns")
        )
        if not metric.startswith("_") and not name.endswith(("__MIN", "__MAX")):
            metrics.setdefault(metric, {})[run] = name
    choices = [curve] if curve else [*RETURNS, EVALUATION, *(metrics if len(metrics) == 1 else ())]
    chosen = next((name for name in choices if name in metrics), None)
    if not chosen:
        raise InputError(
            f"{file.path}: name the return with --curve; {did_you_mean(curve or '', metrics)}"
        )
    for run, name in metrics[chosen].items():
        if ": " in run and f"{name}__MIN" in file.header:
            rows = file.rows(is_log=True)
            if np.any(file.numbers(rows, f"{name}__MIN") < file.numbers(rows, name)):
                raise InputError(
                    f"{file.path} holds the mean of the group {run!r}, and not its runs. Turn off"
                    " the chart's grouping, and export it again"
                )
    return chosen, metrics[chosen]


def read_run_columns(
    file: DelimitedFile, step: str, curve: str, columns: dict[str, str]
) -> dict[str, Found]:
    """Read each run's column as if it were a file of its own."""
    log = read_columns(file, step, columns)
    return {
        run: Found([replace(log, columns={curve: values})], [curve])
        for run, values in log.columns.items()
    }


def arms_in(path: Path, curve: str | None, step: str | None) -> dict[str, list[str]]:
    """Group a table's runs into arms by their names, as patterns for `read_arms`."""
    arms: dict[str, list[str]] = {}
    runs = run_columns(path, curve, step)[1]
    for run in runs:
        arms.setdefault(SEED.sub("", run) or run, []).append(f"{path}:{run}")
    if len(arms) < 2 or len(arms) == len(runs):
        raise InputError(
            f"{path} holds curves, and its header does not show two arms with several runs each."
            f" Give NAME=FILE for each arm, or choose an arm's columns: 'decay={path}:decay*'"
        )
    return arms
