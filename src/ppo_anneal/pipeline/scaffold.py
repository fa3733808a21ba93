"""Make a new git and DVC project from the repository's own pipeline files."""

import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

from ppo_anneal.pipeline.presets import with_preset
from ppo_anneal.pipeline.runs.fingerprints import PACKAGE, files_in
from ppo_anneal.pipeline.runs.outputs import OUTPUT_FOLDERS
from ppo_anneal.settings.errors import InputError, RunError

# A wheel carries these files. In a checkout they are the repository's.
TEMPLATE = PACKAGE / "template" if (PACKAGE / "template").is_dir() else PACKAGE.parents[1]
FILES = (
    "dvc.yaml",
    "params.yaml",
    ".gitignore",
    ".dvcignore",
    ".dvc/config",
    ".dvc/.gitignore",
    "src/user_envs/__init__.py",
)

# dvc.yaml depends on code under src/ppo_anneal, which a project of its own does not have.
MIRROR_STAGE = """\
# Copies the installed ppo-anneal here, where the pipeline depends on it. After an upgrade,
# the stages whose code changed rerun.
stages:
  package:
    cmd: ppo-anneal mirror
    always_changed: true
    outs:
      - ppo_anneal
"""


def init_project(folder: Path, preset: str | None, say: Callable[[str], None]) -> None:
    stages = [path.relative_to(TEMPLATE).as_posix() for path in files_in(TEMPLATE / "stages")]
    contents = {name: (TEMPLATE / name).read_bytes() for name in (*FILES, *stages)}
    contents |= {"src/dvc.yaml": MIRROR_STAGE.encode(), "src/.gitignore": b"/ppo_anneal\n"}
    contents |= {"data/datasets/.gitkeep": b"", "data/ablation/.gitkeep": b""}
    if preset:
        contents["params.yaml"] = with_preset(TEMPLATE / "params.yaml", preset).encode()
    # DVC would delete whatever is in the way of an output.
    claimed = [*contents, *OUTPUT_FOLDERS, "data/report", "src/ppo_anneal"]
    if taken := [
        name for name in claimed if (folder / name).exists() or (folder / name).is_symlink()
    ]:
        raise InputError(f"{folder} already has {', '.join(taken)}, and init overwrites nothing")
    if not shutil.which("git"):
        raise InputError("DVC needs git, which is not installed")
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
            say(f"git has no {key}, so this project uses {placeholder}")
    git("add", "--force", "--", *contents)
    git("commit", "--quiet", "--message", "Start a ppo-anneal project", "--", *contents)


def mirror_package(folder: Path) -> None:
    shutil.copytree(
        PACKAGE, folder / PACKAGE.name, ignore=shutil.ignore_patterns("__pycache__", "template")
    )
