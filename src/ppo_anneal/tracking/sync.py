"""Fill MLflow from the output files: curves, the report, and each arm's scores and verdict.

A run is judged once. An arm that another report judges otherwise gets another run, so that every
experiment keeps its own verdicts, report and restore commands.
"""

import shlex
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from filelock import Timeout

from ppo_anneal.config.overrides import train_command
from ppo_anneal.config.project import Arm, Project, Study
from ppo_anneal.config.run_config import Phase
from ppo_anneal.outputs.files import read_csv, read_json
from ppo_anneal.outputs.layout import CANDIDATES, REPORT, ArmFolders, study_folder
from ppo_anneal.outputs.reader import controls_outputs, stored_arm, study_outputs
from ppo_anneal.runner.digests import path_digest
from ppo_anneal.tracking import labels
from ppo_anneal.tracking.arm_runs import ArmRuns
from ppo_anneal.tracking.connection import Connection
from ppo_anneal.tracking.judgement import Judgement, code, judgement_of
from ppo_anneal.tracking.tracked_run import TrackedRun

NOTE, REPORT_VERSION, SEARCH = "mlflow.note.content", "ppo_anneal.report", "ppo_anneal.search"
# MLflow chooses a colour by the run's id, which can give a run the colour of its baseline.
BASELINE_COLOUR = "#777777"
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7b3fe4")
Place = tuple[str | None, str | None, str]  # the study that judges an arm, its task and its name
Outputs = tuple[Arm, ArmFolders, list[Phase]]


def arms_on_disk(project: Project, root: Path) -> dict[Place, list[Outputs]]:
    """Return each arm's own outputs, and then those of any seeds that the controls stage added."""
    host, listed = project.host, [(project.configured, ArmFolders.of(root, project.configured))]
    for study in project.studies.values():
        listed += study_outputs(root, study)
    if host:
        listed += controls_outputs(root, host)
    found: dict[Place, list[Outputs]] = {}
    for declared, folders in listed:
        if folders.manifest("train").exists():
            arm, phases = stored_arm(folders, declared)
            place = (arm.study or (host.name if host else None), arm.task, arm.name)
            if arm.seeds:  # an interrupted study may have finished none
                found.setdefault(place, []).append((arm, folders, phases))
    return found


def sync(connection: Connection, project: Project, root: Path, say: Callable[[str], None]) -> None:
    """Publish every arm under `root`, except one that another job is training."""
    summary, scores, report = {}, [], root / REPORT
    if (report / "summary.json").exists():
        summary, scores = read_json(report / "summary.json"), list(read_csv(report / "scores.csv"))
    link: str | None = None  # to the report, which the first arm that it judges holds
    run_ids, baselines = dict[Place, str](), dict[TrackedRun, Place]()
    for place, ((arm, folders, phases), *added) in arms_on_disk(project, root).items():
        with suppress(Timeout), closing(ArmRuns(connection, arm)) as runs:
            reported = summary.get("fingerprints", {}).get(arm.label)
            if "evaluate" not in phases or reported != arm.fingerprint:
                runs.publish(folders, phases)
                continue
            judgement = judgement_of(arm, place[0], summary, scores)
            search = _search_in_words(project.studies.get(arm.study or ""), arm, root)
            if search:  # two searches may find the same arm
                judgement.tags[SEARCH] = search
            if link is None:
                judgement.tags[REPORT_VERSION] = path_digest(report)
            run = runs.publish(folders, phases, judgement.fits)
            if link is None:
                link = _attach(connection, run, report, judgement.tags.pop(REPORT_VERSION), say)
            run_ids[place] = run.id
            if link and "report" not in run.tags:
                run.write({"report": link})
            if "verdict" not in run.tags:
                for outputs in added:
                    runs.publish_added_seeds(*outputs)
                if search and "search" not in run.tags:  # all searches name their arms alike
                    name = f"{run.tags['mlflow.runName']} · {search}"
                    connection.client.update_run(run.id, name=name[:250])
                    run.write({"search": search})
                restore = _restore_commands(arm, folders, root, connection.origin["dvc.experiment"])
                _annotate(run, judgement, restore)
                baselines[run] = (place[0], arm.task, judgement.tags.get("baseline", arm.name))
    for run, baseline in baselines.items():
        run.write({labels.BASELINE_RUN: run_ids.get(baseline, run.id)})


def _attach(
    connection: Connection, run: TrackedRun, report: Path, version: str, say: Callable[[str], None]
) -> str:
    """Upload the report. It returns its address within MLflow's pages, or nothing on failure."""
    address = connection.address
    is_lost = address.is_database and not (address.artifacts / run.id).exists()
    try:
        if run.version("report") != version or is_lost:
            connection.keep_artifacts_here([run.id])
            connection.client.log_artifacts(run.id, str(report), "report")
            run.write({REPORT_VERSION: version})
    except Exception as error:
        reason = address.explain(error)
        say(f"warning: the report could not be sent to MLflow ({reason}). It is in {report}.")
        return ""
    return f"#/experiments/{connection.experiment()}/runs/{run.id}/artifacts/report/index.html"


def _search_in_words(study: Study | None, arm: Arm, root: Path) -> str:
    """Name the study's search, if it has one, as in "3fa2 of policy_lr, epochs on CartPole-v1"."""
    if not study or not study.options.search:
        return ""
    candidates = path_digest(study_folder(root, study) / CANDIDATES)
    names = ", ".join(study.options.search.ranges) or "the usual settings"
    return f"{candidates[:4]} of {names} on {arm.config.title}"


def _annotate(run: TrackedRun, judgement: Judgement, restore: list[str]) -> None:
    """Write the verdict, with its description below whatever the user has written there."""
    # The link comes first, since MLflow folds away all but the first lines.
    link = f"[Open the report]({run.tags['report']}). " if "report" in run.tags else ""
    paragraphs = [run.tags.get(NOTE), link + judgement.description]
    openings = ("To get its checkpoints:", "Or, if that experiment has been removed:")
    paragraphs += [f"{words} {code(line)}" for words, line in zip(openings, restore, strict=False)]
    colour = COLOURS[int(run.tags[labels.KEY], 16) % len(COLOURS)]
    if run.tags["study"] and judgement.tags["verdict"] == "baseline":
        colour = BASELINE_COLOUR
    run.add(judgement.metrics)
    note = "\n\n".join(filter(None, paragraphs))
    run.write(judgement.tags | {"restore": restore[0], NOTE: note, "mlflow.runColor": colour})


def _restore_commands(arm: Arm, folders: ArmFolders, root: Path, experiment: str) -> list[str]:
    """List commands that give the arm's checkpoints: from DVC if it has them, and by training."""
    out = f"runs/restored-{arm.fingerprint[:8]}"
    train = train_command(arm, "--no-tracking", "--out", out)
    if experiment == labels.WORKSPACE:
        return [train]
    models = folders.models_of("train").relative_to(root).as_posix()
    return [shlex.join(["dvc", "get", ".", models, "--rev", experiment, "--out", out]), train]
