"""What earlier jobs of this project read: to say what has changed since, and to tell DVC."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from filelock import FileLock

from ppo_anneal.runner.digests import digest
from ppo_anneal.runner.input_names import current_digest, in_words
from ppo_anneal.runner.inputs import PROBE, Inputs


class InputHistory:
    """For each subject, a file with the inputs that were `last` used, and the digest that each
    `late` read had when a run was first seen to make it, and in the last job."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.current = cache(current_digest)  # a job looks at each thing once
        self._at_start = cache(self._read)
        self._noted: set[tuple[str, str]] = set()

    def stale(self, reads: Mapping[str, str]) -> list[str]:
        """The names of those that have changed."""
        return [name for name, value in reads.items() if self.current(name) != value]

    def changes(self, inputs: Inputs) -> list[str]:
        """The names of the inputs that differ from those of the last job."""
        record = self._at_start(inputs.subject)
        last = record["last"]
        if not last:
            return []
        names = [
            name
            for name in last | dict(inputs.digests)
            if last.get(name) != inputs.digests.get(name)
        ]
        names += self.stale(record["last_late"])
        return [name for name in names if name != PROBE] or names

    def late_changes(self, inputs: Inputs) -> dict[str, str]:
        """Today's digest of each late read that is no longer as it first was.

        It is empty until one changes, so a first run makes no stage stale. And it returns to an
        earlier value only with the files, so DVC's run cache restores nothing stale.
        """
        return {
            name: self.current(name) for name in self.stale(self._at_start(inputs.subject)["late"])
        }

    def unknown_to(self, inputs: Inputs, reads: Mapping[str, str]) -> list[str]:
        """The names of those among some outputs' late reads that have changed unseen by us."""
        known = self.late_changes(inputs)
        return [name for name in self.stale(reads) if name not in known]

    def note_use(self, inputs: Inputs) -> None:
        known = self._read(inputs.subject)
        late = {name: self.current(name) for name in known["late"]}
        if (known["last"], known["last_late"]) != (inputs.digests, late):
            with self._editing(inputs.subject) as record:
                record["last"], record["last_late"] = dict(inputs.digests), late

    def note_late_reads(self, inputs: Inputs, reads: Mapping[str, str]) -> None:
        names = {(inputs.subject, name) for name in reads}
        if not names <= self._noted:
            self._noted |= names
            with self._editing(inputs.subject) as record:
                record["late"] = {**reads, **record["late"]}

    def _path(self, subject: str) -> Path:
        return self._folder / f"{digest(subject)}.json"

    def _read(self, subject: str) -> dict[str, Any]:
        record: dict[str, Any] = {"last": {}, "late": {}, "last_late": {}}
        with suppress(OSError, ValueError):
            record |= json.loads(self._path(subject).read_bytes())
        return record

    @contextmanager
    def _editing(self, subject: str) -> Iterator[dict[str, Any]]:
        """A project that cannot be written to keeps no history, and has no outputs to go stale."""
        try:
            lock = FileLock(self._folder / "lock").acquire()
        except OSError:
            yield self._read(subject)
            return
        with lock:
            record = self._read(subject)
            yield record
            with suppress(OSError):
                partial = self._folder / "partial"
                partial.write_text(json.dumps(record))
                partial.replace(self._path(subject))


def why_new(names: Iterable[str]) -> str:
    """Such as "runs are new because prices.csv changed"."""
    words = list(dict.fromkeys(map(in_words, names)))
    if len(words) > 4:
        words[3:] = [f"{len(words) - 3} more"]
    return f"runs are new because {', '.join(words)} changed"
