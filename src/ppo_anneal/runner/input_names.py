"""The things that a run can read, each under a name that means the same on any machine.

file:prices.csv       a file in the project, or any by its absolute path
imported:shop/tax.py  a file outside the project, below an entry of sys.path
listing:levels        the names in a folder
tree:levels           a file, or a folder with all that is in it
variable:PRICE        an environment variable
package:mujoco        an installed package
unseen:run.sh         a file that an unwatched process may have read
project:              there was such a process, so a file that is added counts too
"""

import hashlib
import os
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

from ppo_anneal.runner.digests import (
    bare_text,
    cache_home,
    digest,
    file_digest,
    files_in,
    remembered,
)
from ppo_anneal.runner.project_files import users_names
from ppo_anneal.runner.watcher import sitecustomize as watcher

PROJECT = "project:"
MISSING, EDITED = "missing", "edited meanwhile"  # in place of a digest
FILE_KINDS = ("file:", "imported:", "unseen:")
KINDS = (*FILE_KINDS, "listing:", "tree:", "variable:", "package:")
# Folders that stand in for one of the project's, as the copy of src/user_envs on a cluster does.
STAND_INS: dict[Path, Path] = {}


@cache
def _our_caches() -> tuple[str, ...]:
    return tuple(f"{cache_home().absolute() / name}{os.sep}" for name in ("kernels", "digests"))


def is_installed(path: str) -> bool:
    """Say whether a path is part of Python, of a package, of ppo-anneal or of the system."""
    return watcher.is_installed(path) or f"{path}{os.sep}".startswith(_our_caches())


def name_of_path(kind: str, path: Path) -> str:
    for folder, meant in STAND_INS.items():
        if path.is_relative_to(folder):
            return f"{kind}:{(meant / path.relative_to(folder)).as_posix()}"
    if path.is_relative_to(Path.cwd()):
        return f"{kind}:{path.relative_to(Path.cwd()).as_posix()}"
    if kind == "file":
        for entry in sorted(sys.path, key=len, reverse=True):
            if entry and path.is_relative_to(entry):
                name = f"imported:{path.relative_to(entry).as_posix()}"
                if path_of(name) == path:
                    return name
    return f"{kind}:{path}"


def path_of(name: str) -> Path:
    kind, _, text = name.partition(":")
    if kind == "imported":
        places = (Path(entry, text) for entry in sys.path)
        return next((place for place in places if place.is_file()), Path(text))
    for folder, meant in STAND_INS.items():
        if Path(text).is_relative_to(meant):
            return folder / Path(text).relative_to(meant)
    return Path(text)


def current_digest(name: str) -> str:
    """Return the digest of what goes by that name on this machine, now."""
    kind, _, text = name.partition(":")
    if kind == "variable":
        return variable_digest(os.environ.get(text))
    if kind == "package":
        return _package_digest(text)
    path = path_of(name)
    with suppress(OSError):
        if kind == "listing":
            return listing_digest(path, [each.name for each in path.iterdir()])
        if kind == "tree" and path.is_dir():
            files = {each.relative_to(path).as_posix(): each for each in files_in(path)}
            return digest({name: content_digest(file) for name, file in files.items()})
        if path.is_file():
            return content_digest(path)
    return MISSING


def in_words(name: str) -> str:
    kind, _, text = name.partition(":")
    words = {
        "listing": f"the folder {text}",
        "variable": f"${text}",
        "package": f"the package {text}",
    }
    return words.get(kind, text or kind)


def content_digest(file: Path) -> str:
    """Return a file's digest. In code and settings, comments and layout do not count."""
    if file.suffix in watcher.TEXT_ENDINGS and file.stat().st_size < watcher.SMALL_BYTES:
        return text_digest(file.suffix, file.read_bytes())
    return file_digest(file)[:24]


def text_digest(suffix: str, content: bytes) -> str:
    """Return the digest of the bare text. It is cached, since parsing many modules is slow."""
    key = digest("bare text", suffix, sys.version_info[:2], hashlib.sha256(content).hexdigest())
    return remembered(key, lambda: digest(bare_text(suffix, content)))


def listing_digest(folder: Path, names: Iterable[str]) -> str:
    """Return a digest of the user's names in a folder. With none, it counts as missing."""
    names = users_names(folder, names)
    return digest(names) if names else MISSING


@cache
def variable_digest(value: str | None) -> str:
    """Hash the value slowly on purpose, since it may be a password and outputs hold the result."""
    if value is None:
        return MISSING
    return hashlib.pbkdf2_hmac("sha256", os.fsencode(value), b"ppo-anneal", 200_000).hex()[:24]


def package_names(package: Path) -> list[str]:
    """Name a package as an input. In another Python, its installer's record stands for it."""
    if str(package.parent) in sys.path:
        return [f"package:{package.name}"]
    records = _records(package.parent).get(package.name, [])
    return [name_of_path("tree", record) for record in records]


def _package_digest(top: str) -> str:
    """Digest a package's version and its installer's hashes, so that a reinstalled edit shows."""
    providers = list(metadata.distributions(name=top))
    if not providers:  # its distribution has another name
        records = [record for entry in sys.path for record in _records(Path(entry)).get(top, [])]
        providers = [metadata.Distribution.at(record.parent) for record in records]
    found = set()
    for provider in providers:
        lines = (provider.read_text("RECORD") or "").splitlines()
        # Launchers, bytecode and the installer's own notes differ from one install to the next.
        lines = [line for line in lines if not re.search(r"^\.\./|\.pyc,|\.dist-info/", line)]
        found.add(digest(provider.version, sorted(lines)))
    return digest(sorted(found)) if found else MISSING


def _records(site_packages: Path) -> dict[str, list[Path]]:
    """Return the installer's lists of files, by each top-level module that they name."""
    return _read_records(tuple(sorted(site_packages.glob("*.dist-info/RECORD"))))


@cache
def _read_records(files: tuple[Path, ...]) -> dict[str, list[Path]]:
    records: dict[str, list[Path]] = {}
    for file in files:
        for top in set(re.findall(r"^\w+", file.read_text("utf-8"), re.MULTILINE)):
            records.setdefault(top, []).append(file)
    return records
