"""Resume state: each learner's latest snapshot and telemetry, in one SQLite file per job.

DVC deletes a stage's outputs before it reruns, and `--temp` deletes the whole copy, so the state
lives in an ignored folder of the original workspace. A job's key covers its settings and code.
"""

import json
import shutil
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from filelock import Timeout

from ppo_anneal.pipeline.runs.locks import lock_for
from ppo_anneal.pipeline.runs.outputs import Row
from ppo_anneal.settings.errors import RunError

KEPT_JOBS = 4  # unfinished jobs beyond these lose their state, oldest first
SCHEMA = """
create table if not exists learners (key text primary key, updates int, done int, state blob);
create table if not exists rows (key text, row text);
create index if not exists rows_by_key on rows (key);
"""


class Ledger:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def position(self, key: str) -> tuple[int, bool]:
        """The learner's updates so far, and whether it has finished."""
        found = self._database.execute(
            "select updates, done from learners where key = ?", [key]
        ).fetchone()
        return (found[0], bool(found[1])) if found else (0, False)

    def state(self, key: str) -> bytes:
        return self._database.execute("select state from learners where key = ?", [key]).fetchone()[
            0
        ]

    def rows(self, key: str) -> Iterator[Row]:
        found = self._database.execute("select row from rows where key = ? order by rowid", [key])
        return (json.loads(row) for (row,) in found)

    def save(self, updates: int, learners: Iterable[tuple[str, bool, bytes, list[Row]]]) -> None:
        """One transaction: a kill leaves all of it or none."""
        with self._database as database:
            for key, done, state, rows in learners:
                database.execute(
                    "replace into learners values (?, ?, ?, ?)", [key, updates, done, state]
                )
                database.executemany(
                    "insert into rows values (?, ?)", [(key, json.dumps(row)) for row in rows]
                )

    def is_empty(self) -> bool:
        return self._database.execute("select 1 from learners limit 1").fetchone() is None


def has_state(state: Path, key: str) -> bool:
    return (state / "resume" / key).exists()


@contextmanager
def open_ledger(state: Path, key: str, say: Callable[[str], None]) -> Iterator[Ledger]:
    """The state is kept only if the block fails after a save. A twin job waits."""
    lock, folder = lock_for(state, "job", key), state / "resume" / key
    try:
        lock.acquire(blocking=False)
    except Timeout:
        say("waiting for another job that holds this one's lock")
        lock.acquire()
    keep = True
    try:
        folder.mkdir(parents=True, exist_ok=True)
        _prune(state, key, say)
        with closing(_connect(folder / "state.db", say)) as database:
            try:
                yield Ledger(database)
            finally:
                keep = not Ledger(database).is_empty()
        keep = False
    except sqlite3.Error as error:
        raise RunError(f"cannot keep resume state in {folder}: {error}") from None
    finally:
        if not keep:
            shutil.rmtree(folder)
        lock.release()


def _connect(path: Path, say: Callable[[str], None]) -> sqlite3.Connection:
    with closing(sqlite3.connect(path)) as database:
        try:
            sound = database.execute("pragma quick_check").fetchone() == ("ok",)
        except sqlite3.DatabaseError:
            sound = False
    if not sound:
        say("the resume state is damaged: starting over")
        path.unlink()
    database = sqlite3.connect(path)
    database.executescript(SCHEMA)
    return database


def _prune(state: Path, own: str, say: Callable[[str], None]) -> None:
    ages = {}
    for folder in (state / "resume").iterdir():
        with suppress(FileNotFoundError):  # another job has just finished
            ages[folder] = folder.stat().st_mtime
    others = sorted((folder for folder in ages if folder.name != own), key=ages.__getitem__)
    for folder in others[:-KEPT_JOBS]:
        with suppress(Timeout), lock_for(state, "job", folder.name).acquire(blocking=False):
            say(f"discarding the resume state of an old job: only {KEPT_JOBS} are kept")
            shutil.rmtree(folder, ignore_errors=True)
