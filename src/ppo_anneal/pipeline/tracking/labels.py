"""The names, params and tags of an arm's MLflow runs."""

import json
import os
import re
import subprocess
from pathlib import Path

from ppo_anneal.pipeline.runs.listener import Subject


def name(subject: Subject, seed: int | None) -> str:
    arm, text = subject.arm, subject.arm.label
    if not arm.study:
        text = f"{arm.name}: {arm.run.describe_schedules() or 'no schedule'}"[:180]
        text += f" ({experiment})" if (experiment := os.environ.get("DVC_EXP_NAME")) else ""
    return text if seed is None else f"{text} / seed {seed}"


def params(subject: Subject) -> dict[str, str]:
    """One name or value that MLflow dislikes, say from `env.kwargs`, would reject them all."""
    settings = {"seeds": list(subject.seeds), **subject.arm.run.dotted()}
    texts = {key: own if isinstance(own, str) else json.dumps(own) for key, own in settings.items()}
    return {re.sub(r"[^\w. -]", "_", key)[:250]: text[:6000] for key, text in texts.items()}


def tags(subject: Subject) -> dict[str, str]:
    arm = subject.arm
    return {
        "ppo_anneal.fingerprint": subject.fingerprint,
        "arm": arm.name,
        "study": arm.study or "",
    }


def origin(home: Path) -> dict[str, str]:
    commit = os.environ.get("DVC_EXP_BASELINE_REV")
    if not commit and (home / ".git").exists():
        command = ["git", "rev-parse", "--quiet", "--verify", "HEAD"]
        commit = subprocess.run(command, cwd=home, capture_output=True, text=True).stdout.strip()
    experiment = {"dvc.experiment": os.environ.get("DVC_EXP_NAME") or "workspace"}
    return experiment | ({"mlflow.source.git.commit": commit} if commit else {})
