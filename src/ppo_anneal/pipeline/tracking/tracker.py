"""Publish in the background while a job runs. Any failure costs one warning and nothing else."""

import queue
import threading
import time
from collections.abc import Callable
from pathlib import Path
from types import TracebackType

from ppo_anneal.pipeline.runs.listener import Listener, Subject
from ppo_anneal.pipeline.runs.outputs import Places, Row
from ppo_anneal.pipeline.tracking.publisher import Publisher
from ppo_anneal.pipeline.tracking.store import Store, import_client
from ppo_anneal.settings.run import STEPS, Step

FLUSH_SECONDS = 8.0  # on SQLite, large batches are forty times faster than single points
PATIENCE_SECONDS = 8.0  # how long a finished job waits for a remote store that is silent
LOCAL_PATIENCE_SECONDS = 120.0  # a local database is slow only while other jobs write to it


class Tracker(Listener):
    def __init__(
        self, store: Store, home: Path, outputs: Path, warn: Callable[[str], None]
    ) -> None:
        self._store, self._home, self._outputs, self._warn = store, home, outputs, warn
        self._tasks: queue.SimpleQueue[Callable[[Publisher], object] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._publish, daemon=True)
        self._answered: float | None = None  # when the store last did; None while importing
        self._failed = False

    def __enter__(self) -> "Tracker":
        self._thread.start()
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        status = (
            "FINISHED" if error is None else "FAILED" if isinstance(error, Exception) else "KILLED"
        )
        self.submit(lambda publisher: publisher.close(status))
        self._tasks.put(None)
        patience = LOCAL_PATIENCE_SECONDS if self._store.database else PATIENCE_SECONDS
        while self._thread.is_alive() and not self._failed:
            self._thread.join(0.1)
            if self._answered and time.monotonic() - self._answered > patience:
                self._fail("it does not answer")

    def submit(self, task: Callable[[Publisher], object]) -> None:
        if not self._failed:
            self._tasks.put(task)

    def begin(self, subjects: list[Subject], step: Step) -> None:
        def catch_up(publisher: Publisher) -> None:
            for subject in subjects:
                # Earlier steps may have come from DVC's cache, or from a run with other settings.
                publisher.publish(
                    subject,
                    Places.of(self._outputs, subject.arm),
                    STEPS[: STEPS.index(step)],
                )
                publisher.begin(subject, step)

        self.submit(catch_up)

    def rows(self, subject: Subject, step: Step, rows: list[Row]) -> None:
        if step != "evaluate":
            self.submit(lambda publisher: publisher.add(subject, step, rows))

    def finish(self, subject: Subject, step: Step) -> None:
        places, steps = Places.of(self._outputs, subject.arm), STEPS[: STEPS.index(step) + 1]
        self.submit(lambda publisher: publisher.publish(subject, places, steps))

    def _beat(self) -> None:
        self._answered = time.monotonic()

    def _publish(self) -> None:
        try:
            import_client()
            self._beat()
            with Publisher(self._store, self._home, self._beat) as publisher:
                flushed = time.monotonic()
                while (task := self._next()) is not None and not self._failed:
                    task(publisher)
                    if self._tasks.empty() and time.monotonic() - flushed > FLUSH_SECONDS:
                        publisher.flush()
                        flushed = time.monotonic()
        except Exception as error:
            self._fail(f"{type(error).__name__}: {error}")

    def _next(self) -> Callable[[Publisher], object] | None:
        self._answered = None  # an idle store is not a silent one
        task = self._tasks.get()
        self._beat()
        return task

    def _fail(self, reason: str) -> None:
        if not self._failed:
            self._failed = True
            reason = self._store.redact(reason).splitlines()[0][:200]
            self._warn(
                f"warning: MLflow at {self._store.redact(self._store.uri)} is not being updated"
                f" ({reason})."
                " Results are unaffected; `ppo-anneal sync` fills it in later."
            )
