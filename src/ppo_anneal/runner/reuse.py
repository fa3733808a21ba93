"""Decide whether the store's entry for a run may be used again, and say why when it may not."""

from collections.abc import Callable, Sequence

from ppo_anneal.config.project import Arm
from ppo_anneal.config.run_config import Phase
from ppo_anneal.errors import RunError
from ppo_anneal.outputs.layout import Blobs
from ppo_anneal.runner.input_history import InputHistory, why_new
from ppo_anneal.runner.input_names import in_words
from ppo_anneal.runner.keys import Step
from ppo_anneal.runner.protocol import Trainer
from ppo_anneal.runner.store import Entry, Store
from ppo_anneal.runner.workers.context import Context


class Reuse:
    def __init__(
        self, trainer: Trainer, store: Store, history: InputHistory, say: Callable[[str], None]
    ) -> None:
        self._trainer, self._store, self._history, self._say = trainer, store, history, say

    def note_wanted(self, arms: Sequence[Arm], phases: Sequence[Phase]) -> None:
        """The job is about to ask for the runs of these arms."""

    def entry_for(self, step: Step, seed: int, parent: Blobs) -> Entry | None:
        """Return what the store holds of that step of a run, unless something has changed since."""
        entry, changes = reusable_entry(self._store, self._history, step.key(seed, parent))
        if entry is None:
            changes += self._history.changes(self._trainer.inputs(step.config))
            if changes:
                self._say(why_new(changes))
        return entry

    def note_finished(self, step: Step, entry: Entry) -> None:
        self._history.note_late_reads(self._trainer.inputs(step.config), entry.reads)

    def note_used(self, arm: Arm) -> None:
        self._history.note_use(self._trainer.inputs(arm.config))

    def late_reads(self, reads: dict[str, str], context: Context) -> dict[str, str]:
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
