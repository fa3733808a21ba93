"""Which MLflow store to use, and how to speak of it without giving away a credential."""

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


class TrackingError(Exception):
    """Its text is safe to show, and holds the advice."""


@dataclass(frozen=True)
class Address:
    uri: str
    experiment: str
    home: Path

    @classmethod
    def of(cls, settings: Tracking, home: Path) -> "Address":
        """A relative path starts at `home`, so it does not follow a queued run into its copy."""
        uri = (
            settings.uri or os.environ.get("MLFLOW_TRACKING_URI") or "sqlite:///mlflow.db"
        ).strip()
        uri = re.sub(r"^[\w+]+(?=://)", lambda scheme: scheme[0].lower(), uri)
        given, home = cls(uri, settings.experiment, home), home.resolve()
        if given.database:
            uri = sqlite_uri(home / given.database, uri)
        elif given.is_folder:
            uri = (home / unquote(re.sub(r"^file:(//(localhost)?)?", "", uri))).resolve().as_uri()
        return cls(uri, settings.experiment, home)

    @classmethod
    def checked(cls, settings: Tracking, home: Path) -> "Address":
        """As `of`, with a message that cannot quote a password."""
        try:
            return cls.of(settings, home)
        except Exception:
            raise InputError("the tracking URI cannot be read") from None

    @property
    def is_database(self) -> bool:
        return re.split(r"[+:]", self.uri)[0] in DATABASES and "://" in self.uri

    @property
    def is_folder(self) -> bool:
        return self.uri.startswith("file:") or not re.search(r":|@|^databricks", self.uri)

    @property
    def is_server(self) -> bool:
        """Any other scheme is a service's, such as azureml://, which also keeps the artifacts."""
        return not self.is_database and not self.is_folder

    @property
    def database(self) -> Path | None:
        """The file, if it is SQLite."""
        if not (self.is_database and self.uri.startswith("sqlite")):
            return None
        from sqlalchemy import (
            make_url,
        )  # a quarter of a second, which a refusal should not wait for

        return Path(make_url(self.uri).database or "")

    @property
    def artifacts(self) -> Path:
        """Where a database's runs keep their files."""
        return (self.database.parent if self.database else self.home) / "mlartifacts"

    @property
    def shown(self) -> str:
        return without_credentials(self.uri)

    def explain(self, error: BaseException) -> str:
        if isinstance(error, TrackingError):
            return str(error)
        if self.database and re.search("malformed|not a database", str(error)):
            return DAMAGED.format(self.database)
        if isinstance(error, ModuleNotFoundError):
            return f"its driver is missing: install the package that provides {error.name}"
        cause = next(
            (words for text, words in CAUSES.items() if re.search(text, str(error), re.I)), None
        )
        if self.shown != self.uri:
            return cause or type(error).__name__
        return without_credentials(f"{type(error).__name__}: {error}".splitlines()[0])[:300]


def sqlite_uri(file: Path, like: str = "sqlite:///") -> str:
    from sqlalchemy import make_url

    return str(make_url(like).set(database=str(file)))
