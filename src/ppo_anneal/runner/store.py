"""The store: one checksummed file for each phase of each run. Jobs share it safely.

DVC deletes a stage's outputs before it reruns, and `--temp` deletes its whole copy, so the store
lives in an ignored folder of the original workspace.
"""

import errno
import hashlib
import json
import math
import os
import re
import shutil
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from ppo_anneal.errors import RunError
from ppo_anneal.runner.run_files import FileIndex, files_under, index_of, place_files

CHECKSUM_BYTES = 32
ENTRY_NAME = re.compile(r"[0-9a-f]{22}(\.retired|\.[0-9a-f]{8}\.partial)?")
FILES = ".files"  # ends the name of the folder, beside an entry, that has its run's files
SHRINK_TO = 0.8  # of the limit, so that not every save has to look at every entry
ABANDONED_SECONDS = 600  # after which a file that was being written is a leftover


@dataclass
class Entry:
    """A run's telemetry so far, and its result or a snapshot to resume from."""

    lines: bytes = b""  # a row of JSON on each
    blobs: dict[str, bytes] = field(default_factory=dict)
    finished: bool = False
    deterministic: bool = True  # False if training it again could give other bytes
    notes: list[str] = field(default_factory=list)
    reads: dict[str, str] = field(default_factory=dict)  # digests of what its key does not cover
    seconds: float = 0.0  # that it took a worker
    files: FileIndex = field(default_factory=dict)  # those that a run of another trainer left
    files_key: str = ""  # the key beside whose entry they are kept

    def rows(self) -> Iterator[dict[str, Any]]:
        return map(json.loads, self.lines.splitlines())

    def add_rows(self, rows: list[dict[str, Any]]) -> None:
        self.lines += "".join(json.dumps(row) + "\n" for row in rows).encode()


class Usage(NamedTuple):
    entries: int
    bytes: int


