"""Turn arms into results. Every way into the product comes through here."""

import statistics
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from ppo_anneal.analysis.results import ArmResult, LearnerResult
from ppo_anneal.analysis.table import Table
from ppo_anneal.config.project import Arm
from ppo_anneal.config.run_config import PHASES, Phase
from ppo_anneal.outputs.reader import read_arm, read_blobs, stored_arm
from ppo_anneal.outputs.writer import StageWriter
from ppo_anneal.runner.input_history import InputHistory
from ppo_anneal.runner.keys import chain_of, fingerprint
from ppo_anneal.runner.learners import Learner, LearnerQueue
from ppo_anneal.runner.listener import Listener
from ppo_anneal.runner.progress import ProgressDisplay
from ppo_anneal.runner.store import Store
from ppo_anneal.runner.workers.dispatch import dispatch
from ppo_anneal.runner.workers.pool import Workers
from ppo_anneal.trainers.protocol import Row, Trainer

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
        self._unrepeatable: set[str] = set()

    def learner_seconds(self, arm: Arm) -> float | None:
        """About how long one learner keeps a worker busy: by the trainer's estimate, or else as the
        store has it for the first seeds. None if neither is known."""
        if (estimate := self.trainer.cost(arm.config).seconds) is not None:
            return estimate
        learners = self.learners_of(replace(arm, seeds=arm.seeds[:TIMED_SEEDS]))
        entries = [self.store.get(learner.key()) for learner in learners]
        seconds = [entry.seconds for entry in entries if entry and entry.finished]
        return statistics.median(seconds) if seconds else None

    def fingerprint(self, arm: Arm) -> str:
        return fingerprint(self.trainer, self.history, arm)

    def learners_of(self, arm: Arm, phases: Sequence[Phase] = PHASES) -> list[Learner]:
        """From the trainer's first phase on."""
        steps = chain_of(self.trainer, arm.config, tuple(phases))
        return [
            Learner(arm, seed, deque(steps), partial(self.trainer.first_blobs, arm.config, seed))
            for seed in arm.seeds
        ]

    def run(
        self,
        learners: Sequence[Learner],
        writer: StageWriter | None = None,
        listeners: Sequence[Listener] = (),
    ) -> list[LearnerResult]:
        """Take every step that the store does not hold. It returns their results, in order."""
        tables: dict[Learner, dict[Phase, Table]] = {learner: {} for learner in learners}

        def on_rows(learner: Learner, phase: Phase, rows: list[Row]) -> None:
            for listener in listeners:
                listener.rows(learner.arm, learner.seed, phase, rows)

        def on_phase(learner: Learner, phase: Phase) -> None:
            tables[learner][phase] = Table.of(learner.rows.pop(phase))
            if writer:
                writer.add_blobs(learner.arm, phase, learner.seed, learner.parent())

        queue = LearnerQueue(
            learners, self.trainer, self.store, self.history, on_rows, on_phase, self.say
        )
        if (first_batch := queue.next_batch()) or not queue.is_empty():
            dispatch(self._workers(), queue, first_batch)
        self._unrepeatable |= queue.unrepeatable
        for learner in learners:
            if learner.failure:
                tables[learner] = _failed_tables(learner)
        return [LearnerResult(each.seed, tables[each], each.late_reads) for each in learners]

    def results(self, arms: Sequence[Arm], learners: Sequence[LearnerResult]) -> list[ArmResult]:
        """From what `run` returned for the learners of these arms."""
        remaining = iter(learners)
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
        live: bool = True,
    ) -> Iterator["Stage"]:
        """What it trains is written as it ends. Only arms that get no more seeds can be `live`."""
        stage = Stage(self, writer, tracker if live else Listener(), phases)
        try:
            yield stage
            for result in stage.trained.values():
                result = replace(
                    result, arm=replace(result.arm, fingerprint=self.fingerprint(result.arm))
                )
                written = list(result.learners[0].tables)
                arm = writer.write(result, written)
                if live and not arm.control_of:  # the report publishes the others
                    tracker.written(arm, writer.folders(arm), written)
        finally:
            writer.discard()

    def forget_unrepeatable(self) -> None:
        """Call it on success. Until then they are kept, so that the job can resume."""
        for key in self._unrepeatable:
            self.store.remove(key)


def _failed_tables(learner: Learner) -> dict[Phase, Table]:
    """It counts as diverged from the start, so nothing depends on how far it had been saved."""
    config = learner.arm.config
    tables = dict.fromkeys(config.phases, Table())
    row = {"update": 0, "step": (config.row_steps() or [0])[0], "diverged": learner.failure}
    return tables | {"train": Table.of([row])}


class Stage:
    """The `Runner` of a study: it trains arms, and keeps them for one stage's outputs."""

    def __init__(
        self, job: Job, writer: StageWriter, tracker: Listener, phases: Sequence[Phase]
    ) -> None:
        self._job, self._writer, self._tracker, self._phases = job, writer, tracker, phases
        self.trainer, self.show_search = job.trainer, job.progress.searching
        self.trained: dict[str, ArmResult] = {}  # by label

    def train(self, arms: Sequence[Arm]) -> list[ArmResult]:
        job = self._job
        arms = [replace(arm, fingerprint=self._fingerprint(arm)) for arm in arms]
        learners = [learner for arm in arms for learner in self._learners_of(arm)]
        phases = list(dict.fromkeys(step.phase for step in learners[0].steps))
        listeners: list[Listener] = [job.progress]
        if not any(arm.control_of for arm in arms):
            listeners.append(self._tracker)
        for listener in listeners:
            listener.begin(arms, phases)
        results = job.results(arms, job.run(learners, self._writer, listeners))
        reused = {phase: sum(phase not in each.trained for each in learners) for phase in phases}
        for listener in listeners:
            listener.end(reused)
        for result in results:
            job.history.note_use(job.trainer.inputs(result.config))
            earlier = self.trained.get(result.arm.label)
            self.trained[result.arm.label] = earlier.with_more_seeds(result) if earlier else result
        return results

    def try_out(self, arms: Sequence[Arm], phases: Sequence[Phase]) -> list[ArmResult]:
        learners = [learner for arm in arms for learner in self._job.learners_of(arm, phases)]
        return self._job.results(arms, self._job.run(learners))

    def _fingerprint(self, arm: Arm) -> str:
        if self._phases[0] == "evaluate":  # it belongs to whichever training made the checkpoints
            return self._writer.folders(arm).read_manifest("train")["fingerprint"]
        return self._job.fingerprint(arm)

    def _learners_of(self, arm: Arm) -> list[Learner]:
        """Past the trainer's first phase, they start from the checkpoints on disk."""
        learners, folders = self._job.learners_of(arm, self._phases), self._writer.folders(arm)
        own_phases = arm.config.phases
        first = own_phases.index(learners[0].steps[0].phase)
        if "train" in self._phases and self._extends_its_outputs(arm):
            for learner, earlier in zip(learners, read_arm(folders, arm).learners, strict=True):
                while learner.steps[0].config != arm.config or learner.steps[0].phase != "train":
                    learner.steps.popleft()
                learner.first_blobs = partial(read_blobs, folders, "train", learner.seed)
                learner.rows["train"] = list(earlier.table("train").rows())
        elif first:
            for learner in learners:
                learner.first_blobs = partial(
                    read_blobs, folders, own_phases[first - 1], learner.seed
                )
        return learners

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
