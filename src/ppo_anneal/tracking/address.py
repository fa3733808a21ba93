"""Choose the MLflow store, and speak of it without giving away a credential."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from ppo_anneal.config.project import Tracking
from ppo_anneal.errors import InputError, without_credentials

DAMAGED = "the file is damaged: move {} aside"
DATABASES = ("sqlite", "postgresql", "mysql", "mssql")
# What a library's message may be reduced to, when it could quote a password.
CAUSES = {
    r"password authentication|access denied|login failed|\b40[13]\b|unauthenticated": (
        "the user name or password was refused"
    ),
    r"refused|max retries|could not translate|not known|unreachable": "it cannot be reached",
    r"timed? ?out": "it does not answer",
    r"could not parse|invalid literal|invalid.?url|failed to parse|unsupported uri": (
        "its URI cannot be read; percent-encode any @, /, #, ? or space in the password"
    ),
}


@dataclass(frozen=True)
class Address:
    uri: str
    experiment: str
    home: Path

    @classmethod
    def of(cls, settings: Tracking, home: Path) -> "Address":
        """Choose the store. A relative path starts at `home`, and not in a queued run's copy."""
        uri = settings.uri or os.environ.get("MLFLOW_TRACKING_URI") or "sqlite:///mlflow.db"
        uri = re.sub(r"^[\w+]+(?=://)", lambda scheme: scheme[0].lower(), uri.strip())
        given, home = cls(uri, settings.experiment, home), home.resolve()
        try:
            if given.database:
                uri = sqlite_uri(home / given.database, uri)
            elif given.is_folder:
                folder = unquote(re.sub(r"^file:(//(localhost)?)?", "", uri))
                uri = (home / folder).resolve().as_uri()
        except Exception:  # its message could quote a password
            raise InputError("the tracking URI cannot be read") from None
        return cls(uri, settings.experiment, home)

    @property
    def is_database(self) -> bool:
        return re.split(r"[+:]", self.uri)[0] in DATABASES and "://" in self.uri

    @property
    def is_folder(self) -> bool:
        return self.uri.startswith("file:") or not re.search(r":|@|^databricks", self.uri)

    @property
    def is_server(self) -> bool:
        """Say whether it is a service, such as http:// or azureml://, that keeps artifacts too."""
        return not self.is_database and not self.is_folder

    @property
    def is_local(self) -> bool:
        return self.is_folder or self.uri.startswith("sqlite")

    @property
    def database(self) -> Path | None:
        """The store's file, if the store is SQLite."""
        if not (self.is_database and self.is_local):
            return None
        from sqlalchemy import make_url  # slow to import, and a refusal should not wait for it

        return Path(make_url(self.uri).database or "")

    @property
    def artifacts(self) -> Path:
        """Where a database's runs keep their files."""
        return (self.database.parent if self.database else self.home) / "mlartifacts"

    @property
    def shown(self) -> str:
        return without_credentials(self.uri)

    def explain(self, error: BaseException) -> str:
        """Say why the store failed, in words that are safe to show."""
        if isinstance(error, InputError):
            return str(error)
        if self.database and re.search("malformed|not a database", str(error)):
            return DAMAGED.format(self.database)
        if isinstance(error, ModuleNotFoundError):
            return f"its driver is missing: install the package that provides {error.name}"
        if self.shown != self.uri:
            causes = (words for text, words in CAUSES.items() if re.search(text, str(error), re.I))
            return next(causes, type(error).__name__)
        return without_credentials(f"{type(error).__name__}: {error}".splitlines()[0])[:300]


def sqlite_uri(file: Path, like: str = "sqlite:///") -> str:
    from sqlalchemy import make_url

    return str(make_url(like).set(database=str(file)))
