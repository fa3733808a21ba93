"""Take runs through their chains of phases: reuse what the store holds, and train the rest."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from ppo_anneal.analysis.table import Row
from ppo_anneal.config.project import Arm
from ppo_anneal.config.run_config import Phase
from ppo_anneal.errors import InputError, RunError
from ppo_anneal.outputs.layout import Blobs
from ppo_anneal.runner.keys import Step
from ppo_anneal.runner.protocol import Trainer
from ppo_anneal.runner.reuse import Reuse
from ppo_anneal.runner.store import Entry, Store
from ppo_anneal.runner.workers.context import Context
from ppo_anneal.runner.workers.slices import Slice, Start


@dataclass(eq=False)
class PendingRun:
    """One arm on one seed, on its way."""

    arm: Arm
    seed: int
    steps: deque[Step]  # those still to take
    first_blobs: Callable[[], Blobs]  # read when needed, since all may not fit in memory at once
    blobs: Blobs | None = None  # what its last step left
    rows: dict[Phase, list[Row]] = field(default_factory=dict)
    trained: set[Phase] = field(default_factory=set)  # those that the store did not hold
    late_reads: dict[str, str] = field(default_factory=dict)
    failure: str | None = None  # what ended it early, if its arm may fail

    def parent(self) -> Blobs:
        if self.blobs is None:
            self.blobs = self.first_blobs()
        return self.blobs

    def key(self) -> str:
        """Of its next step."""
        return self.steps[0].key(self.seed, self.parent())


@dataclass(eq=False)
class Claim:
    """A step that this job is training, for all the runs that need it."""

    key: str
    entry: Entry
    runs: list[PendingRun]


class RunQueue:
    """A run takes all its steps before another starts, so nothing needs to stay in the store."""

    def __init__(
        self,
        runs: Sequence[PendingRun],
        trainer: Trainer,
        store: Store,
        reuse: Reuse,
        on_rows: Callable[[PendingRun, Phase, list[Row]], None],
        on_phase: Callable[[PendingRun, Phase], None],
        say: Callable[[str], None],
    ) -> None:
        """`on_rows` gets rows once they are saved, and `on_phase` a run that has ended one."""
        self._waiting = deque(runs)
        self._trainer, self._store, self._reuse = trainer, store, reuse
        self._on_rows, self._on_phase, self._say = on_rows, on_phase, say
        self._claims: dict[str, Claim] = {}
        self.unrepeatable: set[str] = set()  # keys that no later job may reuse

    def is_empty(self) -> bool:
        return not self._waiting

    def next_claim(self) -> Claim | None:
        """Steps are claimed as late as possible, since another job may get there first."""
        claim, held_elsewhere = None, []
        while self._waiting and not claim:
            run = self._waiting.popleft()
            key = run.key()
            if key in self._claims:
                self._join(self._claims[key], run)
            elif self._store.claim(key):
                claim = self._begin(key, run)
            else:
                held_elsewhere.append(run)
        self._waiting += held_elsewhere
        if held_elsewhere and not claim:
            self._say("waiting for another job, which is training the same runs")
        return claim

    def context(self, claim: Claim) -> Context:
        return self._trainer.inputs(claim.runs[0].steps[0].config).context

    def start(self, claim: Claim) -> Start:
        run = claim.runs[0]
        step = run.steps[0]
        task = self._trainer.task(step.config, step.phase, run.seed)
        return Start(task, run.parent(), claim.entry.blobs)

    def save(self, claim: Claim, piece: Slice) -> None:
        entry, step = claim.entry, claim.runs[0].steps[0]
        entry.reads |= self._reuse.late_reads(piece.reads, self.context(claim))
        entry.add_rows(piece.rows)
        entry.seconds += piece.seconds
        entry.blobs, entry.finished = piece.blobs, piece.finished
        entry.deterministic &= (
            piece.deterministic and self._trainer.inputs(step.config).deterministic
        )
        entry.notes = list(dict.fromkeys([*entry.notes, *piece.notes]))
        self._store.put(claim.key, entry)
        claim.runs[0].trained.add(step.phase)
        for run in claim.runs:
            self._add_rows(run, piece.rows)
        self._look_at(claim)

    def fail(self, claim: Claim, error: InputError | RunError) -> None:
        """It ends the job, unless only a search's runs are lost. An `InputError` always does,
        since it is no fault of some settings."""
        for run in claim.runs:
            if isinstance(error, InputError) or not run.arm.may_fail:
                raise type(error)(f"{run.arm.label}, seed {run.seed}: {error}") from error
        self._store.release(claim.key)
        del self._claims[claim.key]
        for run in claim.runs:
            run.failure, run.blobs, run.rows = " ".join(str(error).split()), {}, {}

    def _begin(self, key: str, run: PendingRun) -> Claim | None:
        """None if the store holds the step whole."""
        entry = self._reuse.entry_for(run.steps[0], run.seed, run.parent())
        claim = self._claims[key] = Claim(key, entry or Entry(), [])
        self._join(claim, run)
        if entry and entry.finished:
            self._look_at(claim)
            return None
        if entry:
            self._say("resuming from where an earlier run stopped")
        return claim

    def _join(self, claim: Claim, run: PendingRun) -> None:
        claim.runs.append(run)
        self._add_rows(run, list(claim.entry.rows()))

    def _add_rows(self, run: PendingRun, rows: list[Row]) -> None:
        phase = run.steps[0].phase
        run.rows.setdefault(phase, []).extend(rows)
        if rows:
            self._on_rows(run, phase, rows)

    def _look_at(self, claim: Claim) -> None:
        """Pass on what its entry says. Once that is finished, its runs take their next step."""
        entry = claim.entry
        for note in entry.notes:
            self._say(note)
        if not entry.deterministic:
            self.unrepeatable.add(claim.key)
        if not entry.finished:
            return
        self._store.release(claim.key)
        del self._claims[claim.key]
        for run in reversed(claim.runs):
            step = run.steps.popleft()
            self._reuse.note_finished(step, entry)
            run.blobs = entry.blobs
            run.late_reads |= entry.reads
            if not run.steps or run.steps[0].phase != step.phase:
                self._on_phase(run, step.phase)
            if run.steps:
                self._waiting.appendleft(run)
            else:
                run.blobs = {}
