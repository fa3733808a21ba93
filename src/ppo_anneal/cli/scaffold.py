"""Make a new git and DVC project from the repository's own pipeline files."""

import os
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

from ppo_anneal.errors import InputError, RunError
from ppo_anneal.outputs.layout import OUTPUTS
from ppo_anneal.runner.digests import PACKAGE, files_in
from ppo_anneal.runner.workers.user_envs import FOLDER as USER_ENVS

# A wheel carries these files. In a checkout they are the repository's.
TEMPLATE = PACKAGE / "template" if (PACKAGE / "template").is_dir() else PACKAGE.parents[1]
FILES = ("dvc.yaml", ".gitignore", ".dvcignore", ".dvc/.gitignore")
IGNORE_FILES = (".gitignore", ".dvcignore")  # if the folder has these, they get our lines too
# These two never come from a checkout, whose own are rewritten by `dvc exp run -S`, by a preset and
# by `dvc remote add`.
PARAMS = PACKAGE / "new_project/params.yaml"
DVC_CONFIG = b"[core]\n    analytics = false\n    check_update = false\n"


def stage_scripts() -> dict[str, bytes]:
    scripts = files_in(TEMPLATE / "stages")
    return {path.relative_to(TEMPLATE).as_posix(): path.read_bytes() for path in scripts}


def _template_files() -> dict[str, bytes]:
    files = {name: (TEMPLATE / name).read_bytes() for name in FILES} | stage_scripts()
    return files | {"params.yaml": PARAMS.read_bytes(), ".dvc/config": DVC_CONFIG}


def require_room(folder: Path) -> None:
    """Refuse a folder that has any of our names, since DVC deletes what lies at its outputs."""
    claimed = [
        name for name in (*_template_files(), "dvc.lock", *OUTPUTS) if name not in IGNORE_FILES
    ]
    if taken := [name for name in claimed if os.path.lexists(folder / name)]:
        raise InputError(f"{folder} already has {', '.join(taken)}, and init overwrites nothing")
    if not shutil.which("git"):
        raise InputError("DVC needs git, which is not installed")


def _with_lines(theirs: bytes, ours: bytes) -> bytes:
    """Return their file, followed by those of our patterns that it lacks."""
    newline, known = b"\r\n" if b"\r\n" in theirs else b"\n", theirs.splitlines()
    patterns = [line for line in ours.splitlines() if line and not line.startswith(b"#")]
    added = [line for line in patterns if line not in known]
    return newline.join([theirs, b"# ppo-anneal", *added, b""]) if added else theirs


def write_project(folder: Path, changed: Mapping[str, bytes]) -> None:
    """Write and commit the project. The files in `changed` replace or join the template's."""
    contents = _template_files() | dict(changed)
    for name in ("data/datasets/.gitkeep", "data/ablation/.gitkeep"):
        if not (folder / name).exists():
            contents[name] = b""
    if not (folder / (package := USER_ENVS / "__init__.py")).exists():
        contents[package.as_posix()] = (TEMPLATE / package).read_bytes()
    for name in IGNORE_FILES:
        if (folder / name).exists():
            contents[name] = _with_lines((folder / name).read_bytes(), contents[name])
            print(f"{name} has gained the lines that ppo-anneal needs")
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)

    def git(*arguments: str, check: bool = True) -> str:
        done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, text=True)
        if check and done.returncode:
            raise RunError(f"git {arguments[0]} failed: {done.stderr.strip()}")
        return done.stdout

    git("init", "--quiet")
    for key, placeholder in (("user.name", "ppo-anneal"), ("user.email", "ppo-anneal@localhost")):
        if not git("config", key, check=False):  # DVC's experiments are commits, and need both
            git("config", key, placeholder)
            print(f"git has no {key}, so this project uses {placeholder}")
    committed = [
        *contents,
        *(str(path.relative_to(folder)) for path in files_in(folder / USER_ENVS)),
    ]
    git("add", "--force", "--", *committed)
    git("commit", "--quiet", "--message", "Start a ppo-anneal project", "--", *committed)
