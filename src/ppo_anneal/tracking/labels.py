"""The names, params and tags of an arm's MLflow runs."""

import json
import os
import re
import subprocess
from contextlib import suppress
from pathlib import Path

from ppo_anneal.config.project import Arm
from ppo_anneal.runner.digests import digest

WORKSPACE = "workspace"
KEY = "ppo_anneal.key"
BASELINE_RUN = "ppo_anneal.baseline_run"  # the id of the run that it was judged against


def key(arm: Arm) -> str:
    """Return the key of the arm's runs. It omits settings that are off, as older keys did."""
    evaluate = arm.config.read_by("evaluate").get("evaluate")
    in_use = evaluate and {name: value for name, value in evaluate.items() if value is not None}
    return digest(arm.label, arm.fingerprint, in_use)


def name(arm: Arm, experiment: str) -> str:
    """Name the run: words first, since MLflow cuts names short, and then a part of its key."""
    words = [arm.name, arm.task, arm.study]
    if not arm.study:
        words = [(arm.config.describe_schedules() or "no schedule")[:160], arm.name]
    if experiment != WORKSPACE:
        words.append(experiment)
    return " · ".join(filter(None, [*words, key(arm)[:6]]))


def params(arm: Arm) -> dict[str, str]:
    """Return the settings in a form that MLflow accepts, since one bad name rejects them all."""
    settings = {"seeds": list(arm.seeds), **arm.config.dotted()}
    texts = {
        key: value if isinstance(value, str) else json.dumps(value)
        for key, value in settings.items()
    }
    return {re.sub(r"[^\w. -]", "_", key)[:250]: text[:6000] for key, text in texts.items()}


def metric_name(column: str, in_files: bool) -> str:
    """Return a name that MLflow accepts. A store of files cannot have both `a/b` and `a/b/c`."""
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


def origin(home: Path) -> dict[str, str]:
    """Return the tags that name the DVC experiment, and the commit that it started from."""
    found = {"dvc.experiment": os.environ.get("DVC_EXP_NAME") or WORKSPACE}
    with suppress(OSError):  # git is not installed
        ask = ["git", "rev-parse", "--quiet", "--verify", "HEAD"]
        head = subprocess.run(ask, cwd=home, capture_output=True, text=True).stdout.strip()
        if commit := os.environ.get("DVC_EXP_BASELINE_REV") or head:
            found["mlflow.source.git.commit"] = commit
    return found
