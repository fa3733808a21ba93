"""Fill MLflow from the output files: curves, the report, and each arm's scores and verdict."""

import shlex
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ppo_anneal.config.overrides import train_command
from ppo_anneal.config.project import Arm, Project
from ppo_anneal.outputs.files import Row, read_csv, read_json
from ppo_anneal.outputs.layout import REPORT, ArmFolders, added_arms, stored_arm
from ppo_anneal.tracking.labels import WORKSPACE
from ppo_anneal.tracking.publisher import Publisher


def arms_on_disk(project: Project, root: Path) -> list[Arm]:
    """Those that have outputs. A guest that only adds seeds to another arm has no run."""
    arms = project.arms + [
        arm for study in project.studies.values() for arm in added_arms(root, study)
    ]
    if project.host:
        arms += [arm for arm in added_arms(root, project.host, guests=True) if arm.control_of]
    return [arm for arm in arms if ArmFolders.of(root, arm).manifest("train").exists()]


def sync(
    publisher: Publisher, project: Project, root: Path, say: Callable[[str], None]
) -> list[Arm]:
    arms, reported = [], []
    summary = (
        read_json(root / REPORT / "summary.json")
        if (root / REPORT / "summary.json").exists()
        else {}
    )
    fingerprints = {
        summary.get("configured_fingerprint"),
        *summary.get("fingerprints", {}).values(),
    }
    for listed in arms_on_disk(project, root):
        arm, phases = stored_arm(root, listed)
        publisher.publish(arm, ArmFolders.of(root, arm), phases)
        arms.append(arm)
        if "evaluate" in phases and arm.fingerprint in fingerprints:
            reported.append(arm)
    if reported:
        link = _attach_report(publisher, reported[0], root, say)
        scores = list(read_csv(root / REPORT / "scores.csv"))
        for arm in reported if "fingerprints" in summary else ():
            _annotate(publisher, arm, summary, scores, link)
    return arms


def _attach_report(publisher: Publisher, arm: Arm, root: Path, say: Callable[[str], None]) -> str:
    """It returns the report's address within MLflow's pages."""
    run = publisher.run_of(arm)
    try:
        publisher.attach(arm, root / REPORT)
    except Exception as error:
        reason = publisher.connection.address.explain(error)
        say(
            f"warning: the report could not be sent to MLflow ({reason}). It is in {root / REPORT}."
        )
        return ""
    return (
        f"#/experiments/{run.experiment}/runs/{run.id}/artifacts/report/index.html" if run else ""
    )


def _annotate(publisher: Publisher, arm: Arm, summary: Any, scores: list[Any], link: str) -> None:
    def its(rows: list[Any]) -> list[Any]:
        place = {"arm": arm.name, "task": arm.task} | ({"study": arm.study} if arm.study else {})
        return [row for row in rows if all(row.get(key) == value for key, value in place.items())]

    if not (run := publisher.run_of(arm)):
        return
    rows = its(scores)
    for name in rows[0].keys() - {"study", "task", "arm", "seed"} if rows else ():
        if values := [row[name] for row in rows if row[name] is not None]:
            spread = statistics.stdev(values) if len(values) > 1 else 0.0
            run.set_values({f"score/{name}": statistics.fmean(values), f"score_std/{name}": spread})
    comparison, control = (
        next(iter(its(summary[kind])), Row()) for kind in ("comparisons", "controls")
    )
    run.set_values(
        {f"verdict/{name}": comparison.get(name) for name in ("difference", "ci_low", "ci_high")}
    )
    verdict = comparison.get("verdict", "control" if arm.control_of else "baseline")
    restore = _restore_command(arm, publisher.origin["dvc.experiment"])
    tags = {
        "verdict": verdict,
        "against_constant": control.get("verdict"),
        "report": link,
        "restore": restore,
    }
    fence = "`" * (3 + restore.count("`"))
    note = f"Verdict: **{verdict}**." + f" [Open the report]({link})" * bool(link)
    tags["mlflow.note.content"] = (
        f"{note}\n\nTo get its checkpoints:\n\n{fence}\n{restore}\n{fence}"
    )
    run.set_tags({key: value[:7900] for key, value in tags.items() if value})


def _restore_command(arm: Arm, experiment: str) -> str:
    """From DVC if an experiment holds them. Otherwise from the store, or by training them again."""
    out = f"runs/restored-{arm.fingerprint[:8]}"
    if experiment != WORKSPACE:
        folder = ArmFolders.of(Path(), arm).checkpoints("train", 0)["checkpoint"].parent
        return shlex.join(["dvc", "get", ".", folder.as_posix(), "--rev", experiment, "--out", out])
    return train_command(arm, "--out", out)
