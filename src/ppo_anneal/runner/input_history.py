"""What earlier jobs of this project read: to say what has changed since, and to tell DVC."""

import json
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from ppo_anneal.runner.digests import digest
from ppo_anneal.runner.input_names import (
    KINDS,
    MISSING,
    PROJECT,
    current_digest,
    in_words,
    name_of_path,
    path_of,
)
from ppo_anneal.runner.inputs import PROBE, Inputs
from ppo_anneal.runner.project_files import is_left_out, possible_inputs
from ppo_anneal.runner.watcher.sitecustomize import files_of_project

MOST_STATES = 20  # runs of an older one are no longer looked for in the store


class Change(NamedTuple):
    name: str
    old: str  # a digest
    new: str


class State(NamedTuple):
    """One version of the inputs of some runs."""

    digests: dict[str, str]  # as in `Inputs`
    evaluation_digests: dict[str, str]
    # Each late read that is no longer as it first was. So this is empty until one changes, and a
    # first run makes no stage stale. It returns to an earlier value only with the files, and so
    # DVC's run cache restores nothing stale.
    late: dict[str, str]

    def of_phase(self, phase: str) -> list[tuple[str, str]]:
        """Return all the digests that the key of that phase holds."""
        more = self.evaluation_digests if phase == "evaluate" else {}
        return sorted((self.digests | more).items())


@dataclass
class Subject:
    """All that is remembered of one environment, function or script."""

    late: dict[str, str] = field(default_factory=dict)  # each late read's first digest
    states: list[State] = field(default_factory=list)  # those that have runs, the latest last
    pending: set[Change] = field(default_factory=set)  # a job has said that these cost runs
    kept: set[Change] = field(default_factory=set)  # the user has said that these affect no run
    # Each arm's last `Step.settings`. A change of inputs can change those too, through `auto`.
    settings: dict[str, list[str]] = field(default_factory=dict)

    def changes_since(self, old: State, new: State) -> set[Change]:
        before, after = (self.late | dict(s.of_phase("evaluate")) | s.late for s in (old, new))
        return differences(before, after)


