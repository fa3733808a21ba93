"""A table of scores, with a row for each run or a column for each arm."""

import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from ppo_anneal.analysis.table_words import plain_name
from ppo_anneal.errors import InputError
from ppo_anneal.trainers.logs.delimited import DelimitedFile, with_decimal_points
from ppo_anneal.trainers.logs.table_files import find_steps

LARGEST_BYTES = 20_000_000
SUMMARIES = ("total", "sum", "mean", "average", "median", "std")
# The names of a column that numbers the runs, or comments on them.
NO_ARM = re.compile(
    r"(run|trial|rep|repeat|replicate|seed|note|remark|comment)?(s|id|no|number)?|index|#|unnamed:0"
)


def holds_curves(path: Path, step: str | None) -> bool:
    """A table has curves if it has steps and no column `arm`. But a schedule may be named step."""
    if DelimitedFile.find(path, _names_arm) or not (found := find_steps(path, step)):
        return False
    file, column = found
    if step or column != "step" or file.header[0] == column:
        return True
    gaps = np.diff(file.numbers(file.rows(is_log=True), column))
    return bool((gaps > 0).sum() > 0.75 * len(gaps))


def read_scores(path: Path, column: str) -> pd.DataFrame:
    """Return a row for each run, as text. The header may spell its names in any case."""
    table = _table(path, _names_arm, column)
    if table is None:
        raise InputError(
            f"{path} has no header with a column `arm`. It needs that, a column of scores, and if"
            " you have them `seed` and `task`. For a column for each arm, leave out --metric"
        )
    if list(table).count(column) == 1:
        table[column] = with_decimal_points(table[column], f"{path}: the column {column}")
    return table


def read_scores_by_column(path: Path) -> pd.DataFrame:
    """Turn a column for each arm into a row for each run, with the column `score`.

    An empty cell is no run, since the columns may differ in length. A counter is no arm.
    """
    table = _table(path, _are_names, "score")
    if table is None or "arm" in table:
        raise InputError(f"name the column of scores in {path} with --metric")
    if twice := [name for name in table.columns[table.columns.duplicated()] if name]:
        raise InputError(f"{path} has two columns named {twice[0]!r}: keep one")
    ids = [name for name in ("seed", "task") if name in table]
    arms = [name for name in table if name not in ids and not NO_ARM.fullmatch(plain_name(name))]
    first = table.columns[0]
    if first in ("", *arms) and _counts_up(table.iloc[:, 0], by_more_than=0 if first else 1):
        raise InputError(
            f"the first column of {path} counts up, so it may be no arm. If it holds steps, name it"
            " `step`, and if it numbers the runs, `run`. If it is an arm, put another one first"
        )
    runs = table[ids + arms].melt(ids, arms, "arm", "the score", ignore_index=False)
    runs = runs[runs["the score"] != ""].rename(columns={"the score": "score"})
    return runs.assign(score=with_decimal_points(runs["score"], str(path)).to_numpy())


def _names_arm(cells: list[str]) -> bool:
    return "arm" in map(str.casefold, cells)


def _are_names(cells: list[str]) -> bool:
    return all(cell[0].isalpha() or cell == "#" for cell in cells if cell)


def _counts_up(cells: pd.Series, by_more_than: int) -> bool:
    """Steps and counters are whole numbers that rise evenly from the start, or for many rows."""
    numbers = np.asarray(pd.to_numeric(cells, errors="coerce"), float)
    gaps = np.diff(numbers)
    if len(gaps) < 3 or not (gaps > by_more_than).all() or (numbers % 1).any():
        return False
    return len(gaps) >= 20 or bool((gaps == gaps[0]).all() and 0 <= numbers[0] <= gaps[0])


def _table(path: Path, is_header: Callable[[list[str]], bool], column: str) -> pd.DataFrame | None:
    """Return the cells as text, by line, or None if there is no header."""
    if path.stat().st_size > LARGEST_BYTES:
        raise InputError(f"{path} is past the limit of {LARGEST_BYTES // 10**6} MB")
    if not (file := DelimitedFile.find(path, is_header)):
        return None
    known = {name.casefold(): name for name in ("arm", "seed", "task", column)}
    names = [known.get(name.casefold(), name) for name in file.header]
    table = file.rows().astype(object).fillna("").set_axis(names, axis=1)
    for line, first in table.iloc[:, 0].drop_duplicates(keep=False).items():
        if first.casefold() in SUMMARIES:
            raise InputError(f"{path}, line {line}, is a {first}, and no run: delete it")
    if names.count("seed") == 1:
        table["seed"] = [re.sub(r"^0*(\d+)([.,]0*)?$", r"\1", seed) for seed in table["seed"]]
    return table
