"""Write curves and params straight into a local MLflow database.

MLflow's own `log_batch` makes an object of every row, and takes ten times as long.
"""

import math
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

Point = tuple[str, float, int]  # a metric's name, its value and its step

METRIC_COLUMNS = ("key", "value", "step", "timestamp", "run_uuid", "is_nan")
TABLES = {
    "metrics": METRIC_COLUMNS,
    "latest_metrics": METRIC_COLUMNS,
    "params": ("key", "value", "run_uuid"),
}


class BulkWriter:
    def __init__(self, database: Path) -> None:
        self._database = database

    @classmethod
    def of(cls, database: Path | None) -> "BulkWriter | None":
        """None for any other store, and under an MLflow whose tables have other columns."""
        if database is None:
            return None
        with closing(sqlite3.connect(database, timeout=60)) as connection:
            for table, columns in TABLES.items():
                found = connection.execute("select name from pragma_table_info(?)", [table])
                if {name for (name,) in found} != set(columns):
                    return None
        return cls(database)

    def can_write(self, points: Sequence[Point]) -> bool:
        """MLflow has its own way to store NaN and infinity."""
        return all(math.isfinite(value) for _, value, _ in points)

    def write(
        self, run_id: str, points: Sequence[Point], params: Sequence[tuple[str, str]], now: int
    ) -> None:
        """In one transaction. Each metric's points are in order, and follow those that it has."""
        rows = [(name, float(value), int(step), now, run_id, 0) for name, value, step in points]
        new_rows: dict[str, list[Any]] = {
            "metrics": rows,
            "latest_metrics": list({row[0]: row for row in rows}.values()),
            "params": [(*pair, run_id) for pair in params],
        }
        with closing(sqlite3.connect(self._database, timeout=60)) as connection, connection:
            for table, columns in TABLES.items():
                places = ", ".join("?" * len(columns))
                connection.executemany(
                    f"insert or replace into {table} ({', '.join(columns)}) values ({places})",
                    new_rows[table],
                )
