"""A CSV file of scores, as a spreadsheet or a person may have saved it."""

import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from ppo_anneal.errors import InputError

LARGEST_BYTES = 20_000_000
DELIMITERS = ",;\t|"
WITH_COMMA = re.compile(r"[-+]?\d*,\d+(e[-+]?\d+)?", re.IGNORECASE)
MAY_BE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


def read_scores(path: Path, column: str) -> pd.DataFrame:
    """Its cells as text, by line. The header may spell `column` and our names in any case."""
    (_, header), *body = _rows(path)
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
    table = pd.DataFrame(list(rows.values()), pd.Index(rows, name="line"), names, dtype=object)
    if names.count(column) == 1:
        table[column] = _with_decimal_points(table[column].tolist(), f"{path}: the column {column}")
    if names.count("seed") == 1:
        table["seed"] = [re.sub(r"^0*(\d+)([.,]0*)?$", r"\1", seed) for seed in table["seed"]]
    return table


def _rows(path: Path) -> list[tuple[int, list[str]]]:
    """From the header on, which is the first row with a cell `arm`. Blank ones are left out."""
    if path.stat().st_size > LARGEST_BYTES:
        raise InputError(f"{path} is past the limit of {LARGEST_BYTES // 10**6} MB")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text: save it as CSV UTF-8") from None
    for delimiter in DELIMITERS:
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        rows: list[tuple[int, list[str]]] = []
        try:
            for row in reader:
                cells = [cell.strip() for cell in row]
                while cells and not cells[-1]:
                    cells.pop()
                is_header = len(cells) > 1 and "arm" in map(str.casefold, cells)
                if cells and (rows or is_header):
                    rows.append((reader.line_num, cells))
        except csv.Error as error:
            raise InputError(f"{path}, line {reader.line_num}, is no CSV: {error}") from None
        if rows:
            return rows
    raise InputError(
        f"{path} has no header with a column `arm`. It needs that, a column of scores, and if you"
        " have them `seed` and `task`, with a row for each run"
    )


def _with_decimal_points(cells: Sequence[str], what: str) -> list[str]:
    cells = [cell.replace("−", "-") for cell in cells]
    with_comma = [cell for cell in cells if WITH_COMMA.fullmatch(cell)]
    if with_comma and (
        all(map(MAY_BE_THOUSANDS.fullmatch, with_comma)) or any("." in cell for cell in cells)
    ):
        raise InputError(
            f"{what} has {with_comma[0]}, whose comma may mark decimals or thousands. Save the"
            " numbers with a decimal point, and no mark for thousands"
        )
    return [cell.replace(",", ".") if WITH_COMMA.fullmatch(cell) else cell for cell in cells]
