"""`ppo-anneal train`, `compare`, `search` and `report` run the pipeline's stages without DVC."""

import shlex
from pathlib import Path
from typing import Any

from ppo_anneal.analysis.formatting import listed, short
from ppo_anneal.config.dotted import merge
from ppo_anneal.config.params_file import read_params
from ppo_anneal.config.parsing import parse, with_only_study
from ppo_anneal.config.project import CONFIGURED, Project
from ppo_anneal.config.run_config import PHASES
from ppo_anneal.errors import InputError
from ppo_anneal.outcome.gate import FEWEST_RUNS, worse_than_baseline
from ppo_anneal.outputs.files import read_json
from ppo_anneal.outputs.layout import REPORT, ArmFolders
from ppo_anneal.outputs.reader import stored_arm
from ppo_anneal.pipeline.exits import warn
from ppo_anneal.pipeline.output_folder import (
    LATEST,
    LATEST_STUDY,
    ONLY_STUDIES,
    OutputFolder,
    as_extension,
    stored_settings,
)
from ppo_anneal.pipeline.run import EVERY_STAGE, SO_FAR, RunOptions, run_and_print
from ppo_anneal.study.logged_arms import read_logged_arms


def train(settings: dict[str, Any], out: Path | None, tracks: bool) -> None:
    folder = OutputFolder(out, remember=LATEST)
    options = RunOptions(claim_outputs=folder.claim, tracks=tracks)
    run_and_print(settings | {"ablation": {}}, [*PHASES, "report"], options)
    metrics = read_json(ArmFolders.of(folder.path, parse({})[0].configured).metrics)
    if "return_mean" in metrics:
        print(f"Evaluation return {short(metrics['return_mean'])}. ", end="")
    print(f"Results are in {folder.path}")


def resume(settings: dict[str, Any], earlier: dict[str, Any], out: Path, tracks: bool) -> None:
    """Go on with the run in `out`, which was started with the settings `earlier`."""
    settings = as_extension(settings, earlier)
    arm, old = (parse(each)[0].configured for each in (settings, earlier))
    folders = ArmFolders.of(out, arm)
    if arm == old and folders.manifest("train").exists():
        stored, phases = stored_arm(folders, arm)
        is_whole = arm.config.with_length_of(stored.config) == arm.config
        if is_whole and "evaluate" in phases and stored.seeds == arm.seeds:
            print(f"The run in {out} has already finished. A larger --total-steps extends it.")
            return
    train(settings, out, tracks)


def compare(
    settings: dict[str, Any], budget: dict[str, Any], out: Path | None, fail_if_worse: bool
) -> list[str]:
    """Run every study, each within the `budget`. Return what fails the check `fail_if_worse`."""
    project, problems = parse(settings)
    if not project.studies and not problems:
        raise InputError(
            "there is no study to run: add one under ablation.studies, or give --preset"
        )
    if budget and not problems:
        settings = merge(
            settings, {"ablation": {"studies": dict.fromkeys(project.studies, budget)}}
        )
        project, problems = parse(settings)
    if pinned := [name for name, s in project.studies.items() if s.options.pinned is not None]:
        warn(f"note: pinned studies keep their settings, and do not judge yours: {listed(pinned)}")
    if fail_if_worse and not problems:
        _require_a_check_that_can_fail(project)
    folder = OutputFolder(out, remember=LATEST_STUDY)
    report = run_and_print(settings, EVERY_STAGE, RunOptions(claim_outputs=folder.claim))
    print(f"Report: {folder.path / REPORT / 'index.html'}")
    if not fail_if_worse:
        return []
    if not report.with_yours:
        raise InputError("--fail-if-worse cannot judge your settings, which have no finished run")
    return worse_than_baseline(report.with_yours, [CONFIGURED])


def _require_a_check_that_can_fail(project: Project) -> None:
    if not project.host:
        raise InputError(
            "--fail-if-worse judges your settings, which takes a study that has no tasks and is not"
            " pinned: add one under ablation.studies"
        )
    study, baseline = project.as_judged(project.host), next(iter(project.host.roles))
    runs = study.options.max_seeds or len(project.configured.seeds)
    if study.options.max_runs:
        runs = min(runs, study.options.max_runs // len(study.arms))
    trained = {arm.name: arm.config for arm in study.arms}
    if baseline not in trained:
        runs = min(runs, len(read_logged_arms(study)[0][baseline].runs))
    elif trained[baseline] == trained[CONFIGURED]:
        warn(
            f"note: --fail-if-worse compares your settings with {baseline}, which has the same"
            " ones. To catch a change, give that arm fixed settings, or `logs` alone"
        )
    if runs < FEWEST_RUNS:
        raise InputError(
            f"--fail-if-worse could never fail with so few runs: your settings and {baseline} need"
            f" {FEWEST_RUNS} each, or more"
        )


def search(
    settings: dict[str, Any], study: dict[str, Any], seeds_are_given: bool, out: Path | None
) -> None:
    """Run this study, which has a `search`, in place of those that the settings have."""
    if not (seeds_are_given or study.keys() & {"max_seeds", "max_runs", "max_hours"}):
        # It races as far as the project's own studies do.
        studies = parse(settings)[0].studies.values()
        if most := max((each.options.max_seeds or 0 for each in studies), default=0):
            study = study | {"max_seeds": most}
    folder = OutputFolder(out, remember=LATEST_STUDY)
    options = RunOptions(claim_outputs=folder.claim, judges_configured=False)
    run_and_print(with_only_study(settings, "search", study), ["ablate", "report"], options)
    print(f"Report: {folder.path / REPORT / 'index.html'}")
    print(f"To use the pick: ppo-anneal adopt {shlex.quote(str(folder.path))}")


def report(folder: Path | None) -> None:
    """Report on the study in `folder`, or else on the one that was started last."""
    if folder is None:
        folder = Path(LATEST_STUDY.read_text("utf-8")) if LATEST_STUDY.exists() else Path()
    if settings := stored_settings(folder):
        destination, is_search = folder, (folder / ONLY_STUDIES).exists()
    elif folder.resolve() == Path.cwd() and Path("params.yaml").exists():
        settings, destination, is_search = read_params(Path("params.yaml")), SO_FAR, False
    else:
        raise InputError(f"no study was started in {folder}: give the --out of compare or search")
    options = RunOptions(
        claim_outputs=lambda project, job: folder,
        judges_configured=not is_search,
        tracks=False,
        report_so_far=destination,
    )
    run_and_print(settings, ["report"], options)
    print(f"Report: {destination / REPORT / 'index.html'}")
