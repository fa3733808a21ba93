"""`ppo-anneal compare`: every study and the report, without DVC."""

from pathlib import Path
from typing import Any

from ppo_anneal.config.parsing import parse
from ppo_anneal.errors import InputError
from ppo_anneal.outputs.layout import REPORT
from ppo_anneal.pipeline.output_folder import OutputFolder
from ppo_anneal.pipeline.run import EVERY_STAGE, RunOptions, run_and_print


def compare(settings: dict[str, Any], out: Path | None) -> None:
    project, problems = parse(settings)
    if not project.studies and not problems:
        raise InputError(
            "there is no study to run: add one under ablation.studies, or give --preset"
        )
    folder = OutputFolder(out)
    run_and_print(settings, EVERY_STAGE, RunOptions(claim_outputs=folder.claim))
    print(f"Report: {folder.path / REPORT / 'index.html'}")
