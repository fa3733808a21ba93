"""Fill MLflow from the output files."""

from collections.abc import Sequence
from pathlib import Path

from ppo_anneal.pipeline.runs.listener import Subject
from ppo_anneal.pipeline.runs.outputs import Places
from ppo_anneal.pipeline.tracking.publisher import Publisher
from ppo_anneal.settings.project import Arm
from ppo_anneal.settings.run import Run, Step


def stored_subject(arm: Arm, places: Places) -> tuple[Subject, list[Step]]:
    """The arm as its files describe it, which params.yaml may no longer do, and its steps."""
    trained = places.read_manifest("train")
    settings = trained["settings"] | {"evaluate": arm.run.evaluate}
    steps: list[Step] = ["pretrain", "train"]
    if places.manifest("evaluate").exists():
        evaluated = places.read_manifest("evaluate")
        if evaluated["fingerprint"] == trained["fingerprint"]:
            settings["evaluate"] = evaluated["settings"]["evaluate"]
            steps.append("evaluate")
    stored = Arm(arm.study, arm.name, Run.model_validate(settings))
    return Subject(stored, tuple(trained["seeds"]), trained["fingerprint"]), steps


def sync(publisher: Publisher, arms: Sequence[Arm], root: Path) -> list[Arm]:
    """Returns the arms that have outputs."""
    found = []
    for arm in arms:
        places = Places.of(root, arm)
        if places.manifest("train").exists():
            subject, steps = stored_subject(arm, places)
            publisher.publish(subject, places, steps)
            report = root / "data" / "report"
            if arm.study is None and "evaluate" in steps and _reports_on(report, subject):
                publisher.attach(subject, report)
            found.append(arm)
    return found


def _reports_on(report: Path, subject: Subject) -> bool:
    summary = report / "summary.json"
    return summary.exists() and subject.fingerprint in summary.read_text(encoding="utf-8")
