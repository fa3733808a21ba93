"""Which MLflow store to use, and how to open it without hanging or phoning home."""

import logging
import os
import sqlite3
import tempfile
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from ppo_anneal.pipeline.runs.locks import STATE
from ppo_anneal.settings.errors import without_credentials
from ppo_anneal.settings.project import Tracking

SQLITE = "sqlite:///"
ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",  # the server would download prices of language models
    "MLFLOW_ENABLE_AI_GATEWAY": "false",
    # By default, one call to a server that is down blocks for four minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "6",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",  # that URL holds the credentials
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_CONFIGURE_LOGGING": "false",
}


@dataclass(frozen=True)
class Store:
    uri: str
    experiment: str

    @classmethod
    def of(cls, settings: Tracking, home: Path) -> "Store":
        uri = settings.uri or os.environ.get("MLFLOW_TRACKING_URI") or f"{SQLITE}mlflow.db"
        if uri.startswith(SQLITE):  # a relative path must not follow a queued run into its copy
            uri = _with_file(uri, home.resolve() / _file(uri))
        return cls(uri, settings.experiment)

    @property
    def database(self) -> Path | None:
        return _file(self.uri) if self.uri.startswith(SQLITE) else None

    @property
    def is_server(self) -> bool:
        return self.uri.startswith(("http://", "https://", "databricks"))

    def redact(self, text: object) -> str:
        text = str(text)
        credentials = self.uri.partition("://")[2].rpartition("@")[0] if not self.database else ""
        for secret in filter(None, [credentials, credentials.rpartition(":")[2]]):
            text = text.replace(secret, "***")
        return without_credentials(text)

    def connect(self, home: Path) -> tuple[Any, str, str]:
        """A client, and the ids of the arms' and the seeds' experiments."""
        client_type = import_client()
        lock = Path(f"{self.database or home / STATE / 'mlflow'}.lock")
        lock.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(lock):  # two processes that create the database at once crash
            if self.database:
                _create_if_empty(self.database)
            client = client_type(self.uri)
            arms, seeds = (
                self._experiment(client, name, home)
                for name in (self.experiment, f"{self.experiment}-seeds")
            )
        return client, arms, seeds

    def _experiment(self, client: Any, name: str, home: Path) -> str:
        found = client.get_experiment_by_name(name)
        if found and found.lifecycle_stage == "active":
            return found.experiment_id
        if found:  # a deleted experiment keeps its name: move it aside, still deleted
            client.restore_experiment(found.experiment_id)
            client.rename_experiment(found.experiment_id, f"{name} (deleted {found.experiment_id})")
            client.delete_experiment(found.experiment_id)
        beside = self.database.parent if self.database else home.resolve()
        return client.create_experiment(
            name, None if self.is_server else (beside / "mlartifacts").as_uri()
        )


def _file(uri: str) -> Path:
    from sqlalchemy import make_url  # a quarter of a second, which a refusal should not wait for

    return Path(make_url(uri).database or "")


def _with_file(uri: str, file: Path) -> str:
    from sqlalchemy import make_url

    return str(make_url(uri).set(database=str(file)))


def _create_if_empty(database: Path) -> None:
    """Build the tables elsewhere, and copy them in with one transaction.

    MLflow builds them in many, and can never open a database in which that was interrupted.
    """
    with closing(sqlite3.connect(database, timeout=60)) as target:
        if target.execute("select count(*) from sqlite_master").fetchone()[0]:
            return
        with tempfile.TemporaryDirectory(prefix="ppo-anneal-") as folder:
            draft = Path(folder, "mlflow.db")
            import_client()(_with_file(SQLITE, draft))
            with closing(sqlite3.connect(draft)) as source:
                source.backup(target)


def import_client() -> Any:
    """Takes seconds, so it happens in the background and never in a worker."""
    for name, value in ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    for logger in ("mlflow", "alembic", "urllib3"):
        logging.getLogger(logger).setLevel(logging.CRITICAL)
    from mlflow import MlflowClient

    return MlflowClient
