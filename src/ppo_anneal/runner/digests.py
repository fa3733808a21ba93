"""Digests of plain data, of files and folders, and of our own code."""

import ast
import hashlib
import json
import os
import re
import time
import tomllib
import uuid
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import platformdirs

PACKAGE = Path(__file__).parents[1]
LARGE_FILE_BYTES = 1_000_000
SETTLED_SECONDS = 2  # some file systems keep times no finer than this


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:24]


def settings_digest(*parts: Any) -> str:
    """Return a digest in which the order of keys does not count."""
    return digest(json.dumps(parts, sort_keys=True))


def cache_home() -> Path:
    return Path(os.environ.get("PPO_ANNEAL_CACHE") or platformdirs.user_cache_dir("ppo-anneal"))


def files_in(folder: Path) -> list[Path]:
    """List all but hidden files and bytecode. Links to folders are followed."""
    found, seen = [], set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        if real in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if name != "__pycache__")
        found += [Path(parent, name) for name in files if not name.startswith(".")]
    return sorted(path for path in found if path.is_file())


def file_digest(path: Path) -> str:
    """Return a file's SHA-256. A large file is read again only if its size or times change."""

    def read() -> str:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    status = path.stat()
    settled = time.time() - max(status.st_mtime, status.st_ctime) > SETTLED_SECONDS
    if status.st_size < LARGE_FILE_BYTES or not settled:
        return read()
    state = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return remembered(digest(str(path.resolve()), state), read)


def path_digest(path: Path) -> str:
    """Return the digest of a file, or of all the files in a folder."""
    if path.is_file():
        return file_digest(path)
    return digest(
        [(file.relative_to(path).as_posix(), file_digest(file)) for file in files_in(path)]
    )


@cache
def code_digest(*parts: str, without: Iterable[str] = ()) -> str:
    """Return the digest of these parts of our package, without comments, docstrings or layout."""
    files = []
    for part in parts:
        files += files_in(PACKAGE / part) if (PACKAGE / part).is_dir() else [PACKAGE / part]
    sources = {file.relative_to(PACKAGE).as_posix(): file.read_text("utf-8") for file in files}
    sources = {name: text for name, text in sources.items() if name not in without}

    def parse() -> str:
        return digest(
            {
                name: _bare_code(text) if name.endswith(".py") else text
                for name, text in sources.items()
            }
        )

    return remembered(digest(sources), parse)


def bare_text(suffix: str, content: bytes) -> str:
    """Return code or settings without their comments and layout, or as they are if they are not
    valid. The order of keys stays, since a program may go through them in turn."""
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        if suffix == ".py":  # a script may parse its own docstring, as docopt does
            return ast.unparse(ast.parse(content)) if b"__doc__" in content else _bare_code(content)
        text = content.decode()
        if suffix == ".json":
            return json.dumps(json.loads(text))
        if suffix == ".toml":
            return repr(tomllib.loads(text))
        if suffix in (".yaml", ".yml"):
            return _bare_yaml(text)
        if suffix == ".sh" and "<<" not in text:  # in a here-document, every line is data
            return re.sub(r"(?m)(?<!\\\n)^\s*(#(?!!|SBATCH).*)?(\n|\Z)", "", text)
    return content.decode("latin-1")


def _bare_yaml(text: str) -> str:
    from ruamel.yaml import YAML

    fields = ("value", "tag", "anchor", "implicit", "version")
    events = [
        [type(event).__name__, *(str(getattr(event, field, "")) for field in fields)]
        for event in YAML(typ="safe", pure=True).parse(text)
    ]
    return json.dumps([events, re.findall(r"# *@package.*", text)])  # Hydra reads that comment


def _bare_code(source: str | bytes) -> str:
    tree = ast.parse(source)
    for node in ast.walk(tree):
        may_have_one = isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef)
        if may_have_one and ast.get_docstring(node) is not None:  # type: ignore[arg-type]
            del node.body[0]  # type: ignore[attr-defined]
    return ast.unparse(tree)


def remembered(key: str, compute: Callable[[], str]) -> str:
    """Keep a digest that is slow to compute in the user's cache folder, if that can be written."""
    path = cache_home() / "digests" / key
    with suppress(OSError, ValueError):
        return json.loads(path.read_bytes())
    value = compute()
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{uuid.uuid4().hex[:8]}")
        partial.write_text(json.dumps(value))
        partial.replace(path)
    return value
