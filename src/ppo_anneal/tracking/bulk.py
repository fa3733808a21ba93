"""Write metrics, params and tags straight into a local MLflow database.

MLflow's own `log_batch` makes an object of every row, and takes ten times as long.
"""

import math
import sqlite3
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

Point = tuple[str, float, int]  # a metric's name, its value and its step

METRIC_COLUMNS = ("key", "value", "step", "timestamp", "run_uuid", "is_nan")
TABLES = {
    "metrics": METRIC_COLUMNS,
    "latest_metrics": METRIC_COLUMNS,
    "params": ("key", "value", "run_uuid"),
    "tags": ("key", "value", "run_uuid"),
}


class Additions(NamedTuple):
    """To one run. Each metric's points are in order, and follow those that it has."""

    run_id: str
    points: Sequence[Point]
    params: Sequence[tuple[str, str]]
    tags: Sequence[tuple[str, str]]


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

    def can_write(self, additions: Additions) -> bool:
        """MLflow has its own way to store NaN and infinity, and acts on some tags of its own."""
        is_finite = all(math.isfinite(value) for _, value, _ in additions.points)
        return is_finite and not any(key.startswith("mlflow.") for key, _ in additions.tags)

    def write(self, runs: Sequence[Additions]) -> None:
        """In one transaction."""
        now = int(time.time() * 1000)
        new_rows: dict[str, list[Any]] = {table: [] for table in TABLES}
        for run_id, points, params, tags in runs:
            rows = [(name, float(value), int(step), now, run_id, 0) for name, value, step in points]
            new_rows["metrics"] += rows
            new_rows["latest_metrics"] += {row[0]: row for row in rows}.values()
            new_rows["params"] += [(*pair, run_id) for pair in params]
            new_rows["tags"] += [(*pair, run_id) for pair in tags]
        with closing(sqlite3.connect(self._database, timeout=60)) as connection, connection:
            connection.execute("pragma cache_size = -32000")  # in kB, for the pages of its indexes
            for table, columns in TABLES.items():
                places = ", ".join("?" * len(columns))
                connection.executemany(
                    f"insert or replace into {table} ({', '.join(columns)}) values ({places})",
                    new_rows[table],
                )