class InputHistory:
    """A folder with a file for each subject. A job looks at each input only once."""

    def __init__(self, folder: Path) -> None:
        self._folder, self.began = folder, time.time()
        self._digests: dict[str, str] = {}
        self._at_start = cache(lambda subject: _read(self._path(subject)))
        self._may_be_read = cache(lambda name: bool(possible_inputs([path_of(name).absolute()])))
        self._noted: set[tuple[str, str]] = set()

    def current(self, name: str, afresh: bool = False) -> str:
        if afresh or name not in self._digests:
            self._digests[name] = current_digest(name)
        return self._digests[name]

    def changed(self, reads: Mapping[str, str], listed: Sequence[str] = ()) -> set[Change]:
        """Return how these late reads have changed. `listed` is the user's `files`."""
        return {
            Change(name, old, self.current(name))
            for name, old in self._with_added_files(reads).items()
            if self.current(name) != old
            and not is_left_out(name, listed)
            and (not name.startswith("unseen:") or self._may_be_read(name))
        }

    def present(self, inputs: Inputs) -> State:
        changes = self.changed(self.of(inputs).late, inputs.context.files)
        late = {change.name: change.new for change in changes}
        return State(dict(inputs.digests), dict(inputs.evaluation_digests), late)

    def of(self, inputs: Inputs) -> Subject:
        """Return what was remembered as this job began."""
        return self._at_start(inputs.subject)

    def note_run(self, inputs: Inputs, reads: Mapping[str, str]) -> None:
        """Note that a run with these late reads has been trained or reused."""
        names = {(inputs.subject, name) for name in (*reads, digest(inputs.of_phase("evaluate")))}
        if not names <= self._noted:
            self._noted |= names
            state = self.present(inputs)
            with self._editing(self._path(inputs.subject)) as subject:
                subject.late = {**reads, **self._with_added_files(subject.late)}
                earlier = [each for each in subject.states if each != state]
                subject.states = [*earlier, state][-MOST_STATES:]

    def note_pending(self, inputs: Inputs, changes: set[Change]) -> None:
        """Leave these changes for `keep` to find, in place of any that were left before."""
        with self._editing(self._path(inputs.subject)) as subject:
            subject.pending = changes

    def note_settings(self, inputs: Inputs, label: str, settings: list[str]) -> None:
        if self.of(inputs).settings.get(label) != settings:
            with self._editing(self._path(inputs.subject)) as subject:
                subject.settings[label] = self.of(inputs).settings[label] = settings

    def changes_since_last_run(self, inputs: Inputs) -> set[Change]:
        subject = self.of(inputs)
        if not subject.states:
            return set()
        return subject.changes_since(subject.states[-1], self.present(inputs))

    def keep(self, known: Iterable[Inputs]) -> set[Change]:
        """Declare that no change since the last runs affects them, and return those changes.

        What only a probe can tell is known for these inputs, and as far as a job has left it.
        """
        probed = {self._path(each.subject): self.changes_since_last_run(each) for each in known}
        declared = set()
        for path in sorted(self._folder.glob("*.json")):
            with self._editing(path) as subject:
                changes = subject.pending | probed.get(path, self._changes_on_disk(subject))
                declared |= changes - subject.kept
                for change in [*subject.pending, *changes]:
                    subject.kept |= {change} | {
                        earlier._replace(new=change.new)
                        for earlier in subject.kept
                        if (earlier.name, earlier.new) == (change.name, change.old)
                    }
                subject.pending = set()
        return declared

    def _changes_on_disk(self, subject: Subject) -> set[Change]:
        if not subject.states:
            return set()
        last = subject.states[-1]
        reads = subject.late | dict(last.of_phase("evaluate")) | last.late
        changes = self.changed({k: v for k, v in reads.items() if k.startswith((*KINDS, PROJECT))})
        # A notebook may import from folders that are not on this command's path.
        return {c for c in changes if c.new != MISSING or not c.name.startswith("imported:")}

    def _with_added_files(self, reads: Mapping[str, str]) -> Mapping[str, str]:
        return {**self._all_missing, **reads} if PROJECT in reads else reads

    @cached_property
    def _all_missing(self) -> dict[str, str]:
        files = possible_inputs(map(Path, files_of_project(str(Path.cwd()))))
        return {name_of_path("unseen", file): MISSING for file in files}

    def _path(self, subject: str) -> Path:
        return self._folder / f"{digest(subject)}.json"

    @contextmanager
    def _editing(self, path: Path) -> Iterator[Subject]:
        """Yield the subject, and save it. A read-only project, with no outputs, saves nothing."""
        try:
            lock = FileLock(self._folder / "lock").acquire()
        except OSError:
            yield _read(path)
            return
        with lock:
            subject = _read(path)
            yield subject
            with suppress(OSError):
                partial = self._folder / "partial"
                partial.write_text(json.dumps(vars(subject), default=sorted))
                partial.replace(path)


def _read(path: Path) -> Subject:
    try:
        stored = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return Subject()
    states = [State(*each) for each in stored.get("states", ())]
    pending, kept = ({Change(*each) for each in stored.get(key, ())} for key in ("pending", "kept"))
    return Subject(stored["late"], states, pending, kept, stored.get("settings", {}))


def differences(before: Mapping[str, str], after: Mapping[str, str]) -> set[Change]:
    pairs = {
        name: (before.get(name, MISSING), after.get(name, MISSING)) for name in {*before, *after}
    }
    return {Change(name, old, new) for name, (old, new) in pairs.items() if old != new}


def changes_in_words(changes: Iterable[Change], most: int = 4) -> str:
    """Name what has changed, as in "prices.csv, $LEVEL". The probe is the last resort."""
    names = sorted({change.name for change in changes})
    words = list(dict.fromkeys(in_words(name) for name in names if name != PROBE)) or names
    if len(words) > most:
        words[most - 1 :] = [f"{len(words) - most + 1} more"]
    return ", ".join(words)
