"""`ppo-anneal compare` and `report`: every study and the report, without DVC."""

from pathlib import Path
from typing import Any

from ppo_anneal.analysis.formatting import listed
from ppo_anneal.config.dotted import merge
from ppo_anneal.config.params_file import read_params
from ppo_anneal.config.parsing import parse
from ppo_anneal.config.project import CONFIGURED, Project
from ppo_anneal.errors import InputError
from ppo_anneal.outcome.gate import FEWEST_RUNS, worse_than_baseline
from ppo_anneal.outputs.layout import REPORT
from ppo_anneal.pipeline.exits import warn
from ppo_anneal.pipeline.output_folder import (
    LATEST_STUDY,
    ONLY_STUDIES,
    OutputFolder,
    stored_settings,
)
from ppo_anneal.pipeline.run import EVERY_STAGE, SO_FAR, RunOptions, run_and_print
from ppo_anneal.study.logged_arms import read_logged_arms


def compare(
    settings: dict[str, Any], budget: dict[str, Any], out: Path | None, fail_if_worse: bool
) -> bool:
    """Each study gets the `budget`. It returns whether the check of `fail_if_worse` has failed."""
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
        return False
    if not report.with_yours:
        raise InputError("--fail-if-worse cannot judge your settings, which have no finished run")
    failures = worse_than_baseline(report.with_yours, [CONFIGURED])
    for failure in failures:
        warn(f"failed: {failure}")
    return bool(failures)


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


def report(folder: Path | None) -> None:
    """Without a `folder`, it is for the study that was started last."""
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
