"""Check the settings, then run some stages: the one way in for DVC, commands and Python."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ppo_anneal.config.overrides import train_command
from ppo_anneal.config.project import CONFIGURED, Arm, Project, Study, StudySection
from ppo_anneal.config.run_config import PHASES, Phase
from ppo_anneal.outputs.files import write_csv
from ppo_anneal.outputs.layout import CANDIDATES, ArmFolders, study_folder
from ppo_anneal.outputs.reader import read_arm, read_candidates, read_study
from ppo_anneal.outputs.writer import StageWriter, write_arm_list, write_unused_phase
from ppo_anneal.pipeline.exits import warning_once
from ppo_anneal.pipeline.open_project import OpenProject, open_project
from ppo_anneal.pipeline.preflight import check_project
from ppo_anneal.runner.job import Job
from ppo_anneal.runner.listener import Listener
from ppo_anneal.runner.machine import worker_count
from ppo_anneal.runner.progress import ProgressDisplay
from ppo_anneal.runner.workspace import Workspace, open_store
from ppo_anneal.study.loop import run_study
from ppo_anneal.study.study_arms import StudyArms, analyse
from ppo_anneal.tracking.sync import sync
from ppo_anneal.tracking.tracker import Tracker

if TYPE_CHECKING:
    from ppo_anneal.report.report import Report

EVERY_STAGE = (*PHASES, "ablate", "controls", "report")


@dataclass(frozen=True)
class RunOptions:
    """How DVC, the commands and Python differ."""

    # More problems with the settings, such as those that only matter under DVC.
    more_problems: Callable[[Project], list[str]] = lambda project: []
    # The folder for the outputs. It is asked once the settings have passed their checks.
    claim_outputs: Callable[[Project, Job], Path] = lambda project, job: Path()
    command: Callable[[Arm], str] = train_command  # what trains an arm, for the user to paste
    python_objects: Mapping[str, Any] | None = None  # see `open_project`
    judges_configured: bool = True  # whether the configured run joins a study
    tracks: bool = True


def run(settings: Mapping[str, Any], stages: Sequence[str], options: RunOptions) -> "Report | None":
    """`stages` are named as in dvc.yaml, and `ablate` means every study. It returns any report."""
    say = warning_once()
    with ExitStack() as stack:
        opened = stack.enter_context(checked(settings, options, say))
        project, trainer, home = opened.project, opened.trainer, Workspace.here().home
        phases = [phase for phase in PHASES if phase in stages]
        studies = [
            study
            for study in project.studies.values()
            if "ablate" in stages or f"ablate@{study.name}" in stages
        ]
        starting = [arm for study in studies for arm in study.arms]
        if project.configured.config.phases[0] in phases:
            starting.append(project.configured)
        for arm in starting:
            trainer.load_data(arm.config)

        store = stack.enter_context(open_store(home, project.params.compute.store_gb, say))
        progress = stack.enter_context(ProgressDisplay(say))
        job = Job(trainer, store, opened.history, opened.workers, progress, say)
        root = options.claim_outputs(project, job)
        tracker = stack.enter_context(Tracker(project.params.tracking, home, root, say))
        # Opening MLflow takes seconds. So only training is streamed, and the report adds the rest.
        listener = tracker if options.tracks and "train" in phases else Listener()
        if phases:
            _run_configured(job, project.configured, phases, root, listener)
        for study in studies:
            _run_ablate(job, study, root)
        if "controls" in stages:
            _run_controls(job, project, root)
        report = None
        if "report" in stages:
            if options.tracks:  # MLflow opens meanwhile
                tracker.submit(lambda publisher: None)
            report = _run_report(job, project, root, options)
            if options.tracks:  # also what DVC restored from its cache, for which no code ran
                tracker.submit(lambda publisher: sync(publisher, project, root, say))
        job.forget_unrepeatable()
        return report


def run_and_print(
    settings: Mapping[str, Any], stages: Sequence[str], options: RunOptions
) -> "Report":
    """For stages that end in the report."""
    report = run(settings, stages, options)
    from ppo_anneal.report.terminal import print_report

    assert report
    print_report(report)
    return report


@contextmanager
def checked(
    settings: Mapping[str, Any], options: RunOptions, say: Callable[[str], None]
) -> Iterator[OpenProject]:
    """Raises one error that lists every problem."""
    with open_project(settings, say, options.python_objects) as opened:
        project = replace(opened.project, judges_configured=options.judges_configured)
        problems = opened.problems + options.more_problems(project)
        for remark in check_project(project, opened.trainer, problems):
            say(remark)
        yield replace(opened, project=project)


def _run_configured(job: Job, arm: Arm, phases: list[Phase], root: Path, tracker: Listener) -> None:
    used = [phase for phase in phases if phase in arm.config.phases]
    if not used:
        write_unused_phase(ArmFolders.of(root, arm), phases[0])
        return
    with job.stage(StageWriter(root), tracker, used) as stage:
        stage.train([arm])


def _run_ablate(job: Job, study: Study, root: Path) -> None:
    """The study without the configured run, so that a change to that one reruns no study."""
    with job.stage(StageWriter(root), Listener(), max_hours=study.options.max_hours) as stage:
        arms = StudyArms(study, stage)
        run_study(arms)
    declared = {(arm.task, arm.name) for arm in study.arms}
    if study.options.controls or study.options.search:
        write_arm_list(
            root, study, (each.arm for key, each in arms.results.items() if key not in declared)
        )
    if arms.candidates:
        write_csv(study_folder(root, study) / CANDIDATES, arms.candidates)


def _run_controls(job: Job, project: Project, root: Path) -> None:
    """The configured run joins its study, which goes on from the outputs of the earlier stages."""
    writer = StageWriter(root, ArmFolders.in_controls_stage)
    with job.stage(writer, Listener()) as stage:
        if host := project.host:
            earlier = read_study(root, project, host, with_controls_stage=False)
            run_study(
                StudyArms(project.as_judged(host), stage, earlier, read_candidates(root, host))
            )
    write_arm_list(root, None, (result.arm for result in stage.trained.values()))


def _run_report(job: Job, project: Project, root: Path, options: RunOptions) -> "Report":
    from ppo_anneal.report.files import write_report
    from ppo_anneal.report.report import Report

    ablation, configured, results = project.params.ablation, project.configured, []
    if project.judges_configured and not project.host:
        alone = Study(CONFIGURED, (configured,), StudySection(), ablation.metric, ablation.alpha)
        results.append(
            analyse(alone, [read_arm(ArmFolders.of(root, configured), configured)], job.trainer)
        )
    for study in project.studies.values():
        members, candidates = read_study(root, project, study), read_candidates(root, study)
        result = analyse(project.as_judged(study), members, job.trainer, candidates)
        seconds = {key: job.run_seconds(each.arm) for key, each in result.results.items()}
        workers = worker_count(project.params.compute, [job.trainer.cost(study.arms[0].config)])
        results.append(replace(result, run_seconds=seconds, workers=workers))
    report = Report(results, ablation.alpha, configured.config, options.command)
    write_report(report, root)
    return report
