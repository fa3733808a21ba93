"""The store: one checksummed file for each phase of each learner. Jobs share it safely.

DVC deletes a stage's outputs before it reruns, and `--temp` deletes its whole copy, so the store
lives in an ignored folder of the original workspace.
"""

import hashlib
import json
import os
import re
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from ppo_anneal.errors import RunError

CHECKSUM_BYTES = 32
ENTRY_NAME = re.compile(r"[0-9a-f]{22}(\.retired|\.[0-9a-f]{8}\.partial)?")
LEASE_NAME = re.compile(r"\d+-[0-9a-f]{8}")
CLOCK_SLACK_SECONDS = 2  # some file systems keep times no finer than this


@dataclass
class Entry:
    """A learner's telemetry so far, and its result or a snapshot to resume from."""

    lines: bytes = b""  # a row of JSON on each
    blobs: dict[str, bytes] = field(default_factory=dict)
    finished: bool = False
    deterministic: bool = True  # False if training it again could give other bytes
    notes: list[str] = field(default_factory=list)

    def rows(self) -> Iterator[dict[str, Any]]:
        return map(json.loads, self.lines.splitlines())

    def add_rows(self, rows: list[dict[str, Any]]) -> None:
        self.lines += "".join(json.dumps(row) + "\n" for row in rows).encode()


class Usage(NamedTuple):
    entries: int
    bytes: int


class Store:
    def __init__(self, folder: Path, say: Callable[[str], None]) -> None:
        self.folder, self._say = folder, say
        self.has_grown = False
        self._locks: dict[str, FileLock] = {}
        self._claims: Counter[str] = Counter()

    def get(self, key: str, retired_too: bool = False) -> Entry | None:
        """None if there is none, or if it is damaged. Reading an entry counts as using it."""
        for path in [self._path(key), self._path(key).with_suffix(".retired")][: 1 + retired_too]:
            try:
                data = memoryview(path.read_bytes())
            except FileNotFoundError:
                continue
            with suppress(OSError):
                os.utime(path)
            if data[:CHECKSUM_BYTES] == _checksum(key, data[CHECKSUM_BYTES:]):
                return _decode(data[CHECKSUM_BYTES:])
            self._say(f"warning: {path} is damaged, so that learner starts again")
            path.unlink(missing_ok=True)
        return None

    def put(self, key: str, entry: Entry) -> None:
        """It needs no fsync: what a power cut leaves fails its checksum."""
        path, parts, self.has_grown = self._path(key), _encode(entry), True
        partial = path.with_suffix(f".{uuid.uuid4().hex[:8]}.partial")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("wb") as file:
                file.writelines([_checksum(key, *parts), *parts])
            partial.replace(path)
        except OSError as error:
            raise RunError(
                f"cannot write to the store in {self.folder}: {error.strerror}. `ppo-anneal gc`"
                " frees space, and PPO_ANNEAL_STORE moves it"
            ) from None
        finally:
            partial.unlink(missing_ok=True)

    def retire(self, key: str) -> None:
        """No later job finds it. One that already counts on it can still read it."""
        with suppress(FileNotFoundError):
            self._path(key).replace(self._path(key).with_suffix(".retired"))

    def claim(self, key: str) -> bool:
        """Take the right to train it, unless another job holds that. A dead job holds nothing.

        A lock file cannot be deleted safely, so keys share a bounded number of them.
        """
        name = key[:3]
        if not self._claims[name]:
            self._locks[name] = FileLock(self.folder / "locks" / name, blocking=False)
            try:
                self._locks[name].acquire()
            except Timeout:
                return False
        self._claims[name] += 1
        return True

    def release(self, key: str) -> None:
        self._claims[key[:3]] -= 1
        if not self._claims[key[:3]]:
            self._locks.pop(key[:3]).release()

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """While a job runs, `shrink` spares all that has been used since it began."""
        (self.folder / "jobs").mkdir(parents=True, exist_ok=True)
        lease = self.folder / "jobs" / f"{time.time():.0f}-{uuid.uuid4().hex[:8]}"
        try:
            with FileLock(lease):
                yield
        finally:
            for lock in self._locks.values():
                lock.release()
            lease.unlink(missing_ok=True)

    def shrink(self, limit_bytes: float) -> tuple[Usage, Usage]:
        """Remove leftovers, then the entries unused for longest. It returns (removed, kept)."""
        files = []
        for path in self.folder.glob("[0-9a-f][0-9a-f]/*"):
            if not ENTRY_NAME.fullmatch(path.name):
                continue
            with suppress(FileNotFoundError):
                status = path.stat()
                files.append((not path.suffix, status.st_mtime, status.st_size, path))
        spared_from, size = self._oldest_job(), sum(each[2] for each in files)
        removed = []
        for is_entry, used, entry_bytes, path in sorted(files):
            if used < spared_from and (size > limit_bytes or not is_entry) and _is_ours(path):
                path.unlink(missing_ok=True)
                size -= entry_bytes
                removed.append(entry_bytes)
        return Usage(len(removed), sum(removed)), Usage(len(files) - len(removed), size)

    def _oldest_job(self) -> float:
        began = [float("inf")]
        for lease in self.folder.glob("jobs/*-*"):
            if not LEASE_NAME.fullmatch(lease.name):
                continue
            start = int(lease.name.partition("-")[0]) - CLOCK_SLACK_SECONDS
            try:
                with FileLock(lease, blocking=False):
                    lease.unlink(missing_ok=True)  # its job was killed
            except Timeout:
                began.append(start)
        return min(began)

    def _path(self, key: str) -> Path:
        return self.folder / key[:2] / key[2:]


def _is_ours(path: Path) -> bool:
    """An entry's checksum covers its name, which marks it as ours. A partial one has none yet."""
    if path.suffix == ".partial":
        return True
    try:
        data = memoryview(path.read_bytes())
    except OSError:
        return False
    return data[:CHECKSUM_BYTES] == _checksum(path.parent.name + path.stem, data[CHECKSUM_BYTES:])


def _checksum(key: str, *parts: bytes | memoryview) -> bytes:
    checksum = hashlib.sha256(key.encode())
    for part in parts:
        checksum.update(part)
    return checksum.digest()


def _encode(entry: Entry) -> list[bytes]:
    """The length of a header, the header in JSON, then the rows and each blob."""
    parts = {"": entry.lines, **entry.blobs}
    sizes = {name: len(part) for name, part in parts.items()}
    header = json.dumps([sizes, entry.finished, entry.deterministic, entry.notes]).encode()
    return [len(header).to_bytes(4), header, *parts.values()]


def _decode(data: memoryview) -> Entry:
    start = 4 + int.from_bytes(data[:4])
    sizes, *flags = json.loads(bytes(data[4:start]))
    parts = {name: bytes(data[start : (start := start + size)]) for name, size in sizes.items()}
    return Entry(parts.pop(""), parts, *flags)
