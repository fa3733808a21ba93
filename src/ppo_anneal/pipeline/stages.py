"""The bodies of the DVC stages. They read and write relative to the working directory."""

import os
from pathlib import Path
from typing import Any

from ppo_anneal.config.dotted import has_key
from ppo_anneal.config.params_file import read_params
from ppo_anneal.config.parsing import parse
from ppo_anneal.config.run_config import Phase
from ppo_anneal.errors import InputError, did_you_mean
from ppo_anneal.outputs.layout import REPORT, ArmFolders
from ppo_anneal.outputs.writer import write_unused_phase
from ppo_anneal.pipeline.dvc_rules import dvc_options, require_current_pipeline
from ppo_anneal.pipeline.exits import collect_garbage_rarely, plain_errors, stop_with_dvc
from ppo_anneal.pipeline.inputs import write_inputs
from ppo_anneal.pipeline.output_folder import LATEST_STUDY
from ppo_anneal.pipeline.run import checked, run, run_and_print


def _begin() -> dict[str, Any]:
    collect_garbage_rarely()
    stop_with_dvc()
    require_current_pipeline()
    return read_params(Path("params.yaml"))


@plain_errors()
def inputs() -> None:
    """Check the settings, and note the code and files that the other stages depend on."""
    data = _begin()
    with checked(data, dvc_options(data), lambda remark: None) as opened:
        write_inputs(opened)


@plain_errors()
def run_step(phase: Phase) -> None:
    """Carry out one phase of the user's settings."""
    data = _begin()
    project, problems = parse(data)
    if problems or phase in project.configured.config.phases:
        run(data, [phase], dvc_options(data))
    else:  # it spares importing the user's trainer, which may take seconds
        write_unused_phase(ArmFolders.of(Path(), project.configured), phase)


@plain_errors()
def ablate() -> None:
    """Carry out one study. Its name comes from DVC, and so never meets a shell."""
    data, stage = _begin(), os.environ.get("DVC_STAGE", "")
    study = stage.partition("@")[2]
    if not has_key(data, f"ablation.studies.{study}"):
        hint = did_you_mean(study, parse(data)[0].studies)
        raise InputError(f"run this as `dvc repro ablate@<study>`; {hint}")
    LATEST_STUDY.unlink(missing_ok=True)  # so that `ppo-anneal report` means this one
    run(data, [f"ablate@{study}"], dvc_options(data))


@plain_errors()
def controls() -> None:
    """Judge the user's settings in their study, with the controls and seeds that this takes."""
    data = _begin()
    run(data, ["controls"], dvc_options(data))


@plain_errors()
def report() -> None:
    data = _begin()
    made = run_and_print(data, ["report"], dvc_options(data))
    from ppo_anneal.report.pages import write_verdict

    write_verdict(made, Path())
    print(f"Report: {REPORT / 'index.html'}")