class Store:
    def __init__(
        self, folder: Path, say: Callable[[str], None], limit_bytes: float = math.inf
    ) -> None:
        self.folder, self._say, self._limit_bytes = folder, say, limit_bytes
        self._bytes: int | None = None  # as far as this job knows
        self._locks: dict[str, FileLock] = {}
        self._claims: set[str] = set()

    def get(self, key: str) -> Entry | None:
        """Return the entry, unless it is missing or damaged. Reading it counts as using it."""
        path = self._path(key)
        try:
            data = memoryview(path.read_bytes())
        except FileNotFoundError:
            return None
        with suppress(OSError):
            os.utime(path)
        if data[:CHECKSUM_BYTES] == _checksum(key, data[CHECKSUM_BYTES:]):
            return _decode(data[CHECKSUM_BYTES:])
        self._say(f"warning: {path} is damaged, so that run starts again")
        return None

    def put(self, key: str, entry: Entry) -> None:
        """Keep the entry. That needs no fsync, since what a power cut leaves fails its checksum."""
        path, parts = self._path(key), _encode(entry)
        partial = path.with_suffix(f".{uuid.uuid4().hex[:8]}.partial")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("wb") as file:
                file.writelines([_checksum(key, *parts), *parts])
            partial.replace(path)
        except OSError as error:
            partial.unlink(missing_ok=True)
            raise RunError(
                f"cannot write to the store in {self.folder}: {error.strerror}."
                f" {self._advice(error)}"
            ) from None
        self._note_added(CHECKSUM_BYTES + sum(map(len, parts)))

    def put_with_files(self, key: str, entry: Entry, folder: Path) -> None:
        """Keep the entry, and beside it the files that its run has left in that folder."""
        entry.files, entry.files_key = index_of(folder), key
        self.put(key, entry)
        if entry.files:
            kept = self.files_of(entry)
            try:
                place_files(entry.files, [folder], kept)
            except OSError as error:  # the run's own folder still has them
                shutil.rmtree(kept, ignore_errors=True)
                self._say(f"warning: the store cannot keep the files of runs: {error.strerror}")
            self._note_added(_unshared_bytes(kept))

    def files_of(self, entry: Entry) -> Path:
        return self._path(entry.files_key).with_suffix(FILES)

    def _note_added(self, size: int) -> None:
        if self._bytes is None:
            self._bytes = self.shrink(math.inf)[1].bytes
        else:
            self._bytes += size
        if self._bytes > self._limit_bytes:
            self._bytes = self.shrink(SHRINK_TO * self._limit_bytes)[1].bytes

    def remove(self, key: str) -> None:
        shutil.rmtree(self._path(key).with_suffix(FILES), ignore_errors=True)
        self._path(key).unlink(missing_ok=True)

    def _advice(self, error: OSError) -> str:
        held = self.shrink(math.inf)[1].bytes
        elsewhere = "PPO_ANNEAL_STORE=folder moves it to another disk"
        if error.errno not in (errno.ENOSPC, errno.EDQUOT) or not held:
            return elsewhere
        return (
            f"`ppo-anneal gc --max-gb 0` frees its {held / 1e6:,.1f} MB, a lower compute.store_gb"
            f" keeps it smaller, and {elsewhere}"
        )

    def claim(self, key: str) -> bool:
        """Take the right to train it, unless another job holds that. A dead job holds nothing.

        A lock file cannot be deleted safely, so keys share a bounded number of them.
        """
        name = key[:3]
        if name not in self._locks:
            lock = FileLock(self.folder / "locks" / name, blocking=False)
            try:
                lock.acquire()
            except Timeout:
                return False
            self._locks[name] = lock
        self._claims.add(key)
        return True

    def release(self, key: str) -> None:
        self._claims.remove(key)
        if not any(other[:3] == key[:3] for other in self._claims):
            self._locks.pop(key[:3]).release()

    def close(self) -> None:
        for key in list(self._claims):
            self.release(key)

    def shrink(self, limit_bytes: float) -> tuple[Usage, Usage]:
        """Remove leftovers, then runs' files, then entries, those unused for longest first.

        It returns (removed, kept). The entries that this job is training are spared. A file that
        is linked to an output takes no room, and goes only with its entry.
        """
        files = []
        for path in self.folder.glob("[0-9a-f][0-9a-f]/*"):
            if ENTRY_NAME.fullmatch(path.name):
                with suppress(FileNotFoundError):
                    status = path.stat()
                    files.append((status.st_mtime, status.st_size, path))
        size, removed = sum(file_bytes for _, file_bytes, _ in files), []
        folders = {
            path: _unshared_bytes(path.with_suffix(FILES))
            for _, _, path in sorted(files)
            if not path.suffix and path.with_suffix(FILES).is_dir()
        }
        size, freed = size + sum(folders.values()), 0
        for path, folder_bytes in folders.items():
            if size > limit_bytes and folder_bytes and _is_ours(path):
                shutil.rmtree(path.with_suffix(FILES), ignore_errors=True)
                size, freed = size - folder_bytes, freed + folder_bytes
        for used, file_bytes, path in sorted(files):
            if path.suffix:
                is_due = used < time.time() - ABANDONED_SECONDS
            else:
                is_due = size > limit_bytes and path.parent.name + path.name not in self._claims
            if is_due and _is_ours(path):
                if path in folders:
                    shutil.rmtree(path.with_suffix(FILES), ignore_errors=True)
                path.unlink(missing_ok=True)
                size -= file_bytes
                removed.append(file_bytes)
        return Usage(len(removed), freed + sum(removed)), Usage(len(files) - len(removed), size)

    def _path(self, key: str) -> Path:
        return self.folder / key[:2] / key[2:]


def _unshared_bytes(folder: Path) -> int:
    with suppress(FileNotFoundError):  # another job is removing it
        files = [path.stat() for path in files_under(folder).values()]
        return sum(status.st_size for status in files if status.st_nlink == 1)
    return 0


def _is_ours(path: Path) -> bool:
    """Say whether we wrote the file: it is a partial one, or its checksum covers its name."""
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
    """Return the length of a header, the header in JSON, then the rows and each blob."""
    parts = {"": entry.lines, **entry.blobs}
    sizes = {name: len(part) for name, part in parts.items()}
    flags = [entry.finished, entry.deterministic, entry.notes, entry.reads, entry.seconds]
    header = json.dumps([sizes, *flags, entry.files, entry.files_key]).encode()
    return [len(header).to_bytes(4), header, *parts.values()]


def _decode(data: memoryview) -> Entry:
    start = 4 + int.from_bytes(data[:4])
    sizes, *flags = json.loads(bytes(data[4:start]))
    parts = {}
    for name, size in sizes.items():
        parts[name] = bytes(data[start : start + size])
        start += size
    return Entry(parts.pop(""), parts, *flags)
