"""Write metrics, params and tags straight into a local MLflow database.

MLflow's own `log_batch` makes an object of every row, and takes ten times as long.
"""

import sqlite3
import time
from contextlib import closing
from pathlib import Path
from typing import Any

Point = tuple[str, float, int]  # a metric's name, its value and its step
Pairs = list[tuple[str, str]]  # params or tags

METRIC_COLUMNS = ("key", "value", "step", "timestamp", "run_uuid", "is_nan")
TABLES = {
    "metrics": METRIC_COLUMNS,
    "latest_metrics": METRIC_COLUMNS,
    "params": ("key", "value", "run_uuid"),
    "tags": ("key", "value", "run_uuid"),
}


def knows(database: Path) -> bool:
    """Say whether the database has exactly the columns of `TABLES`. Another MLflow's may not."""
    with closing(sqlite3.connect(database, timeout=60)) as connection:
        for table, columns in TABLES.items():
            found = connection.execute("select name from pragma_table_info(?)", [table])
            if {name for (name,) in found} != set(columns):
                return False
    return True


def write(database: Path, run_id: str, points: list[Point], params: Pairs, tags: Pairs) -> None:
    """Add these in one transaction. Each metric's points are finite, and in the order of steps."""
    now = int(time.time() * 1000)
    metrics = [(name, float(value), int(step), now, run_id, 0) for name, value, step in points]
    rows: dict[str, Any] = {
        "metrics": metrics,
        "latest_metrics": {row[0]: row for row in metrics}.values(),
        "params": [(*pair, run_id) for pair in params],
        "tags": [(*pair, run_id) for pair in tags],
    }
    with closing(sqlite3.connect(database, timeout=60)) as connection, connection:
        for table, columns in TABLES.items():
            places = ", ".join("?" * len(columns))
            connection.executemany(
                f"insert or replace into {table} ({', '.join(columns)}) values ({places})",
                rows[table],
            )
