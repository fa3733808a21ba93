"""Carry out a study as a stage, or read back what it has so far, and decide it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ppo_anneal.analysis.formatting import counted
from ppo_anneal.analysis.results import ArmResult
from ppo_anneal.config.project import Arm, Project, Study
from ppo_anneal.config.run_config import PHASES
from ppo_anneal.errors import InputError
from ppo_anneal.outputs.files import write_csv, write_text
from ppo_anneal.outputs.layout import CANDIDATES, ArmFolders, study_folder
from ppo_anneal.outputs.reader import STOPPED, read_candidates, read_study, why_stopped
from ppo_anneal.outputs.writer import StageWriter, write_arm_list
from ppo_anneal.runner.job import Job
from ppo_anneal.runner.machine import worker_count
from ppo_anneal.runner.stage import Stage
from ppo_anneal.study.loop import run_study
from ppo_anneal.study.study_arms import StudyArms

if TYPE_CHECKING:
    from ppo_anneal.outcome.outcome import Outcome

NOT_ENDED, OUT_OF_TIME = "The study has not ended.", "The study stopped at max_hours."


def carry_out(job: Job, study: Study, root: Path, adds_seeds: bool = True) -> StudyArms:
    """Train the study's arms, and write their outputs."""
    folder = study_folder(root, study)
    write_text(folder / STOPPED, NOT_ENDED)  # in case the job is killed
    with Stage(job, StageWriter(root), study.options.max_hours).writing() as stage:
        runs = StudyArms(study, stage)
        run_study(runs, adds_seeds)
    declared = {(arm.task, arm.name) for arm in study.arms}
    made = [each.arm for key, each in runs.results.items() if key not in declared and each.runs]
    write_arm_list(root, study, made)
    if runs.candidates:
        write_csv(folder / CANDIDATES, runs.candidates)
    else:
        (folder / CANDIDATES).unlink(missing_ok=True)
    if not any(each.runs and each.arm.study for each in runs.results.values()):
        write_text(
            root / "models/ablation" / study.name / "_unused.txt", "DVC needs this folder.\n"
        )
    _note_end(folder, stage)
    return runs


def carry_out_without_yours(job: Job, project: Project, root: Path) -> None:
    """Under DVC, the study that judges the user's settings first runs without them, so that a
    change to those reruns no study. It leaves the rest of a budget to the stage `controls`."""
    study, yours = project.host, project.configured
    assert study
    options = study.options
    budget = {
        "max_runs": options.max_runs and options.max_runs - len(yours.seeds),
        "max_hours": _hours_left(job, project, study, [yours]),
    }
    without_yours = replace(study, options=options.model_copy(update=budget))
    carry_out(job, without_yours, root, adds_seeds=not study.has_budget)


def add_yours(job: Job, project: Project, root: Path) -> None:
    """The user's settings join their study, which goes on from the earlier stages' outputs."""
    host, trained = project.host, list[Arm]()
    if host:
        earlier = read_study(root, project, host, with_controls_stage=False)
        candidates = read_candidates(root, host)
        searched = replace(project.configured, seeds=(0,) * sum(row["seeds"] for row in candidates))
        hours = _hours_left(job, project, host, [searched, *(each.arm for each in earlier)])
        job.has_good_run = True  # a control that always crashes must not end the stage
        with Stage(job, StageWriter(root, ArmFolders.in_controls_stage), hours).writing() as stage:
            run_study(StudyArms(project.as_judged(host), stage, earlier, candidates))
        trained = [result.arm for result in stage.trained.values() if result.runs]
        _note_end(study_folder(root, None), stage)
    write_arm_list(root, None, trained)


def _note_end(folder: Path, stage: Stage) -> None:
    if stage.stopped:
        write_text(folder / STOPPED, NOT_ENDED if stage.job.interrupted else OUT_OF_TIME)
    else:
        (folder / STOPPED).unlink(missing_ok=True)


def _hours_left(job: Job, project: Project, study: Study, done: Sequence[Arm]) -> float | None:
    """Take the time of the runs of earlier stages from `max_hours`."""
    if not study.options.max_hours:
        return None
    distinct = {repr(arm.config): arm for arm in sorted(done, key=lambda arm: len(arm.seeds))}
    seconds = sum(len(arm.seeds) * (job.run_seconds(arm) or 0) for arm in distinct.values())
    return max(study.options.max_hours - seconds / _workers(job, project) / 3600, 1e-9)


def _workers(job: Job, project: Project) -> int:
    return worker_count(project.params.compute, [job.trainer.cost(project.configured.config)])


class StoredRuns(Stage):
    """A study's `Runner` that gives the runs that the store holds, and writes nothing."""

    def train(self, arms: Sequence[Arm]) -> list[ArmResult]:
        return self.try_out(arms, PHASES)


def finished_runs(job: Job, project: Project, study: Study, root: Path) -> StudyArms:
    """Read a study that has ended from its outputs."""
    results, candidates = read_study(root, project, study), read_candidates(root, study)
    return StudyArms(
        project.as_judged(study), StoredRuns(job, StageWriter(root)), results, candidates
    )


def runs_so_far(job: Job, project: Project, study: Study, root: Path) -> tuple[StudyArms, str]:
    """Return the runs that a study has by now, and why they are not all, if they are not.

    Outputs that are whole and up to date are taken as they are. Otherwise the study is gone
    through again on what the store holds, up to the first run that has not ended.
    """
    job.trains, job.interrupted, job.has_good_run = False, False, True
    written = None
    with suppress(InputError):  # some of its outputs are missing
        written = finished_runs(job, project, study, root)
        stopped = why_stopped(root, project, study)
        if not all(_is_current(written, arm) for arm in written.study.arms):
            written = None
        elif stopped != NOT_ENDED:
            return written, stopped
    stored = StudyArms(project.as_judged(study), StoredRuns(job, StageWriter(root)))
    run_study(stored)
    if written and _count(written) > _count(stored):  # the code has changed since it was stopped
        return written, NOT_ENDED
    return stored, NOT_ENDED if stored.runner.stopped else ""


def _count(runs: StudyArms) -> int:
    return sum(len(result.runs) for result in runs.everything())


def _is_current(runs: StudyArms, arm: Arm) -> bool:
    stored = runs.results.get((arm.task, arm.name))
    return bool(stored and not arm.config.changes_from(stored.config))


def decide_study(
    job: Job, project: Project, runs: StudyArms, stopped: str, yours: ArmResult | None
) -> "Outcome | None":
    """Decide the study, if a run has ended. `yours` holds the runs of the user's settings."""
    from ppo_anneal.outcome.contest import Circumstances
    from ppo_anneal.outcome.decide import decide

    if not (count := _count(runs)):
        return None
    circumstances = Circumstances(
        runs.candidates,
        {each.arm.label: job.run_seconds(each.arm) for each in runs.results.values()},
        _workers(job, project),
        None if runs.study.named("yours") else yours,
        stopped and f"{stopped} This answer is from the {counted(count, 'run')} that it has.",
        runs.remarks,
    )
    return decide(runs.study, runs.everything(), job.trainer.diagnostics, circumstances)
