"""Turn arms into results. Every way into the product comes through here."""

import statistics
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from ppo_anneal.analysis.results import ArmResult, Run
from ppo_anneal.analysis.table import Row, Table
from ppo_anneal.config.project import Arm
from ppo_anneal.config.run_config import PHASES, Phase
from ppo_anneal.outputs.reader import read_arm, read_blobs, stored_arm
from ppo_anneal.outputs.writer import StageWriter
from ppo_anneal.runner.input_history import InputHistory
from ppo_anneal.runner.keys import chain_of, fingerprint
from ppo_anneal.runner.listener import Listener
from ppo_anneal.runner.progress import ProgressDisplay
from ppo_anneal.runner.protocol import Trainer
from ppo_anneal.runner.queue import PendingRun, RunQueue
from ppo_anneal.runner.reuse import Reuse
from ppo_anneal.runner.store import Store
from ppo_anneal.runner.workers.dispatch import dispatch
from ppo_anneal.runner.workers.pool import Workers

TIMED_SEEDS = 5


class Job:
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
        self._workers, self.say = workers, say
        self.reuse = Reuse(trainer, store, history, say)
        self.trains = True  # False for a job that only reads what the store holds
        self.interrupted = False
        self._unrepeatable: set[str] = set()

    def run_seconds(self, arm: Arm) -> float | None:
        """About how long one run keeps a worker busy: by the trainer's estimate, or else as the
        store has it for the first seeds. None if neither is known."""
        if (estimate := self.trainer.cost(arm.config).seconds) is not None:
            return estimate
        runs = self.runs_of(replace(arm, seeds=arm.seeds[:TIMED_SEEDS]))
        entries = [self.store.get(run.key()) for run in runs]
        seconds = [entry.seconds for entry in entries if entry and entry.finished]
        return statistics.median(seconds) if seconds else None

    def fingerprint(self, arm: Arm) -> str:
        return fingerprint(self.trainer, self.history, arm)

    def runs_of(self, arm: Arm, phases: Sequence[Phase] = PHASES) -> list[PendingRun]:
        """From the trainer's first phase on."""
        steps = chain_of(self.trainer, arm.config, tuple(phases))
        return [
            PendingRun(arm, seed, deque(steps), partial(self.trainer.first_blobs, arm.config, seed))
            for seed in arm.seeds
        ]

    def run(
        self,
        runs: Sequence[PendingRun],
        writer: StageWriter | None = None,
        listeners: Sequence[Listener] = (),
    ) -> list[Run]:
        """Take every step that the store does not hold. It returns their results, in order."""
        tables: dict[PendingRun, dict[Phase, Table]] = {run: {} for run in runs}

        def on_rows(run: PendingRun, phase: Phase, rows: list[Row]) -> None:
            for listener in listeners:
                listener.rows(run.arm, run.seed, phase, rows)

        def on_phase(run: PendingRun, phase: Phase) -> None:
            tables[run][phase] = Table.of(run.rows.pop(phase))
            if writer:
                writer.add_blobs(run.arm, phase, run.seed, run.parent())

        queue = RunQueue(runs, self.trainer, self.store, self.reuse, on_rows, on_phase, self.say)
        if (first_claim := queue.next_claim()) or not queue.is_empty():
            dispatch(self._workers(), queue, first_claim)
        self._unrepeatable |= queue.unrepeatable
        for run in runs:
            if run.failure:
                tables[run] = _failed_tables(run)
        return [Run(each.seed, tables[each], each.late_reads) for each in runs]

    def results(self, arms: Sequence[Arm], runs: Sequence[Run]) -> list[ArmResult]:
        """From what `run` returned for the runs of these arms."""
        remaining = iter(runs)
        return [
            ArmResult(
                arm, tuple(next(remaining) for _ in arm.seeds), self.trainer.facts(arm.config)
            )
            for arm in arms
        ]

    @contextmanager
    def stage(
        self,
        writer: StageWriter,
        tracker: Listener,
        phases: Sequence[Phase] = PHASES,
        max_hours: float | None = None,
    ) -> Iterator["Stage"]:
        """What it trains is written as it ends."""
        stage = Stage(self, writer, tracker, phases)
        try:
            yield stage
            for result in stage.trained.values():
                result = replace(
                    result, arm=replace(result.arm, fingerprint=self.fingerprint(result.arm))
                )
                written = list(result.runs[0].tables)
                arm = writer.write(result, written)
                tracker.written(arm, writer.folders(arm), written)
        finally:
            writer.discard()

    def forget_unrepeatable(self) -> None:
        """Call it on success. Until then they are kept, so that the job can resume."""
        for key in self._unrepeatable:
            self.store.remove(key)


