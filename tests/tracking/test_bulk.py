"""What is written straight into a local database is what MLflow's own client would have stored."""

import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest

from ppo_anneal.tracking.bulk import TABLES, BulkWriter
from ppo_anneal.tracking.connection import import_client
from ppo_anneal.tracking.runs import TrackedRun


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bulk")
    client = import_client()(f"sqlite:///{folder}/mlflow.db")
    experiment = client.create_experiment("bulk", folder.as_uri())
    return client, experiment, folder / "mlflow.db"


@pytest.mark.parametrize("last", [3.5, float("inf")])
def test_the_tables_hold_the_same_either_way(store, last, monkeypatch):
    client, experiment, database = store
    monkeypatch.setattr("time.time", lambda: 1_700_000_000.0)

    def stored(bulk):
        connection = SimpleNamespace(client=client, bulk=bulk)
        params = {"env.id": "it's; -- é"}
        run = TrackedRun(
            connection, client.create_run(experiment, run_name="a"), params, str, lambda: None
        )
        for step, value in enumerate([1, True, -2.25, last]):
            run.add({"train/a": value, "train/b": None if step else 7}, 2048 * step)
            if step % 2:
                run.set_tags({"phase": f"it's {step}"})
                run.set_values({"score": 1.5})
                run.write()
        with closing(sqlite3.connect(database)) as sql:
            return [
                sorted(
                    tuple(cell for cell in row if cell != run.id)
                    for row in sql.execute(f"select * from {table} where run_uuid = ?", [run.id])
                )
                for table in TABLES
            ]

    assert BulkWriter.of(database)
    ours, mlflows = stored(BulkWriter.of(database)), stored(None)
    assert ours == mlflows
    assert list(map(len, ours)) == [6, 3, 1, 2]


def test_tables_with_other_columns_are_left_to_mlflow(tmp_path):
    with closing(sqlite3.connect(tmp_path / "newer.db")) as sql:
        for table, columns in TABLES.items():
            sql.execute(f"create table {table} ({', '.join(columns)}, workspace)")
    assert BulkWriter.of(tmp_path / "newer.db") is None
