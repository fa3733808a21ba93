"""The names, params and tags of an arm's MLflow runs."""

import json
import os
import re
import subprocess
from pathlib import Path

from ppo_anneal.config.project import Arm

WORKSPACE = "workspace"
NAME = "mlflow.runName"
BASELINE_RUN = "ppo_anneal.baseline_run"  # the id of the run that it was judged against


def name(arm: Arm, experiment: str) -> str:
    """What tells runs apart comes first, since MLflow cuts names short."""
    if arm.study:
        return " · ".join(filter(None, (arm.name, arm.task, arm.study)))
    schedules = (arm.config.describe_schedules() or "no schedule")[:160]
    if experiment == WORKSPACE:
        return f"{schedules} · {arm.name}"
    return f"{schedules} · {arm.name} ({experiment})"


def params(arm: Arm) -> dict[str, str]:
    """One name or value that MLflow dislikes, say from `env.kwargs`, would reject them all."""
    settings = {"seeds": list(arm.seeds), **arm.config.dotted()}
    texts = {
        key: value if isinstance(value, str) else json.dumps(value)
        for key, value in settings.items()
    }
    return {re.sub(r"[^\w. -]", "_", key)[:250]: text[:6000] for key, text in texts.items()}


def metric_name(column: str, in_files: bool) -> str:
    """A store of files cannot have both `train/entropy` and `train/entropy/op`."""
    first, *rest = re.sub(r"[^\w. /-]|(?<![^/])\.+(?![^/])|/(?=/|$)", "_", column)[:250].split(
        "/", 2
    )
    if in_files and len(rest) == 2:
        return f"{first}/{rest[0]}.{rest[1].replace('/', '.')}"
    return "/".join([first, *rest])


def tags(arm: Arm, experiment: str) -> dict[str, str]:
    return {
        "ppo_anneal.fingerprint": arm.fingerprint,
        "arm": arm.name,
        "study": arm.study or "",
        "study_arm": arm.label if arm.study else name(arm, experiment),
    } | ({"task": arm.task} if arm.task else {})


def origin(home: Path, from_outputs: bool = False) -> dict[str, str]:
    """The DVC experiment and the commit. `from_outputs` is for pulled or applied outputs."""
    experiment, commit = os.environ.get("DVC_EXP_NAME"), os.environ.get("DVC_EXP_BASELINE_REV")
    if from_outputs and not experiment:
        experiment, commit = _experiment_on_disk(home)
    commit = commit or _git(home, "rev-parse", "--quiet", "--verify", "HEAD")
    return {"dvc.experiment": experiment or WORKSPACE} | (
        {"mlflow.source.git.commit": commit} if commit else {}
    )


def _experiment_on_disk(home: Path) -> tuple[str | None, str | None]:
    """The newest experiment whose dvc.lock is the workspace's, and the commit it started from."""
    listed = _git(home, "for-each-ref", "--sort=-committerdate", "--format=%(refname)", "refs/exps")
    refs = re.findall(r"^refs/exps/\w\w/\w{38,}/.+$", listed, re.MULTILINE)
    questions = "".join(f"{ref}:./dvc.lock\n" for ref in refs)
    locks = _git(home, "cat-file", "--batch-check=%(objectname)", text=questions).splitlines()
    ours = _git(home, "hash-object", "dvc.lock")
    for ref, lock in zip(refs, locks, strict=False):
        if lock == ours:
            _, _, start, rest, name = ref.split("/", 4)
            return name, start + rest
    return None, None


def _git(folder: Path, *arguments: str, text: str = "") -> str:
    try:
        done = subprocess.run(
            ["git", *arguments], cwd=folder, input=text, capture_output=True, text=True
        )
    except OSError:  # git is not installed
        return ""
    return done.stdout.strip()
