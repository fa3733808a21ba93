"""The names, params and tags of an arm's MLflow runs."""

import json
import os
import re
import subprocess
from pathlib import Path

from ppo_anneal.config.project import Arm
from ppo_anneal.runner.digests import digest

WORKSPACE = "workspace"
KEY = "ppo_anneal.key"
BASELINE_RUN = "ppo_anneal.baseline_run"  # the id of the run that it was judged against


def key(arm: Arm) -> str:
    """A setting that is off is left out, so that runs from before it existed keep their key."""
    evaluate = arm.config.read_by("evaluate").get("evaluate")
    in_use = evaluate and {name: value for name, value in evaluate.items() if value is not None}
    return digest(arm.label, arm.fingerprint, in_use)


def name(arm: Arm, experiment: str) -> str:
    """MLflow cuts names short, so the words come first. The code tells other settings apart."""
    words = [arm.name, arm.task, arm.study]
    if not arm.study:
        words = [(arm.config.describe_schedules() or "no schedule")[:160], arm.name]
        if experiment != WORKSPACE:
            words.append(experiment)
    return " · ".join(filter(None, [*words, key(arm)[:6]]))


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
    allowed = re.sub(r"[^\w. /-]|(?<![^/])\.+(?![^/])|/(?=/|$)", "_", column)[:250]
    first, *rest = allowed.split("/", 2)
    if in_files and len(rest) == 2:
        return f"{first}/{rest[0]}.{rest[1].replace('/', '.')}"
    return "/".join([first, *rest])


def tags(arm: Arm) -> dict[str, str]:
    return {
        KEY: key(arm),
        "ppo_anneal.fingerprint": arm.fingerprint,
        "arm": arm.name,
        "study": arm.study or "",
        "study_arm": f"{arm.label} · {key(arm)[:6]}",
    } | ({"task": arm.task} if arm.task else {})


def origin(home: Path, from_outputs: bool = False) -> dict[str, str]:
    """The tags that name the DVC experiment and the commit, also of outputs that DVC applied."""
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
