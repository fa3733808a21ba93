"""Write and read output files. No output holds a time or a run id."""

import csv
import json
import os
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from ppo_anneal.analysis.table import Row
from ppo_anneal.errors import InputError, RunError

NAMES = ("study", "task", "arm")  # columns that stay text, even for an arm named 0.2


@contextmanager
def atomic(path: Path, mode: str = "w") -> Iterator[IO[Any]]:
    """Open a file that replaces `path` only once it is complete and on disk."""
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    text: dict[str, Any] = {} if "b" in mode else {"encoding": "utf-8", "newline": ""}
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open(mode, **text) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise RunError(f"cannot write {path}: {error.strerror}") from None
    finally:
        with suppress(OSError):
            partial.unlink()


def require_ours(path: Path, is_ours: Callable[[bytes], bool]) -> None:
    """A file that the user names may replace only an earlier one of ours, known by its content."""
    if path.exists() and not (path.is_file() and is_ours(path.read_bytes())):
        raise InputError(f"{path} exists, and this command did not write it: choose another --out")


def write_text(path: Path, text: str) -> None:
    with atomic(path) as file:
        file.write(text)


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2, allow_nan=False) + "\n")


def write_csv(path: Path, rows: Iterable[Row], columns: Sequence[str] | None = None) -> None:
    """Write the rows under these `columns`, or else under every name that any row has."""
    if columns is None:
        rows = list(rows)
        columns = list(dict.fromkeys(name for row in rows for name in row))
    with atomic(path) as file:
        writer = csv.DictWriter(file, columns, lineterminator="\n")
        writer.writerow(_inert({name: name for name in columns}))
        writer.writerows(map(_inert, rows))


def _inert(row: Row) -> Row:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    return {
        name: f"'{value}" if isinstance(value, str) and value[:1] in (*"=+-@\t\r",) else value
        for name, value in row.items()
    }


def read_output(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        raise InputError(f"{path} is missing: run `dvc repro`, or `dvc pull`") from None


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_output(path))
    except (json.JSONDecodeError, UnicodeDecodeError):
        raise InputError(f"{path} is damaged: run `dvc checkout` or `dvc repro`") from None


def read_csv(path: Path) -> Iterator[Row]:
    for row in csv.DictReader(read_output(path).decode().splitlines()):
        yield {
            name: (text or None) if name in NAMES else _parse(text) for name, text in row.items()
        }


def _parse(text: str) -> Any:
    if not text:
        return None
    if text.isdecimal():
        return int(text)
    try:
        return float(text)
    except ValueError:
        return {"True": True, "False": False}.get(text, text)
