"""Open an MLflow store without hanging, phoning home, or leaving its database half made."""

import logging
import os
import sqlite3
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock

from ppo_anneal.errors import InputError, RunError
from ppo_anneal.runner.workspace import STATE, temporary_folder
from ppo_anneal.tracking import bulk, labels
from ppo_anneal.tracking.address import DAMAGED, Address, sqlite_uri

NO_TELEMETRY = "MLFLOW_DISABLE_TELEMETRY"
# The values that we give to MLflow's environment variables, unless the user has set them.
DEFAULTS = {
    NO_TELEMETRY: True,
    "MLFLOW_ALLOW_FILE_STORE": True,  # only a URI that the user gave leads to one
    # Enough for a failed request. By default, a server that is down blocks for four minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": 2,
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": 1,
    "MLFLOW_HTTP_REQUEST_BACKOFF_JITTER": 0,
    "MLFLOW_HTTP_REQUEST_TIMEOUT": 6,
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": True,  # that URL holds the credentials
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": False,
}


@contextmanager
def quiet_mlflow() -> Iterator[None]:
    """Import MLflow, which takes seconds, and silence it. The caller gets it back as it was.

    The defaults stay out of `os.environ`, where a trainer that uses MLflow would inherit them.
    """
    with ExitStack() as undo:
        if NO_TELEMETRY not in os.environ:  # the import itself would start to report usage
            os.environ[NO_TELEMETRY] = "true"
            undo.callback(os.environ.pop, NO_TELEMETRY)
        from mlflow import environment_variables

        for name, value in DEFAULTS.items():
            if variable := getattr(environment_variables, name, None):
                undo.callback(setattr, variable, "default", variable.default)
                variable.default = value
        for logger in map(logging.getLogger, ("mlflow", "alembic", "urllib3")):
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        yield


@contextmanager
def connect(address: Address) -> Iterator["Connection"]:
    """Open the store for a command that cannot do without it, and explain any failure."""
    try:
        with quiet_mlflow():
            yield Connection(address)
    except Exception as error:
        raise RunError(f"cannot use MLflow at {address.shown}: {address.explain(error)}") from None


class Connection:
    """An open store. It calls `on_request` before each request, which shows that it is alive."""

    def __init__(self, address: Address, on_request: Callable[[], None] = lambda: None) -> None:
        from mlflow import MlflowClient

        self.address, self._on_request, self.points_added = address, on_request, 0
        self._experiments: dict[str, str] = {}
        self.origin = labels.origin(address.home)  # tags for the runs that it creates
        self._lock = FileLock(f"{address.database or address.home / STATE / 'mlflow'}.lock", 120)
        with self._lock:  # two processes that create the database at once crash
            if address.database:
                _bring_up_to_date(address.database)
            elif address.is_database:
                self._execute("select 1")  # MLflow would retry a wrong password for two minutes
            self._client = MlflowClient(address.uri)
        database = address.database
        self.bulk_database = database if database and bulk.knows(database) else None
        if address.is_database and address.artifacts.is_dir():
            self.keep_artifacts_here(folder.name for folder in address.artifacts.iterdir())

    @property
    def client(self) -> Any:
        self._on_request()
        return self._client

    def experiment(self, suffix: str = "") -> str:
        """Return the id of the arms' experiment, or of the one whose name ends in `suffix`."""
        name = self.address.experiment + suffix
        if name not in self._experiments:
            with self._lock:
                self._experiments[name] = self._find_or_create(name)
        return self._experiments[name]

    def _find_or_create(self, name: str) -> str:
        client, found = self.client, self.client.get_experiment_by_name(name)
        if found and found.lifecycle_stage == "active":
            return found.experiment_id
        if found:  # a deleted experiment keeps its name: move it aside, still deleted
            client.restore_experiment(found.experiment_id)
            client.rename_experiment(found.experiment_id, f"{name} (deleted {found.experiment_id})")
            client.delete_experiment(found.experiment_id)
        location = self.address.artifacts.as_uri() if self.address.is_database else None
        return client.create_experiment(name, location)

    def keep_artifacts_here(self, run_ids: Iterable[str]) -> None:
        """Point these runs at this project's folder, unless their files are not in one like it.

        A run takes the absolute path of whoever made its experiment, which is wrong after a move
        and for a second user of a database. MLflow has no call that changes it.
        """
        here = self.address.artifacts.as_uri()
        rows = [{"id": run, "uri": f"{here}/{run}/artifacts"} for run in run_ids]
        if rows and self.address.is_database:
            self._execute(
                "update runs set artifact_uri = :uri where run_uuid = :id"
                " and artifact_uri like 'file:%/mlartifacts/%/artifacts' and artifact_uri <> :uri",
                rows,
            )

    def _execute(self, statement: str, rows: Any = None) -> None:
        import sqlalchemy

        uri = self.address.uri
        patience = {"timeout": 60} if self.address.database else {"connect_timeout": 6}
        if uri.startswith("mssql") or "pg8000" in uri:  # these drivers have no such argument
            patience = {}
        engine = sqlalchemy.create_engine(uri, poolclass=sqlalchemy.NullPool, connect_args=patience)
        with engine.begin() as connection:
            connection.execute(sqlalchemy.text(statement), rows)


def _bring_up_to_date(database: Path) -> None:
    """Create or migrate the tables in a copy, and take the result back in one transaction.

    MLflow uses many, and can never open a database in which that was interrupted.
    """
    stamp = zlib.crc32(version("mlflow").encode()) >> 1  # of the MLflow that last found it in order
    try:
        with closing(sqlite3.connect(database, timeout=60)) as target:
            before = _schema(target)
            if target.execute("pragma user_version").fetchone()[0] == stamp:
                return
            with temporary_folder() as folder:
                draft = Path(folder, "mlflow.db")
                with closing(sqlite3.connect(draft)) as copy:
                    target.backup(copy)
                    _migrate(sqlite_uri(draft), is_new=not before)
                    if _schema(copy) != before:
                        copy.backup(target)
            target.execute(f"pragma user_version = {stamp}")
    except Exception as error:
        if "locate revision" in str(error):
            raise InputError("a newer MLflow wrote it: upgrade mlflow") from error
        if isinstance(error, OSError) or any(
            word in str(error) for word in ("locked", "unable to open", "readonly", "disk is full")
        ):
            raise
        raise InputError(DAMAGED.format(database)) from error


def _schema(connection: sqlite3.Connection) -> list[Any]:
    tables = connection.execute("select sql from sqlite_master order by name").fetchall()
    versioned = any("alembic_version" in str(table) for table in tables)
    return tables + (
        connection.execute("select * from alembic_version").fetchall() if versioned else []
    )


def _migrate(uri: str, is_new: bool) -> None:
    from mlflow import MlflowClient
    from mlflow.db import upgrade

    if not is_new:
        upgrade.callback(uri)  # `mlflow db upgrade`
    MlflowClient(uri)
