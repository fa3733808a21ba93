"""mlflow.db survives a kill, an older MLflow and damage."""

import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from projects import runs, write_params

from ppo_anneal.config.project import Tracking
from ppo_anneal.tracking.address import Address
from ppo_anneal.tracking.connection import Connection

KILLED_WHILE_MIGRATING = """
import os, pathlib, signal, sqlalchemy
from ppo_anneal.config.project import Tracking
from ppo_anneal.tracking.address import Address
from ppo_anneal.tracking.connection import Connection

@sqlalchemy.event.listens_for(sqlalchemy.Engine, "after_cursor_execute")
def kill(connection, cursor, statement, *_):
    if "CREATE TABLE experiment_tags" in statement:  # in the middle of a migration
        os.kill(os.getpid(), signal.SIGKILL)

Connection(Address.of(Tracking(), pathlib.Path()))
"""


def make_an_old_database():
    """With the tables of the first MLflow that had any, and one experiment."""
    import sqlalchemy
    from mlflow.store.tracking.dbmodels.initial_models import Base

    Base.metadata.create_all(sqlalchemy.create_engine("sqlite:///mlflow.db"))
    with closing(sqlite3.connect("mlflow.db")) as database, database:
        database.execute("insert into experiments values (7, 'kept', 'file:///x', 'active')")


@pytest.mark.parametrize("old", [False, True], ids=["created", "upgraded"])
def test_a_kill_during_a_migration_leaves_it_usable(old, here, monkeypatch):
    if old:
        make_an_old_database()
    monkeypatch.setenv("TMPDIR", str(here))
    killed = subprocess.run([sys.executable, "-c", KILLED_WHILE_MIGRATING])
    assert killed.returncode == -signal.SIGKILL
    connection = Connection(Address.of(Tracking(), here))
    made = connection.client.create_run(connection.experiment())
    assert [run.info.run_id for run in runs(here)[1]] == [made.info.run_id]
    assert bool(connection.client.get_experiment_by_name("kept")) == old


def test_the_advice_on_a_damaged_one_works(cli, here):
    write_params(here)
    Path("mlflow.db").write_bytes(b"junk" * 1000)
    advice = f"move {here / 'mlflow.db'} aside"
    output = cli("train --out a")
    assert advice in output
    assert "`ppo-anneal sync a`" in output
    assert advice in cli("sync a", code=1)
    Path("mlflow.db").rename("damaged.db")
    cli("sync a")
    assert [run.info.status for run in runs(here)[1]] == ["FINISHED"]
