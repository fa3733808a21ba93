"""Fill MLflow from the output files: curves, the report, and each arm's scores and verdict.

A run is judged once. An arm that another report judges otherwise gets another run, so that every
experiment keeps its own verdicts, report and restore commands.
"""

import math
import shlex
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from ppo_anneal.config.overrides import train_command
from ppo_anneal.config.project import Arm, Project
from ppo_anneal.outputs.files import read_csv, read_json
from ppo_anneal.outputs.layout import REPORT, ArmFolders
from ppo_anneal.outputs.reader import controls_outputs, stored_arm, study_outputs
from ppo_anneal.runner.digests import path_digest
from ppo_anneal.tracking.labels import WORKSPACE
from ppo_anneal.tracking.publisher import Publisher
from ppo_anneal.tracking.runs import LONGEST_TAG, TrackedRun
from ppo_anneal.trainers.protocol import Row


class Judgement(NamedTuple):
    """What one report says of one arm."""

    tags: dict[str, str]
    difference: float | None
    values: dict[str, float | None]  # its scores, and the ends of its interval
    report: str | None  # the report's digest, for the one arm whose run holds that

    def fits(self, run: TrackedRun) -> bool:
        """Whether the run can take it with nothing rewritten."""
        if self.report and run.version("report") not in (None, self.report):
            return False
        if "verdict" not in run.tags:
            return True
        stored = run.value("verdict/difference")
        if stored is None or self.difference is None:
            same_difference = stored is self.difference
        else:
            same_difference = math.isclose(stored, self.difference, rel_tol=1e-9)
        return same_difference and all(
            run.tags.get(key, value) == value for key, value in self.tags.items()
        )


def arms_on_disk(project: Project, root: Path) -> list[tuple[Arm, ArmFolders]]:
    """Those that have outputs. Seeds that the controls stage adds to an arm get no runs."""
    outputs = [(project.configured, ArmFolders.of(root, project.configured))]
    for study in project.studies.values():
        outputs += study_outputs(root, study)
    if project.host:
        labels = {arm.label for arm, _ in outputs}
        for arm, folders in controls_outputs(root, project.host):
            if arm.control_of and arm.label not in labels:
                outputs.append((arm, folders))
    return [(arm, folders) for arm, folders in outputs if folders.manifest("train").exists()]


def sync(
    publisher: Publisher, project: Project, root: Path, say: Callable[[str], None]
) -> list[Arm]:
    summary, scores = Row(), []
    if (root / REPORT / "summary.json").exists():
        summary = read_json(root / REPORT / "summary.json")
        scores = list(read_csv(root / REPORT / "scores.csv"))
    reported = {summary.get("configured_fingerprint"), *summary.get("fingerprints", {}).values()}
    arms, link = [], None
    for listed, folders in arms_on_disk(project, root):
        arm, phases = stored_arm(folders, listed)
        arms.append(arm)
        publisher.publish(arm, folders, phases)
        if "evaluate" not in phases or arm.fingerprint not in reported:
            continue
        report = path_digest(root / REPORT) if link is None else None  # the first arm holds it
        judgement = _judgement(arm, summary, scores, report)
        publisher.choose_run(arm, judgement.fits)
        publisher.publish(arm, folders, phases)
        if report:
            link = _attach_report(publisher, arm, root, report, say)
        run = publisher.run_of(arm)
        if run and "fingerprints" in summary:  # the first release's summary names no arms
            restore = _restore_commands(arm, folders, root, publisher.origin["dvc.experiment"])
            _annotate(run, judgement, link, restore)
    return arms


def _judgement(arm: Arm, summary: Row, scores: list[Row], report: str | None) -> Judgement:
    place = {"arm": arm.name, "task": arm.task}
    if arm.study:
        place["study"] = arm.study

    def its(rows: list[Row]) -> list[Row]:
        return [row for row in rows if all(row.get(key) == value for key, value in place.items())]

    values: dict[str, Any] = {}
    rows = its(scores)
    for name in {name for row in rows for name in row} - {"study", "task", "arm", "seed"}:
        if defined := [row[name] for row in rows if row[name] is not None]:
            values[f"score/{name}"] = statistics.fmean(defined)
            values[f"score_std/{name}"] = statistics.stdev(defined) if len(defined) > 1 else 0.0
    comparison = next(iter(its(summary["comparisons"])), {})
    values |= {f"verdict/{end}": comparison.get(end) for end in ("ci_low", "ci_high")}
    tags = {"verdict": comparison.get("verdict", "control" if arm.control_of else "baseline")}
    study = arm.study or comparison.get("study")
    for row in summary["comparisons"]:
        if row["study"] == study:
            tags["metric"] = row["metric"]
    if controls := its(summary.get("controls", [])):
        tags["against_constant"] = controls[0]["verdict"]
    return Judgement(tags, comparison.get("difference"), values, report)


def _attach_report(
    publisher: Publisher, arm: Arm, root: Path, version: str, say: Callable[[str], None]
) -> str:
    """It returns the report's address within MLflow's pages."""
    run = publisher.run_of(arm)
    try:
        publisher.attach(arm, root / REPORT, version)
    except Exception as error:
        reason = publisher.connection.address.explain(error)
        say(
            f"warning: the report could not be sent to MLflow ({reason}). It is in {root / REPORT}."
        )
        return ""
    if not run:
        return ""
    return f"#/experiments/{run.experiment}/runs/{run.id}/artifacts/report/index.html"


def _annotate(run: TrackedRun, judgement: Judgement, link: str | None, restore: list[str]) -> None:
    """It adds what the run lacks, and changes nothing."""
    if link and "report" not in run.tags:
        run.set_tags({"report": link})
    if "verdict" in run.tags:
        return
    run.set_tags(judgement.tags | {"restore": restore[0][:LONGEST_TAG]})
    run.set_values(judgement.values | {"verdict/difference": judgement.difference})
    run.write()
    note = f"Verdict: **{judgement.tags['verdict']}**."
    if link:
        note += f" [Open the report]({link})"
    openings = ("To get its checkpoints:", "Or, if that experiment has been removed:")
    for opening, command in zip(openings, restore, strict=False):
        fence = "`" * (3 + command.count("`"))
        note += f"\n\n{opening}\n\n{fence}\n{command}\n{fence}"
    run.add_note(note)


def _restore_commands(arm: Arm, folders: ArmFolders, root: Path, experiment: str) -> list[str]:
    """From DVC if an experiment holds them. And from the store, or by training them again."""
    out = f"runs/restored-{arm.fingerprint[:8]}"
    commands = [train_command(arm, "--no-tracking", "--out", out)]
    if experiment != WORKSPACE:
        models = folders.models_of("train").relative_to(root).as_posix()
        commands.insert(
            0, shlex.join(["dvc", "get", ".", models, "--rev", experiment, "--out", out])
        )
    return commands