def _failed_tables(run: PendingRun) -> dict[Phase, Table]:
    """It counts as diverged from the start, so nothing depends on how far it had been saved."""
    config = run.arm.config
    tables = dict.fromkeys(config.phases, Table())
    row = {"update": 0, "step": (config.row_steps() or [0])[0], "diverged": run.failure}
    return tables | {"train": Table.of([row])}


class Stage:
    """The `Runner` of a study: it trains arms, and keeps them for one stage's outputs."""

    def __init__(
        self, job: Job, writer: StageWriter, tracker: Listener, phases: Sequence[Phase]
    ) -> None:
        self._job, self._writer, self._tracker, self._phases = job, writer, tracker, phases
        self.trainer, self.show_search = job.trainer, job.progress.searching
        self.trained: dict[str, ArmResult] = {}  # by label
        self.stopped = False  # whether it will train nothing more

    def train(self, arms: Sequence[Arm]) -> list[ArmResult]:
        job = self._job
        arms = [replace(arm, fingerprint=self._fingerprint(arm)) for arm in arms]
        runs = [run for arm in arms for run in self._runs_of(arm)]
        phases = list(dict.fromkeys(step.phase for step in runs[0].steps))
        listeners = [job.progress, self._tracker]
        job.reuse.note_wanted(arms, phases)
        for listener in listeners:
            listener.begin(arms, phases)
        results = job.results(arms, job.run(runs, self._writer, listeners))
        reused = {phase: sum(phase not in each.trained for each in runs) for phase in phases}
        for listener in listeners:
            listener.end(reused)
        for result in results:
            job.reuse.note_used(result.arm)
            earlier = self.trained.get(result.arm.label)
            self.trained[result.arm.label] = earlier.with_more_seeds(result) if earlier else result
        return results

    def try_out(self, arms: Sequence[Arm], phases: Sequence[Phase]) -> list[ArmResult]:
        runs = [run for arm in arms for run in self._job.runs_of(arm, phases)]
        return self._job.results(arms, self._job.run(runs))

    def _fingerprint(self, arm: Arm) -> str:
        if self._phases[0] == "evaluate":  # it belongs to whichever training made the checkpoints
            return self._writer.folders(arm).read_manifest("train")["fingerprint"]
        return self._job.fingerprint(arm)

    def _runs_of(self, arm: Arm) -> list[PendingRun]:
        """Past the trainer's first phase, they start from the checkpoints on disk."""
        runs, folders = self._job.runs_of(arm, self._phases), self._writer.folders(arm)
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
        """Whether it goes on from the files of a shorter run, which the store may have lost."""
        folders = self._writer.folders(arm)
        if arm.study or not arm.config.extends() or not folders.manifest("train").exists():
            return False
        stored = stored_arm(folders, arm)[0]
        shorter = arm.config.with_length_of(stored.config)
        # Two extensions differ from one, so what can be repeated starts from the first run.
        if shorter.extends() and self._job.trainer.inputs(shorter).deterministic:
            return False
        is_shorter = len(shorter.progress_points()) < len(arm.config.progress_points())
        return is_shorter and stored.fingerprint == self._job.fingerprint(
            replace(arm, config=shorter)
        )
