"""The things that a run can read, each under a name that means the same on any machine.

file:prices.csv       a file in the project, or any by its absolute path
imported:shop/tax.py  a file outside the project, below an entry of sys.path
listing:levels        the names in a folder
tree:levels           a file, or a folder with all that is in it
variable:PRICE        an environment variable
package:mujoco        an installed package
"""

import hashlib
import os
import re
import site
import sys
import sysconfig
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

from ppo_anneal.runner.digests import PACKAGE, cache_home, digest, file_digest, path_digest

MISSING = "missing"
# What we and DVC add to a project's root as it is used.
ADDED_BY_RUNS = re.compile(r"runs|models|data|mlartifacts|mlflow\.db.*|dvc\.lock|dvc_plots")
# Folders that stand in for one of the project's, as the copy of src/user_envs on a cluster does.
STAND_INS: dict[Path, Path] = {}


@cache
def _not_the_users() -> tuple[str, ...]:
    folders = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "scripts")]
    folders += [*site.getsitepackages(), site.getusersitepackages(), str(PACKAGE)]
    folders += [str(cache_home().absolute() / name) for name in ("kernels", "digests")]
    return tuple(f"{folder}{os.sep}" for folder in (*folders, "/proc", "/sys", "/dev"))


def is_installed(path: str) -> bool:
    """Whether it is part of Python, of an installed package, of ppo-anneal or of the system."""
    return "site-packages" in path or f"{path}{os.sep}".startswith(_not_the_users())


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
    """Of what goes by that name on this machine, now."""
    kind, _, text = name.partition(":")
    if kind == "variable":
        return _variable_digest(os.environ.get(text))
    if kind == "package":
        return _package_digest(text)
    path = path_of(name)
    with suppress(OSError):
        if kind == "listing":
            return _listing_digest(path)
        if kind == "tree" and path.exists():
            return path_digest(path)[:24]
        if path.is_file():
            return file_digest(path)[:24]
    return MISSING


def in_words(name: str) -> str:
    kind, _, text = name.partition(":")
    words = {
        "listing": f"the folder {text}",
        "variable": f"${text}",
        "package": f"the package {text}",
    }
    return words.get(kind, text or kind)


def _listing_digest(folder: Path) -> str:
    names = [path.name for path in folder.iterdir()]
    names = [name for name in names if not name.startswith(".") and name != "__pycache__"]
    if folder == Path():
        names = [name for name in names if not ADDED_BY_RUNS.fullmatch(name)]
    return digest(sorted(names))


@cache
def _variable_digest(value: str | None) -> str:
    """Slow on purpose: it may be a password, and outputs can hold its digest."""
    if value is None:
        return MISSING
    return hashlib.pbkdf2_hmac("sha256", os.fsencode(value), b"ppo-anneal", 200_000).hex()[:24]


def _package_digest(top: str) -> str:
    """Its version and the installer's hashes of its source, so that a reinstalled edit shows."""
    own_files = re.compile(rf"^{re.escape(top)}(?:/.*)?\.py,.*", re.MULTILINE)
    providers = list(metadata.distributions(name=top))
    if not providers:  # its distribution has another name
        starts = (f"\n{top}/", f"\n{top}.")
        for each in metadata.distributions():
            files = "\n" + (each.read_text("RECORD") or "")
            if any(start in files for start in starts):
                providers.append(each)
    found = {
        digest(each.version, own_files.findall(each.read_text("RECORD") or ""))
        for each in providers
    }
    return digest(sorted(found)) if found else MISSING
