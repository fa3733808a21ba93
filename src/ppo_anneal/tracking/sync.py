"""Fill MLflow from the output files: curves, the report, and each arm's scores and verdict.

A run is judged once. An arm that another report judges otherwise gets another run, so that every
experiment keeps its own verdicts, report and restore commands.
"""

import shlex
from collections.abc import Callable
from pathlib import Path

from ppo_anneal.analysis.table import Row
from ppo_anneal.config.overrides import train_command
from ppo_anneal.config.project import Arm, Project
from ppo_anneal.outputs.files import read_csv, read_json
from ppo_anneal.outputs.layout import REPORT, ArmFolders
from ppo_anneal.outputs.reader import controls_outputs, stored_arm, study_outputs
from ppo_anneal.runner.digests import path_digest
from ppo_anneal.tracking.judgement import Judgement, judgement_of
from ppo_anneal.tracking.labels import BASELINE_RUN, NAME, WORKSPACE
from ppo_anneal.tracking.publisher import Publisher
from ppo_anneal.tracking.runs import LONGEST_TAG, TrackedRun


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
    arms, link, judged = [], None, list[tuple[Arm, Judgement, TrackedRun, list[str]]]()
    for listed, folders in arms_on_disk(project, root):
        arm, phases = stored_arm(folders, listed)
        arms.append(arm)
        publisher.publish(arm, folders, phases)
        if "evaluate" not in phases or arm.fingerprint not in reported:
            continue
        report = path_digest(root / REPORT) if link is None else None  # the first arm holds it
        study = project.studies.get(arm.study or "", project.host)
        judgement = judgement_of(arm, study, summary, scores)._replace(report=report)
        publisher.choose_run(arm, judgement.fits)
        publisher.publish(arm, folders, phases)
        if report:
            link = _attach_report(publisher, arm, root, report, say)
        run = publisher.run_of(arm)
        if run and "fingerprints" in summary:  # the first release's summary names no arms
            restore = _restore_commands(arm, folders, root, publisher.origin["dvc.experiment"])
            judged.append((arm, judgement, run, restore))
    run_ids = {arm.label: run.id for arm, _, run, _ in judged}
    for _, judgement, run, restore in judged:
        _annotate(run, judgement, link, restore, run_ids.get(judgement.baseline))
    return arms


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


def _annotate(
    run: TrackedRun,
    judgement: Judgement,
    link: str | None,
    restore: list[str],
    baseline_run: str | None,
) -> None:
    """It adds what the run lacks, and changes nothing."""
    if link and "report" not in run.tags:
        run.set_tags({"report": link})
    if "verdict" in run.tags:
        return
    run.set_tags(judgement.tags | {"restore": restore[0][:LONGEST_TAG]})
    if baseline_run:
        run.set_tags({BASELINE_RUN: baseline_run})
    if "search" in judgement.tags:  # whose arms have the same names in every search
        run.set_tags({NAME: f"{run.tags[NAME]} {judgement.tags['search']}"[:250]})
    run.set_values(judgement.values | {"verdict/difference": judgement.difference})
    run.write()
    note = judgement.in_words()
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
