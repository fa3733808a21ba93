"""Check the settings, then run some stages: the one way in for DVC, commands and Python."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ppo_anneal.config.dotted import has_key, merge
from ppo_anneal.config.overrides import train_command
from ppo_anneal.config.parsing import parse
from ppo_anneal.config.ppo import PHASES
from ppo_anneal.config.project import CONFIGURED, Arm, Project, Study, StudySection
from ppo_anneal.envs.make_env import FACTORY, Source
from ppo_anneal.errors import InputError
from ppo_anneal.pipeline.exits import warning_once
from ppo_anneal.ppo.catalog import Catalog
from ppo_anneal.ppo.preflight import check_project
from ppo_anneal.runner.job import Job
from ppo_anneal.runner.workers import user_envs
from ppo_anneal.runner.workers.local import LocalWorkers
from ppo_anneal.runner.workspace import Workspace, open_store
from ppo_anneal.study.loop import read_roster, run_guests, run_study
from ppo_anneal.tracking.sync import sync
from ppo_anneal.tracking.tracker import Tracker

if TYPE_CHECKING:
    from ppo_anneal.report.report import Report

EVERY_STAGE = (*PHASES, "ablate", "controls", "report")
SHORT_STAGE_SECONDS = 4.0  # about what opening MLflow costs


@dataclass(frozen=True)
class Caller:
    """How the ways in differ."""

    # More problems with the settings, such as those that only matter under DVC.
    problems: Callable[[Project], list[str]] = lambda project: []
    # The folder for the outputs. It is asked once the settings have passed their checks.
    claim_outputs: Callable[[Job], Path] = lambda job: Path()
    command: Callable[[Arm, Mapping[str, Any]], str] = lambda arm, changes: train_command(arm)
    factory: Source | None = None  # makes the environment whose id is FACTORY
    judges_configured: bool = True  # whether the configured run joins a study
    tracks: bool = True


def run(settings: Mapping[str, Any], stages: Sequence[str], caller: Caller) -> "Report | None":
    """`stages` are named as in dvc.yaml, and `ablate` means every study. It returns any report."""
    say = warning_once()
    with ExitStack() as stack:
        project, catalog = stack.enter_context(checked(settings, Path(), caller, say))
        phases = [phase for phase in PHASES if phase in stages]
        studies = [
            s for s in project.studies.values() if {"ablate", f"ablate@{s.name}"} & {*stages}
        ]
        pretrained = [project.configured] * ("pretrain" in phases) + [
            a for s in studies for a in s.arms
        ]
        for arm in pretrained:
            catalog.dataset(arm.config)  # a bad one is refused before any work

        workspace = Workspace.here()
        store = stack.enter_context(
            open_store(workspace.home, project.params.compute.store_gb, say)
        )
        job = Job(project, workspace, catalog, store, stack, say)
        outputs = caller.claim_outputs(job)
        job.workspace = replace(workspace, outputs=outputs)
        tracker = Tracker(
            project.params.tracking, workspace.home, outputs, say,
            delay=SHORT_STAGE_SECONDS if list(stages) == ["pretrain"] else 0,
        )  # fmt: skip
        if caller.tracks:
            job.tracker = stack.enter_context(tracker)

        if phases[:2] == ["pretrain", "train"] and job.extends_its_outputs(project.configured):
            phases.remove("pretrain")
        if phases:
            job.run([project.configured], phases)
        for study in studies:
            run_study(job, study)
        if "controls" in stages:
            run_guests(job)
        report = None
        if "report" in stages:
            if caller.tracks:  # MLflow opens meanwhile
                tracker.submit(lambda publisher: None)
            report = _write_report(job, caller)
            if caller.tracks:  # also what DVC restored from its cache, for which no code ran
                tracker.submit(lambda publisher: sync(publisher, project, outputs, say))
        job.learners.retire_unrepeatable()
        return report


@contextmanager
def checked(
    settings: Mapping[str, Any], root: Path, caller: Caller, say: Callable[[str], None]
) -> Iterator[tuple[Project, Catalog]]:
    """Raises one error that lists every problem."""
    project, problems = parse(settings)
    with opened_catalog(project, root, caller.factory, say) as catalog:
        if caller.factory and not problems and not has_key(settings, "env.num_envs"):
            # A factory that makes a vector environment has chosen their number.
            size = catalog.environment(project.configured.config.env).traits.vector_size
            if size:
                project, problems = parse(merge(settings, {"env": {"num_envs": size}}))
        if not caller.judges_configured:
            studies = {
                name: replace(s, hosts_configured=False) for name, s in project.studies.items()
            }
            project = replace(project, studies=studies)
        problems += caller.problems(project)
        for remark in check_project(project, catalog, problems, caller.judges_configured):
            say(remark)
        yield project, catalog


@contextmanager
def opened_catalog(
    project: Project, root: Path, factory: Source | None, say: Callable[[str], None]
) -> Iterator[Catalog]:
    folder = user_envs.folder_in(root)
    try:
        user_envs.install(folder)
    except Exception as error:
        raise InputError(
            f"src/user_envs cannot be imported: {type(error).__name__}: {error}"
        ) from error
    with closing(LocalWorkers(folder, say)) as workers:
        yield Catalog(root, project.params.compute, workers, {FACTORY: factory} if factory else {})


def _write_report(job: Job, caller: Caller) -> "Report":
    from ppo_anneal.report.files import write_report
    from ppo_anneal.report.report import Report

    project, ablation = job.project, job.project.params.ablation
    studies = list(project.studies.values())
    if caller.judges_configured and not project.host:
        alone = Study(
            CONFIGURED, (project.configured,), StudySection(), ablation.metric, ablation.alpha
        )
        studies.insert(0, alone)
    results = [read_roster(job, study).analyse() for study in studies]
    report = Report(results, ablation.alpha, project.configured.config, caller.command)
    write_report(report, job.workspace.outputs)
    return report
