"""Turn arms into results. Every way into the product comes through here."""

import math
import signal
import statistics
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import FrameType

from ppo_anneal.analysis.results import ArmResult, Run
from ppo_anneal.analysis.table import Row
from ppo_anneal.config.project import Arm
from ppo_anneal.config.run_config import PHASES, Phase
from ppo_anneal.outputs.reader import read_arm, read_blobs, stored_arm
from ppo_anneal.outputs.writer import StageWriter
from ppo_anneal.runner.digests import digest
from ppo_anneal.runner.input_history import InputHistory
from ppo_anneal.runner.keys import chain_of, fingerprint
from ppo_anneal.runner.progress import ProgressDisplay
from ppo_anneal.runner.protocol import Listener, Trainer
from ppo_anneal.runner.queue import PendingRun, RunQueue
from ppo_anneal.runner.reuse import Reuse
from ppo_anneal.runner.store import Store
from ppo_anneal.runner.workers.dispatch import dispatch
from ppo_anneal.runner.workers.pool import Workers

TIMED_SEEDS = 5
SHORT_RUN_SECONDS = 30  # below which starting a new worker process for each run would be felt


class Job:
    """One invocation of the product, with its trainer, store and workers."""

    def __init__(
        self,
        trainer: Trainer,
        store: Store,
        history: InputHistory,
        workers: Callable[[], Workers],
        progress: ProgressDisplay,
        say: Callable[[str], None],
    ) -> None:
        """`workers` is asked only if there is something to train. `say` drops repeats."""
        self.trainer, self.store, self.history, self.progress = trainer, store, history, progress
        self.workers, self.say = workers, say
        self.reuse = Reuse(trainer, store, history, say)
        self.trains = True  # False for a job that only reads what the store holds
        self.interrupted = False
        self.has_good_run = False  # until it has, runs that all fail alike end the job
        self.failures: dict[str, str] = {}  # the cause of each step that it gave up, by its key
        self.unrepeatable: set[str] = set()  # keys that no later job may reuse

    def run_seconds(self, arm: Arm) -> float | None:
        """Return about how long one run keeps a worker busy: by the trainer's estimate, or else as
        the store has it for the first seeds. It is None if neither is known."""
        if (estimate := self.trainer.cost(arm.config).seconds) is not None:
            return estimate
        seconds = self.reuse.stored_seconds(replace(arm, seeds=arm.seeds[:TIMED_SEEDS]))
        return statistics.median(seconds) if seconds else None

    def fingerprint(self, arm: Arm) -> str:
        return fingerprint(self.trainer, self.history, arm)

    def runs_of(self, arm: Arm, phases: Sequence[Phase] = PHASES) -> list[PendingRun]:
        """Return the arm's runs, each before the first of these phases."""
        steps = chain_of(self.trainer, arm.config, tuple(phases))
        return [
            PendingRun(arm, seed, deque(steps), partial(self.trainer.first_blobs, arm.config, seed))
            for seed in arm.seeds
        ]

    @contextmanager
    def stage(
        self,
        writer: StageWriter,
        tracker: Listener,
        phases: Sequence[Phase] | None = None,
        max_hours: float | None = None,
    ) -> Iterator["Stage"]:
        """Open a stage, whose tables are written as it ends.

        Without `phases` it is a study's, which goes through them all. Ctrl-C and SIGTERM then only
        stop its training, so that the study can end on the runs that have finished.
        """
        stage = Stage(self, writer, tracker, phases, max_hours)
        self.progress.log_file = writer.log_file
        try:
            with self._noting_interruptions() if stage.is_study else nullcontext():
                yield stage
                for result in stage.trained.values():
                    if result.runs or result.unscored:
                        arm = replace(result.arm, fingerprint=self.fingerprint(result.arm))
                        written = [each for each in arm.config.phases if each in stage.phases]
                        if result.runs:  # one that extends its outputs skips the earlier phases
                            written = [each for each in written if each in result.runs[0].tables]
                        facts = {**result.facts, **self.reuse.facts(arm)}
                        arm = writer.write(replace(result, arm=arm, facts=facts), written)
                        tracker.written(arm, writer.folders(arm), written)
        finally:
            writer.discard()

    @contextmanager
    def _noting_interruptions(self) -> Iterator[None]:
        """Let a signal only set `interrupted`, so that it cuts no saving short. A second Ctrl-C
        raises as usual. A second SIGTERM does not, since DVC's end repeats the first."""

        def note(number: int, frame: FrameType | None) -> None:
            if self.interrupted and number == signal.SIGINT:
                raise KeyboardInterrupt
            self.interrupted = True
            if callable(handler := before[number]):
                with suppress(KeyboardInterrupt):
                    handler(number, frame)

        before = {}
        if threading.current_thread() is threading.main_thread():
            for number in (int(signal.SIGINT), int(signal.SIGTERM)):
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    before[number] = signal.signal(number, note)
        try:
            yield
        finally:
            for number, handler in before.items():
                if signal.getsignal(number) is note:
                    signal.signal(number, handler)

    def forget_unrepeatable(self) -> None:
        """Remove the runs that no later job may reuse. A job that is cut short keeps them."""
        if self.trains and not self.interrupted:
            for key in self.unrepeatable:
                self.store.remove(key)


