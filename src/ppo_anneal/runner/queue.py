"""Take runs through their chains of phases: reuse what the store holds, and train the rest."""

import json
import re
import time
import uuid
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from ppo_anneal.analysis.results import CRASHED
from ppo_anneal.analysis.table import Row, Table
from ppo_anneal.config.project import Arm
from ppo_anneal.config.run_config import Phase
from ppo_anneal.errors import InputError, RunError
from ppo_anneal.outputs.layout import Blobs
from ppo_anneal.runner.digests import digest
from ppo_anneal.runner.input_names import EDITED, FILE_KINDS
from ppo_anneal.runner.keys import Step
from ppo_anneal.runner.protocol import LeftNothing, UnreadSchedule
from ppo_anneal.runner.run_files import place_files
from ppo_anneal.runner.store import Entry
from ppo_anneal.runner.workers.context import Context
from ppo_anneal.runner.workers.slices import Slice, Start
from ppo_anneal.runner.workers.whole_run import WholeRun

if TYPE_CHECKING:
    from ppo_anneal.runner.stage import Stage

# A job stops if its first runs all fail alike. They are one for each arm, within these limits.
FEWEST_FIRST_RUNS, MOST_FIRST_RUNS = 3, 6
CAUSE_LINES = 3  # from the end of an error, for a failed run's cause


@dataclass(eq=False)
class PendingRun:
    """A run on its way through its steps."""

    arm: Arm
    seed: int
    steps: deque[Step]  # those still to take
    first_blobs: Callable[[], Blobs]  # read when needed, since all may not fit in memory at once
    blobs: Blobs | None = None  # what its last step left
    rows: dict[Phase, list[Row]] = field(default_factory=dict)  # of the phase under way
    tables: dict[Phase, Table] = field(default_factory=dict)  # of the phases that have ended
    trained: set[Phase] = field(default_factory=set)  # the phases that the store did not hold
    late_reads: dict[str, str] = field(default_factory=dict)
    is_candidate: bool = False  # of a search, whose tables are not written
    folder: Path | None = None  # where a run of another trainer works
    began: float = 0.0  # when this job last started a step of it, by `time.monotonic`
    started: bool = False  # by this job or by another
    seconds: float = 0.0  # that its finished steps took a worker
    crashes: int = 0
    failure: str | None = None  # the cause, once it has been given up

    def __post_init__(self) -> None:
        # Equal runs, such as those of your settings and of the baseline, are trained once.
        self.identity = (self.seed, *(step.settings for step in self.steps))

    @property
    def name(self) -> str:
        if self.is_candidate:
            return f"{self.arm.study}: a candidate"
        return f"{self.arm.label}, seed {self.seed}"

    @property
    def has_ended(self) -> bool:
        return not self.steps or self.failure is not None

    @property
    def has_crashed(self) -> bool:
        return bool(self.failure and self.failure.startswith(CRASHED))

    def has_scored_itself(self) -> bool:
        return self.steps[0].phase == "evaluate" and "scores" in self.parent()

    def parent(self) -> Blobs:
        if self.blobs is None:
            self.blobs = self.first_blobs()
        return self.blobs

    def key(self) -> str:
        """Return the store's key of its next step."""
        return self.steps[0].key(self.seed, self.parent())


@dataclass(eq=False)
class Claim:
    """A step that this job is training, for all the runs that need it."""

    key: str
    entry: Entry
    runs: list[PendingRun]
    mark: Path | None = None  # see `WholeRun`


