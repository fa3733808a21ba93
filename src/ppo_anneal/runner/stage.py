"""One stage of a job: it has arms trained within its time, and then writes their outputs."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial

from ppo_anneal.analysis.results import ArmResult, Run
from ppo_anneal.config.project import Arm
from ppo_anneal.config.run_config import PHASES, Phase
from ppo_anneal.outputs.reader import read_arm, read_blobs, stored_arm
from ppo_anneal.outputs.writer import StageWriter
from ppo_anneal.runner.digests import digest
from ppo_anneal.runner.job import Job
from ppo_anneal.runner.protocol import Listener
from ppo_anneal.runner.queue import PendingRun, RunQueue
from ppo_anneal.runner.workers.dispatch import dispatch

SHORT_RUN_SECONDS = 30  # below which starting a new worker process for each run would be felt
ALL_ARMS = ""  # stands where an arm's label would


class Stage:
    """The `Runner` of a study: it trains arms, and keeps them for one stage's outputs."""

    def __init__(
        self,
        job: Job,
        writer: StageWriter,
        max_hours: float | None = None,
        phases: Sequence[Phase] | None = None,
        tracker: Listener | None = None,
    ) -> None:
        """Without `phases` it is a study's stage, which goes through them all."""
        self.job, self.writer, self.tracker = job, writer, tracker or Listener()
        self._is_study, self._phases = phases is None, phases or PHASES
        self.trainer, self.show_search = job.trainer, job.progress.searching
        self.trained: dict[str, ArmResult] = {}  # by label
        self.runs_at_once = 1  # as far as it knows: that shows once workers have started
        self._deadline = time.monotonic() + 3600 * (max_hours or math.inf)
        self._stopped = False
        self._seconds = defaultdict[str, list[float]](list)  # of each finished run, by its arm

    @contextmanager
    def writing(self) -> Iterator["Stage"]:
        """Write the tables of all that is trained within this block, as it ends.

        In a study, Ctrl-C and SIGTERM meanwhile only stop the training, so that the study can end
        on the runs that have finished.
        """
        self.job.progress.log_file = self.writer.log_file
        try:
            with self.job.noting_interruptions() if self._is_study else nullcontext():
                yield self
                for result in self.trained.values():
                    if result.runs or result.unscored:
                        self._write(result)
        finally:
            self.writer.discard()

    def _write(self, result: ArmResult) -> None:
        arm = replace(result.arm, fingerprint=self.job.fingerprint(result.arm))
        phases = [each for each in arm.config.phases if each in self._phases]
        if result.runs:  # one that extends its outputs skips the earlier phases
            phases = [each for each in phases if each in result.runs[0].tables]
        facts = {**result.facts, **self.job.reuse.facts(arm)}
        arm = self.writer.write(replace(result, arm=arm, facts=facts), phases)
        self.tracker.written(arm, self.writer.folders(arm), phases)

    @property
    def stopped(self) -> bool:
        """Say whether it will train nothing more. It still returns what the store holds."""
        return self._stopped or self.job.interrupted

    @property
    def seconds_left(self) -> float:
        """The time until `max_hours` have passed, which is infinite without that."""
        return self._deadline - time.monotonic()

    def train(self, arms: Sequence[Arm]) -> list[ArmResult]:
        """Return a result for each arm, with the runs that finished or failed."""
        job = self.job
        arms = [replace(arm, fingerprint=job.fingerprint(arm)) for arm in arms]
        runs_by_arm = [self._runs_of(arm) for arm in arms]
        runs = [run for each in runs_by_arm for run in each]
        phases = list(dict.fromkeys(step.phase for step in runs[0].steps))
        if job.trains and not self.stopped:
            job.reuse.note_wanted(arms, phases)
        job.progress.begin(arms, phases)
        self.tracker.begin(arms, phases)
        self._carry_out(runs)
        job.progress.end(runs, phases)
        results = list(map(self._result, arms, runs_by_arm))
        for result in results:
            if job.trains and result.runs:
                job.reuse.note_used(result.arm)
            earlier = self.trained.get(result.arm.label)
            self.trained[result.arm.label] = earlier.with_more_seeds(result) if earlier else result
        return results

    def try_out(self, arms: Sequence[Arm], phases: Sequence[Phase]) -> list[ArmResult]:
        """Do as `train` does, for a search's candidates, whose tables are not written."""
        runs_by_arm = [self.job.runs_of(arm, phases) for arm in arms]
        runs = [run for each in runs_by_arm for run in each]
        for run in runs:
            run.is_candidate = True
        self._carry_out(runs)
        return list(map(self._result, arms, runs_by_arm))

    def _carry_out(self, runs: Sequence[PendingRun]) -> None:
        """Take every step that the store does not hold, unless the stage stops first."""
        for run in runs:
            if run.arm.config.attempts:
                candidate = digest(run.arm.config.effective())[:8] if run.is_candidate else ""
                run.folder = self.writer.folders(run.arm).run_folder(run.seed, candidate)
        queue = RunQueue(self._in_order(runs), self)
        if (first_claim := queue.next_claim()) or not queue.is_empty():
            self.runs_at_once = self.job.workers().count
            try:
                dispatch(self.job.workers(), queue, first_claim, self)
            except KeyboardInterrupt:
                if self.job.interrupted or not self._is_study:
                    raise
                self.job.interrupted = True
            if self.job.interrupted:
                self.job.say(
                    "interrupted: answering from the runs that have finished (Ctrl-C again quits)"
                )
                self.job.workers().close()
                queue.abandon()

    def _in_order(self, runs: Sequence[PendingRun]) -> list[PendingRun]:
        """Order them seed by seed, so that the arms are level whenever the stage stops.

        Short runs that need different worker processes go one kind of process after the other.
        """
        kinds: dict[str, int] = {}
        turns = {}
        for arm in {id(run.arm): run.arm for run in runs}.values():
            is_short = (self.trainer.cost(arm.config).seconds or math.inf) < SHORT_RUN_SECONDS
            kind = self.trainer.inputs(arm.config).context.identity if is_short else ""
            turns[id(arm)] = kinds.setdefault(kind, len(kinds))
        return sorted(runs, key=lambda run: (turns[id(run.arm)], run.seed))

    def _result(self, arm: Arm, runs: Sequence[PendingRun]) -> ArmResult:
        ended = tuple(Run(run.seed, run.tables, run.late_reads) for run in runs if run.has_ended)
        unfinished = tuple(
            Run(run.seed, {}, state="unfinished", note="it was started, and has not ended")
            for run in runs
            if run.started and not run.has_ended
        )
        arm = replace(arm, seeds=tuple(run.seed for run in ended))
        return ArmResult(arm, ended, self.trainer.facts(arm.config), unfinished)

    # What the queue asks and tells.

    def may_train(self, run: PendingRun) -> bool:
        """Once time is up, a run that this job has begun still takes its other steps."""
        if not self.job.trains or self.job.interrupted:
            return False
        return not self._stopped or bool(run.trained or run.crashes)

    def has_time_for(self, run: PendingRun) -> bool:
        left = self.seconds_left
        return left == math.inf or (self.expected_seconds(run.arm) or 0) <= left

    def note_finished(self, run: PendingRun) -> None:
        for label in (run.arm.label, ALL_ARMS):
            self._seconds[label].append(run.seconds)

    def mean_seconds(self, label: str = ALL_ARMS) -> float | None:
        seconds = self._seconds[label]
        return sum(seconds) / len(seconds) if seconds else None

    def expected_seconds(self, arm: Arm) -> float | None:
        """Return the mean time of the arm's runs, or of all runs, or the trainer's estimate."""
        for label in (arm.label, ALL_ARMS):
            if self._seconds[label]:
                return self.mean_seconds(label)
        return self.trainer.cost(arm.config).seconds

    def stop(self) -> None:
        self._stopped = True

    # Going on from the outputs of an earlier stage or job.

    def _runs_of(self, arm: Arm) -> list[PendingRun]:
        """Past the trainer's first phase, runs start from the checkpoints on disk."""
        runs, folders = self.job.runs_of(arm, self._phases), self.writer.folders(arm)
        own_phases = arm.config.phases
        first = own_phases.index(runs[0].steps[0].phase)
        if "train" in self._phases and self._extends_its_outputs(arm):
            for run, earlier in zip(runs, read_arm(folders, arm).runs, strict=True):
                while run.steps[0].config != arm.config or run.steps[0].phase != "train":
                    run.steps.popleft()
                run.first_blobs = partial(read_blobs, folders, "train", run.seed)
                run.rows["train"] = list(earlier.table("train").rows())
        elif first:
            for run in runs:
                run.first_blobs = partial(read_blobs, folders, own_phases[first - 1], run.seed)
        return runs

    def _extends_its_outputs(self, arm: Arm) -> bool:
        """Say whether it goes on from the files of a shorter run, which the store may have lost."""
        folders = self.writer.folders(arm)
        if arm.study or not arm.config.extends() or not folders.manifest("train").exists():
            return False
        stored = stored_arm(folders, arm)[0]
        shorter = arm.config.with_length_of(stored.config)
        # Two extensions differ from one, so what can be repeated starts from the first run.
        if shorter.extends() and self.trainer.inputs(shorter).deterministic:
            return False
        is_shorter = len(shorter.progress_points()) < len(arm.config.progress_points())
        return is_shorter and stored.fingerprint == self.job.fingerprint(
            replace(arm, config=shorter)
        )