class Stage:
    """The `Runner` of a study: it trains arms, and keeps them for one stage's outputs."""

    def __init__(
        self,
        job: Job,
        writer: StageWriter | None,
        tracker: Listener,
        phases: Sequence[Phase] | None = PHASES,
        max_hours: float | None = None,
    ) -> None:
        self.job, self._writer, self._tracker = job, writer, tracker
        self.is_study, self.phases = phases is None, phases or PHASES
        self.trainer, self.show_search = job.trainer, job.progress.searching
        self.trained: dict[str, ArmResult] = {}  # by label
        self.runs_at_once = 1  # as far as it knows: that shows once workers have started
        self._deadline = time.monotonic() + 3600 * (max_hours or math.inf)
        self._stopped = False
        # The runs that have finished, and the seconds that they took, by their arm's label.
        self._timed_runs, self._seconds = Counter[str](), dict[str, float]()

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
        arms = [replace(arm, fingerprint=self._fingerprint(arm)) for arm in arms]
        runs_by_arm = [self._runs_of(arm) for arm in arms]
        runs = [run for each in runs_by_arm for run in each]
        phases = list(dict.fromkeys(step.phase for step in runs[0].steps))
        if job.trains and not self.stopped:
            job.reuse.note_wanted(arms, phases)
        job.progress.begin(arms, phases)
        self._tracker.begin(arms, phases)
        self.carry_out(runs)
        by_work = sorted(runs, key=lambda run: len(run.trained))
        job.progress.end(list({self._identity[run]: run for run in by_work}.values()), phases)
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
        self.carry_out(runs)
        return list(map(self._result, arms, runs_by_arm))

    def carry_out(self, runs: Sequence[PendingRun]) -> None:
        """Take every step that the store does not hold, unless the stage stops first."""
        for run in runs:
            if self._writer and run.arm.config.attempts:
                candidate = digest(run.arm.config.effective())[:8] if run.is_candidate else ""
                run.folder = self._writer.folders(run.arm).run_folder(run.seed, candidate)
        # Equal runs, such as those of your settings and of the baseline, are trained once.
        self._identity = {run: (run.seed, *(step.settings for step in run.steps)) for run in runs}
        self._left = set(self._identity.values())
        self._total = len(self._left)
        self._queue = queue = RunQueue(self._in_order(runs), self)
        if (first_claim := queue.next_claim()) or not queue.is_empty():
            self.runs_at_once = self.job.workers().count
            try:
                dispatch(self.job.workers(), queue, first_claim, self)
            except KeyboardInterrupt:
                if self.job.interrupted or not self.is_study:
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

    def expected_seconds(self, arm: Arm) -> float | None:
        """Return the mean time of the arm's runs, or of all runs, or the trainer's estimate."""
        for label in (arm.label, ""):
            if self._timed_runs[label]:
                return self._seconds[label] / self._timed_runs[label]
        return self.trainer.cost(arm.config).seconds

    def run_out_of_time(self) -> None:
        self.job.say("no more runs are started, since they would not end within max_hours")
        self.stop()

    def stop(self) -> None:
        self._stopped = True

    def empty_folder(self, folder: Path) -> None:
        assert self._writer
        self._writer.empty_run_folder(folder)

    def on_rows(self, run: PendingRun, phase: Phase, rows: list[Row]) -> None:
        if self._writer and not run.is_candidate:
            self.job.progress.rows(run.arm, run.seed, phase, rows)
            self._tracker.rows(run.arm, run.seed, phase, rows)

    def on_phase(self, run: PendingRun, phase: Phase) -> None:
        if self._writer and not run.is_candidate:
            self._writer.add_blobs(run.arm, phase, run.seed, run.parent())

    def on_end(self, run: PendingRun) -> None:
        if not run.failure:
            for label in (run.arm.label, ""):
                self._timed_runs[label] += 1
                self._seconds[label] = self._seconds.get(label, 0) + run.seconds
        self._left.discard(self._identity[run])
        if run.began:
            done = self._total - len(self._left)
            self.job.progress.run_ended(run, done, self._total, self._round_seconds_left())

    def _round_seconds_left(self) -> float | None:
        """Estimate it as if every run took the mean time so far."""
        if not self._timed_runs[""]:
            return None
        mean, running = self._seconds[""] / self._timed_runs[""], self._queue.running()
        under_way = [max(0, mean - (time.monotonic() - run.began)) for run in running]
        waiting = 0 if self.stopped else max(0, len(self._left) - len(running))
        shared = (waiting * mean + sum(under_way)) / self.runs_at_once
        return max(0, min(max(shared, mean * (waiting > 0)), self.seconds_left), *under_way)

    # Going on from the outputs of an earlier stage or job.

    def _fingerprint(self, arm: Arm) -> str:
        assert self._writer
        if self.phases[0] == "evaluate":  # it belongs to whichever training made the checkpoints
            return self._writer.folders(arm).read_manifest("train")["fingerprint"]
        return self.job.fingerprint(arm)

    def _runs_of(self, arm: Arm) -> list[PendingRun]:
        """Past the trainer's first phase, runs start from the checkpoints on disk."""
        assert self._writer
        runs, folders = self.job.runs_of(arm, self.phases), self._writer.folders(arm)
        own_phases = arm.config.phases
        first = own_phases.index(runs[0].steps[0].phase)
        if "train" in self.phases and self._extends_its_outputs(arm):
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
        assert self._writer
        folders = self._writer.folders(arm)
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
