"""What is written straight into a local database is what MLflow's own client would have stored."""

import sqlite3
from contextlib import closing

import pytest

from ppo_anneal.config.project import Tracking
from ppo_anneal.tracking.address import Address
from ppo_anneal.tracking.bulk import TABLES, knows
from ppo_anneal.tracking.connection import Connection
from ppo_anneal.tracking.tracked_run import TrackedRun


@pytest.mark.parametrize("last", [3.5, float("inf")])
def test_the_tables_hold_the_same_either_way(last, here, database, monkeypatch):
    connection = Connection(Address.of(Tracking(), here))
    assert connection.bulk_database == here / "mlflow.db"
    monkeypatch.setattr("time.time", lambda: 1_700_000_000.0)

    def stored():
        made = connection.client.create_run(connection.experiment(), run_name="a")
        run = TrackedRun(connection, made, {"env.id": "it's; -- é"})
        for step, value in enumerate([1, True, -2.25, last]):
            run.add({"train/a": value, "train/b": None if step else 7}, 2048 * step)
            if step % 2:
                run.add({"score/a": 1.5})
                run.write({"phase": f"it's {step}", "mlflow.note.content": "A note."})
        with closing(sqlite3.connect("mlflow.db")) as sql:
            return [
                sorted(
                    tuple(cell for cell in row if cell != run.id)
                    for row in sql.execute(f"select * from {table} where run_uuid = ?", [run.id])
                )
                for table in TABLES
            ]

    ours = stored()
    connection.bulk_database = None
    assert ours == stored()
    assert list(map(len, ours)) == [6, 3, 1, 3]


def test_tables_with_other_columns_are_left_to_mlflow(tmp_path):
    with closing(sqlite3.connect(tmp_path / "newer.db")) as sql:
        for table, columns in TABLES.items():
            sql.execute(f"create table {table} ({', '.join(columns)}, workspace)")
    assert not knows(tmp_path / "newer.db")
