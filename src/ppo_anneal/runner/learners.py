"""Have learners in the store: reuse those that it holds, and train the rest."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from ppo_anneal.config.ppo import Phase, PPOConfig
from ppo_anneal.errors import RunError
from ppo_anneal.ppo.catalog import Catalog
from ppo_anneal.ppo.kernels.cache import is_compiled
from ppo_anneal.ppo.run_spec import Blobs, Row, RunSpec
from ppo_anneal.runner.digests import learner_key, result_code_digest
from ppo_anneal.runner.store import Entry, Store
from ppo_anneal.runner.workers.dispatch import dispatch
from ppo_anneal.runner.workers.pool import Workers
from ppo_anneal.runner.workers.slices import Work


@dataclass(frozen=True)
class Request:
    """One phase of one learner."""

    key: str
    spec: RunSpec
    parent: Callable[[], Blobs]  # read when needed, since all together may not fit in memory
    earlier_rows: Callable[[], bytes] = bytes  # of the run that it extends


class Requests:
    """Makes the requests of one phase of one configuration."""

    def __init__(self, catalog: Catalog, config: PPOConfig, phase: Phase) -> None:
        self._recipe = catalog.spec(config, phase, 0)
        self._settings, self._origin = config.read_by(phase), catalog.origin(config, phase)

    def of(self, seed: int, parent: Callable[[], Blobs]) -> Request:
        key = learner_key(self._recipe.phase, self._settings, seed, parent(), self._origin)
        return Request(key, replace(self._recipe, seed=seed), parent)


@dataclass(eq=False)
class Claimed:
    request: Request
    entry: Entry

    @property
    def spec(self) -> RunSpec:
        return self.request.spec

    def work(self) -> Work:
        return Work(self.spec, self.request.parent(), self.entry.blobs, result_code_digest())


class Learners:
    def __init__(
        self,
        store: Store,
        workers: Callable[[], Workers],
        group_size: Callable[[RunSpec], int],
        say: Callable[[str], None],
    ) -> None:
        """`say` must drop what it has said before."""
        self.store, self._workers, self._group_size, self._say = store, workers, group_size, say
        self.trained: set[str] = set()  # the keys on which this job has worked
        self._unrepeatable: set[str] = set()

    def read(self, key: str) -> Entry:
        entry = self.store.get(key, retired_too=True)
        if entry is None:
            raise RunError("a learner vanished from the store: run the same command again")
        return entry

    def ensure(
        self, requests: Sequence[Request], on_rows: Callable[[str, list[Row]], None]
    ) -> None:
        """`on_rows` gets every learner's key and rows, in order, once they are saved."""
        waiting = deque({request.key: request for request in requests}.values())
        groups = self._groups(waiting, on_rows)
        first = next(groups, None)  # no worker is needed if the store holds them all
        if first is None:
            return
        for learner, progress in dispatch(self._workers(), chain([first], groups)):
            key, entry = learner.request.key, learner.entry
            entry.add_rows(progress.rows)
            entry.blobs, entry.finished = progress.blobs, progress.finished
            entry.deterministic &= (
                progress.deterministic and learner.spec.environment.traits.deterministic
            )
            entry.notes = list(dict.fromkeys([*entry.notes, *progress.notes]))
            self.store.put(key, entry)
            self.trained.add(key)
            if entry.finished:
                self.store.release(key)
            self._seen(key, entry)
            on_rows(key, progress.rows)

    def retire_unrepeatable(self) -> None:
        """Call it on success. Until then they are kept, so that the job can resume."""
        for key in self._unrepeatable:
            self.store.retire(key)

    def _groups(
        self, waiting: deque[Request], on_rows: Callable[[str, list[Row]], None]
    ) -> Iterator[list[Claimed]]:
        """Learners to train, claimed as late as possible, since another job may get there first."""
        refused = 0
        while waiting:
            group: list[Claimed] = []
            while waiting and refused < len(waiting) and self._fits(group, waiting[0]):
                request = waiting.popleft()
                if not self.store.claim(request.key):
                    waiting.append(request)
                    refused += 1
                    continue
                entry = self.store.get(request.key) or Entry(request.earlier_rows())
                self._seen(request.key, entry)
                on_rows(request.key, list(entry.rows()))
                if entry.finished:
                    self.store.release(request.key)
                    continue
                if entry.blobs:
                    self._say("resuming from where an earlier run stopped")
                if request.spec.backend == "compiled" and not is_compiled():
                    self._say(
                        "compiling the kernels, once for this machine and version (about 30 s)"
                    )
                group.append(Claimed(request, entry))
            if waiting and not group:
                self._say("waiting for another job, which is training the same learners")
            refused = 0
            if waiting or group:
                yield group

    def _fits(self, group: list[Claimed], request: Request) -> bool:
        if not group:
            return True
        first = group[0].spec
        return (
            len(group) < self._group_size(first)
            and first.config.batching_key() == request.spec.config.batching_key()
        )

    def _seen(self, key: str, entry: Entry) -> None:
        for note in entry.notes:
            self._say(note)
        if not entry.deterministic:
            self._unrepeatable.add(key)
