"""Take learners through their chains of phases: reuse what the store holds, and train the rest."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from ppo_anneal.config.project import Arm
from ppo_anneal.config.run_config import Phase
from ppo_anneal.errors import InputError, RunError
from ppo_anneal.runner.input_history import InputHistory, why_new
from ppo_anneal.runner.input_names import in_words
from ppo_anneal.runner.keys import Step
from ppo_anneal.runner.store import Entry, Store
from ppo_anneal.runner.workers.context import Context
from ppo_anneal.runner.workers.slices import Slice, Start
from ppo_anneal.trainers.protocol import Blobs, Row, Trainer


@dataclass(eq=False)
class Learner:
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
    alone: bool = False  # it was in a batch that failed

    def parent(self) -> Blobs:
        if self.blobs is None:
            self.blobs = self.first_blobs()
        return self.blobs

    def key(self) -> str:
        """Of its next step."""
        return self.steps[0].key(self.seed, self.parent())


@dataclass(eq=False)
class Claim:
    """A step that this job is training, for all the learners that need it."""

    key: str
    entry: Entry
    learners: list[Learner]


class LearnerQueue:
    """It implements the `Queue` of `dispatch`. A learner takes all its steps before another starts,
    so nothing needs to stay in the store."""

    def __init__(
        self,
        learners: Sequence[Learner],
        trainer: Trainer,
        store: Store,
        history: InputHistory,
        on_rows: Callable[[Learner, Phase, list[Row]], None],
        on_phase: Callable[[Learner, Phase], None],
        say: Callable[[str], None],
    ) -> None:
        """`on_rows` gets rows once they are saved, and `on_phase` a learner that has ended one."""
        self._waiting = deque(learners)
        self._trainer, self._store, self._history = trainer, store, history
        self._on_rows, self._on_phase, self._say = on_rows, on_phase, say
        self._claims: dict[str, Claim] = {}
        self.unrepeatable: set[str] = set()  # keys that no later job may reuse

    def is_empty(self) -> bool:
        return not self._waiting

    def next_batch(self) -> list[Claim]:
        """Steps are claimed as late as possible, since another job may get there first."""
        batch: list[Claim] = []
        held_elsewhere = []
        while self._waiting and self._fits(batch, self._waiting[0]):
            learner = self._waiting.popleft()
            key = learner.key()
            if key in self._claims:
                self._join(self._claims[key], learner)
            elif not self._store.claim(key):
                held_elsewhere.append(learner)
            elif claim := self._begin(key, learner):
                batch.append(claim)
        self._waiting += held_elsewhere
        if held_elsewhere and not batch:
            self._say("waiting for another job, which is training the same learners")
        return batch

    def context(self, batch: Sequence[Claim]) -> Context:
        return self._trainer.inputs(batch[0].learners[0].steps[0].config).context

    def start(self, claim: Claim) -> Start:
        learner = claim.learners[0]
        step = learner.steps[0]
        task = self._trainer.task(step.config, step.phase, learner.seed)
        return Start(task, learner.parent(), claim.entry.blobs)

    def save(self, claim: Claim, piece: Slice) -> None:
        entry, step = claim.entry, claim.learners[0].steps[0]
        entry.reads |= self._late_reads(piece.reads, self.context([claim]))
        entry.add_rows(piece.rows)
        entry.seconds += piece.seconds
        entry.blobs, entry.finished = piece.blobs, piece.finished
        entry.deterministic &= (
            piece.deterministic and self._trainer.inputs(step.config).deterministic
        )
        entry.notes = list(dict.fromkeys([*entry.notes, *piece.notes]))
        self._store.put(claim.key, entry)
        claim.learners[0].trained.add(step.phase)
        for learner in claim.learners:
            self._add_rows(learner, piece.rows)
        self._look_at(claim)

    def fail(self, batch: Sequence[Claim], error: InputError | RunError) -> None:
        """It ends the job, unless only a search's learners are lost. An `InputError` always does,
        since it is no fault of some settings."""
        learners = [learner for claim in batch for learner in claim.learners]
        needed = [learner for learner in learners if not learner.arm.may_fail]
        if isinstance(error, InputError):
            needed = learners
        if len(batch) == 1 and needed:
            raise type(error)(f"{needed[0].arm.label}, seed {needed[0].seed}: {error}") from error
        if len(batch) == 1:
            self._give_up(batch[0], " ".join(str(error).split()))
        elif len(needed) == len(learners):
            raise error
        else:  # any of them may be at fault, so each starts again by itself
            for claim in batch:
                self._give_up(claim, None)

    def _give_up(self, claim: Claim, failure: str | None) -> None:
        """With no `failure` of their own, its learners try the step again."""
        self._store.release(claim.key)
        del self._claims[claim.key]
        saved = sum(1 for _ in claim.entry.rows())
        for learner in claim.learners:
            if failure:
                learner.failure, learner.blobs, learner.rows = failure, {}, {}
                continue
            rows = learner.rows[learner.steps[0].phase]
            del rows[len(rows) - saved :]  # it gets them again
            learner.alone = True
            self._waiting.appendleft(learner)

    def _fits(self, batch: list[Claim], learner: Learner) -> bool:
        if not batch:
            return True
        if learner.alone or batch[0].learners[0].alone:
            return False
        first, step = batch[0].learners[0].steps[0], learner.steps[0]
        batching = self._trainer.batching(first.config, first.phase)
        return len(batch) < batching.size and batching == self._trainer.batching(
            step.config, step.phase
        )

    def _begin(self, key: str, learner: Learner) -> Claim | None:
        """None if the store holds the step whole."""
        entry, changes = reusable_entry(self._store, self._history, key)
        claim = self._claims[key] = Claim(key, entry or Entry(), [])
        self._join(claim, learner)
        if entry is None:
            changes += self._history.changes(self._trainer.inputs(learner.steps[0].config))
            if changes:
                self._say(why_new(changes))
        elif entry.finished:
            self._look_at(claim)
            return None
        else:
            self._say("resuming from where an earlier run stopped")
        return claim

    def _join(self, claim: Claim, learner: Learner) -> None:
        claim.learners.append(learner)
        self._add_rows(learner, list(claim.entry.rows()))

    def _add_rows(self, learner: Learner, rows: list[Row]) -> None:
        phase = learner.steps[0].phase
        learner.rows.setdefault(phase, []).extend(rows)
        if rows:
            self._on_rows(learner, phase, rows)

    def _look_at(self, claim: Claim) -> None:
        """Pass on what its entry says. Once that is finished, its learners take their next step."""
        entry = claim.entry
        for note in entry.notes:
            self._say(note)
        if not entry.deterministic:
            self.unrepeatable.add(claim.key)
        if not entry.finished:
            return
        self._store.release(claim.key)
        del self._claims[claim.key]
        for learner in reversed(claim.learners):
            step = learner.steps.popleft()
            self._history.note_late_reads(self._trainer.inputs(step.config), entry.reads)
            learner.blobs = entry.blobs
            learner.late_reads |= entry.reads
            if not learner.steps or learner.steps[0].phase != step.phase:
                self._on_phase(learner, step.phase)
            if learner.steps:
                self._waiting.appendleft(learner)
            else:
                learner.blobs = {}

    def _late_reads(self, reads: dict[str, str], context: Context) -> dict[str, str]:
        """Those that the key does not cover. It refuses work on other inputs than this job's."""
        late = {name: value for name, value in reads.items() if name not in context.reads}
        differing = [
            name for name, value in reads.items() if context.reads.get(name, value) != value
        ]
        differing += [
            name for name in self._history.stale(late) if name.startswith(("file:", "imported:"))
        ]
        if differing:
            raise RunError(
                f"a worker found another {', '.join(map(in_words, differing))} than this job did."
                " If that was edited meanwhile, run the same command again. If it shapes no result,"
                " add it to `files`, after a `!`"
            )
        return late


def reusable_entry(store: Store, history: InputHistory, key: str) -> tuple[Entry | None, list[str]]:
    """The entry, if nothing that it read has changed. Otherwise None, and the names of what has."""
    entry = store.get(key)
    changes = history.stale(entry.reads) if entry else []
    return (None if changes else entry), changes
