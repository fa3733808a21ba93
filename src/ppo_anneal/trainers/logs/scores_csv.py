"""A CSV file of scores, as a spreadsheet or a person may have saved it."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from unicodedata import normalize

import pandas as pd

from ppo_anneal.errors import InputError

LARGEST_BYTES = 20_000_000
DELIMITERS = ",;\t|"
SUMMARIES = ("total", "sum", "mean", "average", "median", "std")
WITH_COMMA = re.compile(r"[-+]?\d*,\d+(e[-+]?\d+)?", re.IGNORECASE)
MAY_BE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


def read_scores(path: Path, column: str) -> pd.DataFrame:
    """A row for each run, as text. The header may spell `column` and our names in any case."""
    table = _table(path, lambda cells: "arm" in map(str.casefold, cells), column)
    if table is None:
        raise InputError(
            f"{path} has no header with a column `arm`. It needs that, a column of scores, and if"
            " you have them `seed` and `task`. For a column for each arm, leave out --metric"
        )
    if list(table).count(column) == 1:
        table[column] = _with_decimal_points(table[column].tolist(), f"{path}: the column {column}")
    return table


def read_scores_by_column(path: Path) -> pd.DataFrame:
    """From a column for each arm to a row for each run, with the column `score`.

    An empty cell is no run, since the columns may differ in length. One without a name is an index.
    """
    table = _table(path, lambda cells: all(cell[0].isalpha() for cell in cells if cell), "score")
    if table is None or "arm" in table:
        raise InputError(f"name the column of scores in {path} with --metric")
    if twice := [name for name in table.columns[table.columns.duplicated()] if name]:
        raise InputError(f"{path} has two columns named {twice[0]!r}: keep one")
    ids = [name for name in ("seed", "task") if name in table]
    arms = [name for name in table if name and name not in ids]
    runs = table[ids + arms].melt(ids, arms, "arm", "the score", ignore_index=False)
    runs = runs[runs["the score"] != ""].rename(columns={"the score": "score"})
    return runs.assign(score=_with_decimal_points(runs["score"].tolist(), str(path)))


def _table(path: Path, is_header: Callable[[list[str]], bool], column: str) -> pd.DataFrame | None:
    """Its cells as text, by line. None if it has no header."""
    if not (found := _rows(path, is_header)):
        return None
    (_, header), *body = found
    known = {name.casefold(): name for name in ("arm", "seed", "task", column)}
    names = [known.get(name.casefold(), name) for name in header]
    rows = {}
    for line, cells in body:
        if len(cells) > len(names):
            raise InputError(
                f"{path}, line {line}, has {len(cells)} cells, and the header {len(names)}. If they"
                " are decimal commas, save the file with semicolons between its cells"
            )
        if cells != header:  # files that were joined repeat it
            rows[line] = cells + [""] * (len(names) - len(cells))
    first_cells = Counter(cells[0].casefold() for cells in rows.values())
    for line, (first, *_) in rows.items():
        if first.casefold() in SUMMARIES and first_cells[first.casefold()] == 1:
            raise InputError(f"{path}, line {line}, is a {first}, and no run: delete it")
    table = pd.DataFrame(list(rows.values()), pd.Index(rows, name="line"), names, dtype=object)
    if names.count("seed") == 1:
        table["seed"] = [re.sub(r"^0*(\d+)([.,]0*)?$", r"\1", seed) for seed in table["seed"]]
    return table


def _rows(path: Path, is_header: Callable[[list[str]], bool]) -> list[tuple[int, list[str]]]:
    """From the header on, without blank ones. The delimiter is the first that gives a header."""
    if path.stat().st_size > LARGEST_BYTES:
        raise InputError(f"{path} is past the limit of {LARGEST_BYTES // 10**6} MB")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text: save it as CSV UTF-8") from None
    rows: list[tuple[int, list[str]]] = []
    for delimiter in DELIMITERS:
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            for row in reader:
                cells = [cell.strip() for cell in row]
                while cells and not cells[-1]:
                    cells.pop()
                if (rows and cells) or (len(cells) > 1 and is_header(cells)):
                    rows.append((reader.line_num, cells))
        except csv.Error as error:
            raise InputError(f"{path}, line {reader.line_num}, is no CSV: {error}") from None
        if rows:
            break
    return rows


def _with_decimal_points(cells: Sequence[str], what: str) -> list[str]:
    cells = [normalize("NFKC", cell).replace("−", "-") for cell in cells]
    with_comma = [cell for cell in cells if WITH_COMMA.fullmatch(cell)]
    if with_comma and (
        all(map(MAY_BE_THOUSANDS.fullmatch, with_comma)) or any("." in cell for cell in cells)
    ):
        raise InputError(
            f"{what} has {with_comma[0]}, whose comma may mark decimals or thousands. Save the"
            " numbers with a decimal point, and no mark for thousands"
        )
    return [cell.replace(",", ".") if WITH_COMMA.fullmatch(cell) else cell for cell in cells]
