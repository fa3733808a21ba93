"""Check the settings, then run some stages: the one way in for DVC, commands and Python."""

import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from ppo_anneal.config.overrides import train_command, write_overrides
from ppo_anneal.config.params_file import read_params
from ppo_anneal.config.parsing import parse
from ppo_anneal.config.project import Arm, Project
from ppo_anneal.config.run_config import PHASES, RunConfig
from ppo_anneal.errors import InputError, RunError, without_credentials
from ppo_anneal.outputs.layout import REPORT, ArmFolders
from ppo_anneal.outputs.reader import read_arm, why_stopped
from ppo_anneal.outputs.writer import StageWriter
from ppo_anneal.pipeline import studies
from ppo_anneal.pipeline.exits import warn
from ppo_anneal.pipeline.open_project import OpenProject, open_project
from ppo_anneal.pipeline.preflight import check_project
from ppo_anneal.runner.job import Job
from ppo_anneal.runner.progress import ProgressDisplay
from ppo_anneal.runner.stage import Stage
from ppo_anneal.runner.workspace import home_folder, open_store
from ppo_anneal.study.study_arms import StudyArms
from ppo_anneal.tracking.sync import sync
from ppo_anneal.tracking.tracker import Tracker

if TYPE_CHECKING:
    from ppo_anneal.report.report import Report

EVERY_STAGE = (*PHASES, "ablate", "controls", "report")
PARAMS = Path("params.yaml")
SO_FAR = Path("runs/so-far")  # gets an early report of a DVC project, whose outputs must not change


@dataclass(frozen=True)
class RunOptions:
    """How DVC, the commands and Python differ."""

    # More problems with the settings, such as those that only matter under DVC.
    more_problems: Callable[[Project], list[str]] = lambda project: []
    # The folder for the outputs. It is asked once the settings have passed their checks.
    claim_outputs: Callable[[Project, Job], Path] = lambda project, job: Path()
    command: Callable[[Arm], str] | None = None  # what trains an arm, if that is no command
    python_objects: Mapping[str, Any] | None = None  # see `open_project`
    judges_configured: bool = True  # whether the user's settings join a study
    tracks: bool = True
    report_so_far: Path | None = None  # to train nothing, and write an early report there


def run(settings: Mapping[str, Any], stages: Sequence[str], options: RunOptions) -> "Report | None":
    """Run these stages of dvc.yaml, where `ablate` means every study, and return any report.

    After Ctrl-C or a failure, it writes and prints the report of the finished runs, and raises.
    """
    say = cache(warn)  # so that each warning is given once
    with ExitStack() as stack:
        opened = stack.enter_context(checked(settings, options, say))
        project, trainer, home = opened.project, opened.trainer, home_folder()
        phases = [phase for phase in project.configured.config.phases if phase in stages]
        wanted = [
            study
            for study in project.studies.values()
            if "ablate" in stages or f"ablate@{study.name}" in stages
        ]
        starting = [arm for study in wanted for arm in study.arms]
        if project.configured.config.phases[0] in phases:
            starting.append(project.configured)
        for arm in starting:
            trainer.load_data(arm.config)

        store = stack.enter_context(open_store(home, project.params.compute.store_gb, say))
        progress = stack.enter_context(closing(ProgressDisplay(say)))
        job = Job(trainer, store, opened.history, opened.workers, progress, say)
        root = options.claim_outputs(project, job)
        tracker = stack.enter_context(Tracker(project.params.tracking, home, root, say))
        # A job that has every stage trains the user's settings with their study, seed by seed.
        is_one_job = bool(project.host and phases and "controls" in stages)
        if phases and not is_one_job:
            # Opening MLflow takes seconds, so only training is streamed. The report adds the rest.
            listener = tracker if options.tracks and "train" in phases else None
            with Stage(job, StageWriter(root), phases=phases, tracker=listener).writing() as stage:
                stage.train([project.configured])
        carried_out: dict[str, StudyArms] = {}
        try:
            for study in wanted:
                if study is project.host and not is_one_job:
                    studies.carry_out_without_yours(job, project, root)
                else:
                    carried_out[study.name] = studies.carry_out(job, project.as_judged(study), root)
            if "controls" in stages and not is_one_job:
                studies.add_yours(job, project, root)
        except RunError:
            if job.has_good_run:  # the error matters more than any that this meets
                with suppress(InputError, RunError, OSError):
                    _report_so_far(job, project, settings, root, options, carried_out)
            raise
        if job.interrupted:
            _report_so_far(job, project, settings, root, options, carried_out)
            raise KeyboardInterrupt
        report = None
        if "report" in stages:
            if options.tracks:  # MLflow opens meanwhile
                tracker.submit(lambda connection: None)
            report = _write_report(job, project, settings, root, options, {})
            if options.tracks:  # also what DVC restored from its cache, for which no code ran
                tracker.submit(lambda connection: sync(connection, project, root, say))
        job.forget_unrepeatable()
        return report


