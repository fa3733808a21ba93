"""The files that a run of another trainer leaves. They are linked or copied, and never loaded."""

import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ppo_anneal.runner.digests import file_digest

# The size, the time of writing and the SHA-256 of each file, by its path within the run's folder.
FileIndex = dict[str, tuple[int, int, str]]
LINKED_FROM_BYTES = 8 << 20


def files_under(folder: Path) -> dict[str, Path]:
    found = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path for path in found}


def index_of(folder: Path) -> FileIndex:
    return {
        name: (path.stat().st_size, path.stat().st_mtime_ns, file_digest(path))
        for name, path in files_under(folder).items()
    }


def place_files(index: FileIndex, sources: Sequence[Path], target: Path) -> bool:
    """Give `target` the files that it lacks, from those folders. It is False if one is lost."""
    for name, expected in index.items():
        if not _is_intact(target / name, *expected):
            intact = (folder / name for folder in sources if _is_intact(folder / name, *expected))
            if (source := next(intact, None)) is None:
                return False
            _link_or_copy(source, target / name)
    return True


def _link_or_copy(source: Path, target: Path) -> None:
    """Copy a small file. Link a large one, read-only, since a change would show in both."""
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    if source.stat().st_size >= LINKED_FROM_BYTES and not source.is_symlink():
        with suppress(OSError):  # such as for another disk
            target.hardlink_to(source)
            if os.name == "posix":  # Windows would refuse to delete it
                target.chmod(target.stat().st_mode & ~0o222)
            return
    shutil.copy2(source, target)


def _is_intact(path: Path, size: int, written: int, sha256: str) -> bool:
    if not path.is_file() or path.stat().st_size != size:
        return False
    return path.stat().st_mtime_ns == written or file_digest(path) == sha256
