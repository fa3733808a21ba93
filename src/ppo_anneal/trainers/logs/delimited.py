"""The one reader of delimited text, as a trainer, a spreadsheet or a person may have saved it."""

import csv
import io
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from unicodedata import normalize

import numpy as np
import pandas as pd

from ppo_anneal.analysis.table_words import NO_SCORE, plain_name
from ppo_anneal.errors import InputError

DELIMITERS = ",;\t|"
TOP_LINES = 200  # among which the header is looked for
WITH_COMMA = re.compile(r"[-+]?\d*,\d+(e[-+]?\d+)?", re.IGNORECASE)
MAY_BE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
TOO_MANY_CELLS = "If they are decimal commas, save the file with semicolons between its cells"


@dataclass(frozen=True)
class DelimitedFile:
    """A file whose header has been found. Its rows are read only when they are asked for."""

    path: Path
    delimiter: str
    header: list[str]
    top: list[str]  # the lines up to the header, and the header's own

    @classmethod
    def find(cls, path: Path, is_header: Callable[[list[str]], bool]) -> "DelimitedFile | None":
        """Find the first line that some delimiter splits into a header, or return None."""
        lines = _text(path, TOP_LINES).split("\n")
        for number, line in enumerate(lines, 1):
            for delimiter in DELIMITERS:
                cells = _cells(line, delimiter)
                while cells and not cells[-1]:
                    cells.pop()
                if len(cells) > 1 and is_header(cells):
                    return cls(path, delimiter, cells, lines[:number])
        return None

    def column(self, names: Iterable[str]) -> str | None:
        """Return the header's spelling of the first of these names that it has."""
        spellings = {plain_name(name): name for name in self.header}
        for name in names:
            if plain_name(name) in spellings:
                return name if name in self.header else spellings[plain_name(name)]
        return None

    def rows(self, is_log: bool = False) -> pd.DataFrame:
        """Return the rows that are not blank, by line number, with NaN for an empty cell.

        Cells are text, except in a log's columns of numbers. A log loses a last line that a crash
        has cut off.
        """
        body = "".join(_text(self.path).split("\n", len(self.top))[len(self.top) :])
        width, last_line = len(self.header), body[body.rfind("\n") + 1 :]
        if is_log and len(_cells(last_line, self.delimiter)) < width:
            body = body.removesuffix(last_line)
        widest = max(width, body.partition("\n")[0].count(self.delimiter) + 1)
        try:
            table = pd.read_csv(
                io.BytesIO(("\n" * len(self.top) + body).encode()),  # it numbers the lines
                sep=self.delimiter,
                names=range(widest + 1),  # room for cells that the header lacks
                dtype=None if is_log else object,
                keep_default_na=False,
                na_values=[""],
                skip_blank_lines=False,
                skipinitialspace=True,
                low_memory=False,
            )
        except pd.errors.ParserError as error:
            cause = str(error).rpartition("error: ")[2].strip()
            raise InputError(f"{self.path} is no table ({cause}). {TOO_MANY_CELLS}") from None
        table.index = pd.RangeIndex(1, len(table) + 1, name="line")
        for place in table.select_dtypes(exclude="number"):
            table[place] = table[place].astype("str").str.strip().where(table[place].notna())
            table[place] = table[place].mask(table[place] == "")
        for line, row in table[table.iloc[:, width:].notna().any(axis=1)].iterrows():
            raise InputError(
                f"{self.path}, line {line}, has {row.last_valid_index() + 1} cells, and the header"
                f" {width}. {TOO_MANY_CELLS}"
            )
        table = table.iloc[len(self.top) :, :width].set_axis(self.header, axis=1).dropna(how="all")
        is_header = [table.iloc[:, place] == name for place, name in enumerate(self.header) if name]
        return table[~np.all(is_header, axis=0)]  # files that were joined repeat it

    def numbers(self, rows: pd.DataFrame, column: str) -> np.ndarray:
        """Return a log's column, with NaN where nothing was logged and infinity where NaN was."""
        if self.header.count(column) > 1:
            raise InputError(f"{self.path} has two columns named {column!r}: keep one")
        if pd.api.types.is_numeric_dtype(rows[column]):
            return np.asarray(rows[column], float)
        cells = with_decimal_points(rows[column].dropna(), f"{self.path}: the column {column}")
        cells = cells.mask(cells.str.lower().isin(NO_SCORE), "inf")
        numbers = pd.to_numeric(cells, errors="coerce")
        for line, cell in cells[numbers.isna()].items():
            raise InputError(
                f"{self.path}, line {line}, has {cell!r:.60} under {column}, which is no number"
            )
        return np.asarray(numbers.reindex(rows.index), float)


def with_decimal_points(cells: pd.Series, what: str) -> pd.Series:
    """Spell numbers as Python does. A comma that could mean two things is refused."""
    plain = [normalize("NFKC", cell).replace("−", "-") for cell in cells]
    with_comma = [cell for cell in plain if WITH_COMMA.fullmatch(cell)]
    if with_comma and (
        all(map(MAY_BE_THOUSANDS.fullmatch, with_comma)) or any("." in cell for cell in plain)
    ):
        raise InputError(
            f"{what} has {with_comma[0]}, whose comma may mark decimals or thousands. Save the"
            " numbers with a decimal point, and no mark for thousands"
        )
    plain = [cell.replace(",", ".") if WITH_COMMA.fullmatch(cell) else cell for cell in plain]
    return pd.Series(plain, cells.index, object)


def _text(path: Path, lines: int | None = None) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            return "".join(islice(file, lines)) if lines else file.read()
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text: save it as CSV UTF-8") from None


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        row = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:  # a cell is too long to be a name or a number
        return []
    return [cell.strip() for cell in row]
