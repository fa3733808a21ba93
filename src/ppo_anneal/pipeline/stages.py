"""The bodies of the DVC stages. They read and write relative to the working directory."""

import os
from pathlib import Path
from typing import Any

from ppo_anneal.cli import released
from ppo_anneal.config.dotted import has_key
from ppo_anneal.config.params_file import read_params
from ppo_anneal.config.parsing import parse
from ppo_anneal.config.ppo import Phase
from ppo_anneal.errors import InputError, did_you_mean
from ppo_anneal.outputs.layout import REPORT
from ppo_anneal.pipeline.dvc_rules import dvc_caller
from ppo_anneal.pipeline.exits import collect_garbage_rarely, plain_errors, stop_with_dvc, warn
from ppo_anneal.pipeline.inputs import write_inputs
from ppo_anneal.pipeline.run import opened_catalog, run


def _begin() -> dict[str, Any]:
    collect_garbage_rarely()
    stop_with_dvc()
    return read_params(Path("params.yaml"))


@plain_errors()
def inputs() -> None:
    """Note the code and files that the other stages depend on. It makes no environment."""
    data = _begin()
    project, problems = parse(data)
    try:
        if problems := problems + dvc_caller(data).problems(project):
            raise InputError(problems[0])
        with opened_catalog(project, Path(), None, warn) as catalog:
            write_inputs(project, catalog)
    except InputError:
        run(data, [], dvc_caller(data))  # the whole check, which names every problem at once
        raise


@plain_errors()
def run_step(phase: Phase) -> None:
    """One phase of the configured run."""
    data = _begin()
    run(data, [phase], dvc_caller(data))


@plain_errors()
def ablate() -> None:
    """One whole study. Its name comes from DVC, and so never meets a shell."""
    data, stage = _begin(), os.environ.get("DVC_STAGE", "")
    study = stage.partition("@")[2]
    if not has_key(data, f"ablation.studies.{study}"):
        hint = did_you_mean(study, parse(data)[0].studies)
        raise InputError(f"run this as `dvc repro ablate@<study>`; {hint}")
    run(data, [f"ablate@{study}"], dvc_caller(data))


@plain_errors()
def controls() -> None:
    """The configured run's controls and added seeds."""
    data = _begin()
    run(data, ["controls"], dvc_caller(data))


@plain_errors()
def report() -> None:
    data = _begin()
    made = run(data, ["report"], dvc_caller(data))
    from ppo_anneal.report.files import print_report, write_verdict

    assert made
    if not released.is_released(Path()):
        write_verdict(made, Path())
    print_report(made)
    print(f"Report: {REPORT / 'index.html'}")
