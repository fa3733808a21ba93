"""Fill MLflow from the output files."""

from collections.abc import Sequence
from pathlib import Path

from ppo_anneal.pipeline.runs.fingerprints import folder_digest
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


def publish_stored(
    publisher: Publisher, subject: Subject, places: Places, steps: Sequence[Step]
) -> None:
    for step in steps:
        if not publisher.holds(subject, step) and places.manifest(step).exists():
            publisher.add(
                subject,
                step,
                [row for row in places.read_rows(step) if row["seed"] in subject.seeds],
            )
            publisher.finish(subject, step)


def sync(publisher: Publisher, arms: Sequence[Arm], root: Path) -> list[Arm]:
    """Returns the arms that have outputs."""
    found = []
    for arm in arms:
        places = Places.of(root, arm)
        if places.manifest("train").exists():
            subject, steps = stored_subject(arm, places)
            publish_stored(publisher, subject, places, steps)
            report = root / "data" / "report"
            if arm.study is None and "evaluate" in steps and _reports_on(report, subject):
                publisher.attach(subject, report, folder_digest(report))
            found.append(arm)
    return found


def _reports_on(report: Path, subject: Subject) -> bool:
    summary = report / "summary.json"
    return summary.exists() and subject.fingerprint in summary.read_text(encoding="utf-8")