def run_and_print(
    settings: Mapping[str, Any], stages: Sequence[str], options: RunOptions
) -> "Report":
    """Run stages that end in the report, and print its first screen."""
    report = run(settings, stages, options)
    from ppo_anneal.report.terminal import print_report

    assert report
    print_report(report)
    return report


@contextmanager
def checked(
    settings: Mapping[str, Any], options: RunOptions, say: Callable[[str], None]
) -> Iterator[OpenProject]:
    """Open the project, or raise one error that lists every problem."""
    with open_project(settings, say, options.python_objects) as opened:
        project = replace(opened.project, judges_configured=options.judges_configured)
        problems = opened.problems + options.more_problems(project)
        for remark in check_project(project, opened.trainer, problems):
            say(remark)
        yield replace(opened, project=project)


def _report_so_far(
    job: Job,
    project: Project,
    settings: Mapping[str, Any],
    root: Path,
    options: RunOptions,
    carried_out: Mapping[str, StudyArms],
) -> None:
    from ppo_anneal.report.terminal import print_report

    destination = SO_FAR if root == Path() else root
    options = replace(options, report_so_far=destination)
    with suppress(NoRunYet):
        print_report(_write_report(job, project, settings, root, options, carried_out))
        if options.python_objects is None:
            print(f"Report: {destination / REPORT / 'index.html'}", flush=True)


class NoRunYet(InputError):
    pass


def _write_report(
    job: Job,
    project: Project,
    settings: Mapping[str, Any],
    root: Path,
    options: RunOptions,
    carried_out: Mapping[str, StudyArms],
) -> "Report":
    """Decide each study, and write the pages. `carried_out` has the runs that are at hand."""
    from ppo_anneal.report.pages import write_report
    from ppo_anneal.report.report import Report

    found, yours, configured = [], None, project.configured
    folders = ArmFolders.of(root, configured)
    is_needed = not project.host and not options.report_so_far
    if project.judges_configured and (is_needed or folders.manifest("evaluate").exists()):
        yours = read_arm(folders, configured)
    if yours and not project.host:
        stored = studies.StoredRuns(job, StageWriter(root))
        found.append((StudyArms(project.alone(), stored, [yours]), ""))
    for study in project.studies.values():
        if study.name in carried_out:
            found.append((carried_out[study.name], why_stopped(root, project, study)))
        elif options.report_so_far:
            found.append(studies.runs_so_far(job, project, study, root))
        else:
            runs = studies.finished_runs(job, project, study, root)
            found.append((runs, why_stopped(root, project, study)))
    outcomes = [studies.decide_study(job, project, runs, why, yours) for runs, why in found]
    if not any(outcomes):
        raise NoRunYet(
            "no run has finished yet with these settings and this code."
            " If you have edited the code, and that does not affect the runs, run `ppo-anneal keep`"
        )
    report = Report(
        [outcome for outcome in outcomes if outcome],
        project.params.ablation.alpha,
        configured.config,
        options.command or _train_command(project),
    )
    if options.python_objects is None:
        report = replace(report, written=_as_written(project, settings))
        if PARAMS.exists() and not options.report_so_far:
            folder = f" {shlex.quote(str(root))}" if root != Path() else ""
            report = replace(report, adopt=f"ppo-anneal adopt{folder}")
    write_report(report, options.report_so_far or root)
    return report


def _train_command(project: Project) -> Callable[[Arm], str]:
    """Return a function that gives the command to train an arm, with this study's `compute`."""
    given = project.params.compute.model_dump(mode="json", exclude_defaults=True)
    if "scheduler" in given and given["scheduler"] != without_credentials(given["scheduler"]):
        del given["scheduler"]
    compute = write_overrides({f"compute.{key}": value for key, value in given.items()})
    return lambda arm: train_command(arm, *compute)


def _as_written(project: Project, settings: Mapping[str, Any]) -> RunConfig:
    """Return the user's settings without what a command's flags have changed in them."""
    resolved, in_file = project.configured.config, {}
    with suppress(InputError):
        in_file = read_params(PARAMS)
    written = parse(in_file | {"ablation": {}})[0].configured.config
    if type(written) is not type(resolved):
        return type(resolved)()
    undone = written.changes_from(parse({**settings, "ablation": {}})[0].configured.config)
    try:
        return resolved.with_settings(undone)
    except ValidationError:  # a flag has added a setting, and its schedule
        return written
