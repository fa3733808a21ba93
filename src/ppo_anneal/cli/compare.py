"""`ppo-anneal compare`: every study and the report, without DVC."""

from pathlib import Path
from typing import Any

from ppo_anneal.config.parsing import parse
from ppo_anneal.config.project import CONFIGURED
from ppo_anneal.errors import InputError
from ppo_anneal.outputs.layout import REPORT
from ppo_anneal.pipeline.exits import warn
from ppo_anneal.pipeline.output_folder import OutputFolder
from ppo_anneal.pipeline.run import EVERY_STAGE, RunOptions, run_and_print
from ppo_anneal.report.verdicts import in_words


def compare(settings: dict[str, Any], out: Path | None, fail_if_worse: bool) -> bool:
    """It returns whether the check that `fail_if_worse` asks for has failed."""
    project, problems = parse(settings)
    if not project.studies and not problems:
        raise InputError(
            "there is no study to run: add one under ablation.studies, or give --preset"
        )
    if fail_if_worse and not project.host and not problems:
        raise InputError(
            "--fail-if-worse judges the configured run, which takes a study without tasks:"
            " add one under ablation.studies"
        )
    folder = OutputFolder(out)
    report = run_and_print(settings, EVERY_STAGE, RunOptions(claim_outputs=folder.claim))
    print(f"Report: {folder.path / REPORT / 'index.html'}")
    if not fail_if_worse or not report.configured:
        return False
    study = report.configured[0]
    verdict = study.comparisons[None, CONFIGURED].verdict
    if verdict == "worse":
        warn(f"failed: the configured run is worse than {study.arms[0]} in {study.metric}")
    elif verdict in ("too_few_seeds", "not_comparable"):
        warn(f"warning: --fail-if-worse could not judge the configured run: {in_words(verdict)}")
    return verdict == "worse"