class RunQueue:
    """The runs of one round. Those that have begun take their next step before others start."""

    def __init__(self, runs: Sequence[PendingRun], stage: "Stage") -> None:
        self._waiting, self._stage, self._job = deque(runs), stage, stage.job
        self._store, self._writer = stage.job.store, stage.writer
        self._claims: dict[str, Claim] = {}
        arms = len({id(run.arm) for run in runs})
        self._runs, self._left = runs, {run.identity for run in runs}
        self._total = len(self._left)
        self._first_runs = runs[: min(max(arms, FEWEST_FIRST_RUNS), MOST_FIRST_RUNS)]

    def is_empty(self) -> bool:
        return not self._waiting

    def running(self) -> list[PendingRun]:
        return [claim.runs[0] for claim in self._claims.values()]

    def next_claim(self) -> Claim | None:
        """Return a step to train. It is claimed late, since another job may get there first."""
        claim, held_elsewhere = None, []
        while self._waiting and not claim:
            run = self._waiting.popleft()
            if run.has_scored_itself():
                self._take_own_scores(run)
            elif (key := run.key()) in self._claims:
                self._join(self._claims[key], run)
            elif key in self._job.failures:
                self._give_up(run, self._job.failures[key])
            elif not self._stage.may_train(run):
                self._look_up(key, run)
            elif self._store.claim(key):
                claim = self._begin(key, run)
            else:
                held_elsewhere.append(run)
        self._waiting += held_elsewhere
        if held_elsewhere and not claim:
            self._job.say("waiting for another job, which is training the same runs")
        return claim

    def context(self, claim: Claim) -> Context:
        return self._job.trainer.inputs(claim.runs[0].steps[0].config).context

    def start(self, claim: Claim) -> Start:
        run = claim.runs[0]
        step = run.steps[0]
        task = self._job.trainer.task(step.config, step.phase, run.seed)
        run.began = time.monotonic()
        if isinstance(task, WholeRun):  # it saves nothing until it ends
            self._store.put(_attempt_key(claim.key), Entry())
            if run.folder:
                self._writer.empty_run_folder(run.folder)
                self._job.progress.run_started(run, run.folder)
                claim.mark = run.folder.absolute() / f".ppo-anneal-{uuid.uuid4().hex}"
                claim.mark.touch()
                task = replace(task, mark=claim.mark)
        return Start(task, run.parent(), claim.entry.blobs)

    def save(self, claim: Claim, piece: Slice) -> None:
        entry, step, folder = claim.entry, claim.runs[0].steps[0], claim.runs[0].folder
        for name, value in self._job.reuse.late_reads(piece.reads, self.context(claim)).items():
            # A worker that has taken the run over may have found another version of a file.
            differs = name.startswith(FILE_KINDS) and entry.reads.get(name, value) != value
            entry.reads[name] = EDITED if differs else value
        if piece.finished:
            entry.reads |= self._job.reuse.edited_trees(self.context(claim))
        entry.add_rows(piece.rows)
        entry.seconds += piece.seconds
        if folder and not piece.finished:
            self._receive_files(claim, folder, piece.blobs)
            return
        entry.blobs, entry.finished = piece.blobs, piece.finished
        entry.deterministic &= (
            piece.deterministic and self._job.trainer.inputs(step.config).deterministic
        )
        entry.notes = list(dict.fromkeys([*entry.notes, *piece.notes]))
        if folder:
            self._receive_files(claim, folder, {})
            self._store.put_with_files(claim.key, entry, folder)
            for run in claim.runs[1:]:
                place_files(entry.files, [folder], run.folder or folder)
        else:
            self._store.put(claim.key, entry)
        claim.runs[0].trained.add(step.phase)
        for run in claim.runs:
            self._add_rows(run, piece.rows)
        self._pass_on_notes(claim.key, entry)
        if entry.finished:
            self._store.remove(_attempt_key(claim.key))
            self._release(claim)
            for run in reversed(claim.runs):
                self._end_step(run, entry)

    def _receive_files(self, claim: Claim, folder: Path, pieces: Blobs) -> None:
        """Add pieces of files, from a worker that has no disk in common with us."""
        if claim.mark:
            claim.mark.unlink(missing_ok=True)
            if pieces:  # a worker that was lost may have begun here
                self._writer.empty_run_folder(folder)
            claim.mark = None
        for name, piece in pieces.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with (folder / name).open("ab") as file:
                file.write(piece)

    def fail(self, claim: Claim, error: InputError | RunError) -> None:
        """Try the step again, count its runs as failed, or end the job."""
        first = claim.runs[0]
        cause, attempts = _cause(error), first.arm.config.attempts
        for run in claim.runs:
            if self._ends_job(run, error):
                raise type(error)(f"{run.name}: {_in_full(error)}") from error
        self._release(claim)
        if attempts and isinstance(error, RunError):
            first.crashes += 1
            may_retry = first.crashes < attempts and self._stage.has_time_for(first)
            if may_retry and not isinstance(error, LeftNothing):
                self._job.progress.run_crashed(first, "is tried again", cause)
                self._waiting.extendleft(reversed(claim.runs))
                return
            self._job.progress.run_crashed(first, "counts as failed", cause)
            cause = CRASHED + cause
        self._job.failures[claim.key] = cause
        self._store.put(_attempt_key(claim.key), Entry(notes=[cause]))
        for run in claim.runs:
            self._give_up(run, cause)
        if first.crashes and self._nothing_works():
            problem = f"{first.name}: {_in_full(error)}"
            raise RunError(f"{problem}\nNo run has worked, so no more are started.") from error

    def _ends_job(self, run: PendingRun, error: InputError | RunError) -> bool:
        if isinstance(error, InputError) and not isinstance(error, UnreadSchedule):
            return True  # it is no fault of some settings
        if run.arm.may_fail:
            return False
        if isinstance(error, LeftNothing):
            return not self._job.has_good_run
        return isinstance(error, UnreadSchedule) or not run.arm.config.attempts

    def abandon(self) -> None:
        """Leave the steps that were being trained, and take what the store holds of the rest."""
        for claim in list(self._claims.values()):
            self._release(claim)
        self.next_claim()

    def _nothing_works(self) -> bool:
        """Say whether the first runs have all failed alike, or all the runs have failed."""
        if self._job.has_good_run or not all(run.has_crashed for run in self._first_runs):
            return False
        if self._runs[0].arm.may_fail and len(self._runs) < FEWEST_FIRST_RUNS:
            return False
        # Runs that fail for one reason still differ in the numbers and names that they print.
        last_lines = (str(run.failure).rpartition(" | ")[2] for run in self._first_runs)
        kinds = {re.sub(r"\S*[\d/\\'\"]\S*", "", line) for line in last_lines}
        return len(kinds) == 1 or all(run.has_crashed for run in self._runs)

    def _begin(self, key: str, run: PendingRun) -> Claim | None:
        """Return the claim to train, or None if the store holds the step whole."""
        entry = self._job.reuse.entry_for(run.steps[0], run.seed, run.parent())
        if entry and not self._restore_files(run, entry):
            self._job.say("runs whose files were deleted or changed are trained again")
            entry = None
        if entry and entry.finished:
            self._store.release(key)
            self._take_stored(key, run, entry)
            return None
        if not self._stage.has_time_for(run) and not run.trained:
            self._store.release(key)
            self._job.say("no more runs are started, since they would not end within max_hours")
            self._stage.stop()
            self._look_up(key, run)
            return None
        if entry:
            self._job.say("resuming from where an earlier job stopped")
        claim = self._claims[key] = Claim(key, entry or Entry(), [])
        self._join(claim, run)
        return claim

    def _look_up(self, key: str, run: PendingRun) -> None:
        """Take the step from the store, or else leave the run as it is."""
        entry = self._job.reuse.entry_for(run.steps[0], run.seed, run.parent())
        if entry and entry.finished:
            if self._job.trains:  # or else the folder may be another job's
                self._restore_files(run, entry)
            self._take_stored(key, run, entry)
        elif (attempt := self._store.get(_attempt_key(key))) and attempt.notes:
            self._give_up(run, attempt.notes[0])
        else:
            run.started = bool(run.started or entry or attempt or "train" in run.tables)
            self._stage.stop()

    def _restore_files(self, run: PendingRun, entry: Entry) -> bool:
        """Give the run's folder its files. Return False if some that are outputs are lost."""
        if not run.folder or not entry.files:
            return True
        is_whole = place_files(entry.files, [self._store.files_of(entry)], run.folder)
        return is_whole or run.is_candidate

    def _take_stored(self, key: str, run: PendingRun, entry: Entry) -> None:
        self._add_rows(run, list(entry.rows()))
        self._pass_on_notes(key, entry)
        self._end_step(run, entry)

    def _take_own_scores(self, run: PendingRun) -> None:
        """Another trainer has evaluated itself, so its evaluation is one row of its scores."""
        scores = json.loads(run.parent()["scores"])
        self._add_rows(run, [{"episode": 0, **scores}] if scores else [])
        if run.trained:
            run.trained.add("evaluate")
        self._next_step(run, {})

    def _join(self, claim: Claim, run: PendingRun) -> None:
        claim.runs.append(run)
        run.started = True
        self._add_rows(run, list(claim.entry.rows()))

    def _release(self, claim: Claim) -> None:
        self._store.release(claim.key)
        del self._claims[claim.key]
        if claim.mark:
            claim.mark.unlink(missing_ok=True)

    def _add_rows(self, run: PendingRun, rows: list[Row]) -> None:
        phase = run.steps[0].phase
        run.rows.setdefault(phase, []).extend(rows)
        if rows and not run.is_candidate:
            self._job.progress.rows(run.arm, run.seed, phase, rows)
            self._stage.tracker.rows(run.arm, run.seed, phase, rows)

    def _pass_on_notes(self, key: str, entry: Entry) -> None:
        for note in entry.notes:
            self._job.say(note)
        if not entry.deterministic:
            self._job.unrepeatable.add(key)

    def _end_step(self, run: PendingRun, entry: Entry) -> None:
        self._job.history.note_run(self._job.trainer.inputs(run.steps[0].config), entry.reads)
        self._job.has_good_run = True
        run.late_reads |= entry.reads
        run.seconds += entry.seconds
        self._next_step(run, entry.blobs)

    def _next_step(self, run: PendingRun, blobs: Blobs) -> None:
        phase, run.blobs = run.steps.popleft().phase, blobs
        if not run.steps or run.steps[0].phase != phase:
            run.tables[phase] = Table.of(run.rows.pop(phase))
            if not run.is_candidate:
                self._writer.add_blobs(run.arm, phase, run.seed, blobs)
        if run.steps and run.has_scored_itself():
            self._take_own_scores(run)
        elif run.steps:
            self._waiting.appendleft(run)
        else:
            run.blobs = {}
            self._stage.note_finished(run)
            self._show_end(run)

    def _give_up(self, run: PendingRun, cause: str) -> None:
        """Count the run as diverged from the start, however far it had been saved."""
        config = run.arm.config
        row = {"update": 0, "step": (config.row_steps() or [0])[0], "diverged": cause}
        run.tables = {phase: Table() for phase in (*run.tables, *(s.phase for s in run.steps))}
        run.tables["train"] = Table.of([row])
        run.failure, run.blobs, run.rows = cause, {}, {}
        if config.attempts and not run.is_candidate:  # for a later stage that evaluates
            self._writer.add_blobs(run.arm, "train", run.seed, {"scores": b"{}"})
        self._show_end(run)

    def _show_end(self, run: PendingRun) -> None:
        self._left.discard(run.identity)
        if run.began:
            done = self._total - len(self._left)
            self._job.progress.run_ended(run, done, self._total, self._seconds_left())

    def _seconds_left(self) -> float | None:
        """Estimate the rest of this round, as if every run took the mean time so far."""
        stage, running = self._stage, self.running()
        if (mean := stage.mean_seconds()) is None:
            return None
        under_way = [max(0, mean - (time.monotonic() - run.began)) for run in running]
        waiting = 0 if stage.stopped else max(0, len(self._left) - len(running))
        shared = (waiting * mean + sum(under_way)) / stage.runs_at_once
        return max(0, min(max(shared, mean * (waiting > 0)), stage.seconds_left), *under_way)


def _attempt_key(key: str) -> str:
    """Return the key of an entry that says that the step was started, or why it failed."""
    return digest(key, "attempt")


def _cause(error: Exception) -> str:
    """Return an error's first line and its last few, as one line."""
    first, *rest = [line.strip() for line in str(error).splitlines() if line.strip()]
    return f"{first} {' | '.join(rest[-CAUSE_LINES:])}".strip()


def _in_full(error: Exception) -> str:
    return "\n".join([str(error), *getattr(error, "__notes__", [])])
