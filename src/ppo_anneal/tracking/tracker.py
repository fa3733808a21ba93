"""Publish in the background while a job runs. Any failure costs one warning and nothing else."""

import queue
import shlex
import threading
import time
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from types import TracebackType

from ppo_anneal.analysis.table import Row
from ppo_anneal.config.project import Arm, Tracking
from ppo_anneal.config.run_config import PHASES, Phase
from ppo_anneal.outputs.layout import ArmFolders
from ppo_anneal.runner.listener import Listener
from ppo_anneal.tracking import labels
from ppo_anneal.tracking.address import Address
from ppo_anneal.tracking.connection import import_client
from ppo_anneal.tracking.publisher import Publisher

FLUSH_SECONDS = 8.0  # on SQLite, large batches are forty times faster than single points
PATIENCE_SECONDS = 8.0  # how long a finished job waits for a remote store that is silent
LOCAL_PATIENCE_SECONDS = 120.0  # a local database is slow only while other jobs write to it


class Tracker(Listener):
    """It opens MLflow when it gets its first task."""

    def __init__(
        self,
        settings: Tracking,
        home: Path,
        outputs: Path,
        say: Callable[[str], None],
        delay: float = 0.0,
    ) -> None:
        """A job that ends well within `delay` seconds leaves its rows for a later one."""
        self._settings, self._home, self._outputs = settings, home, outputs
        self._say, self._delay = say, delay
        self._tasks: queue.SimpleQueue[Callable[[Publisher], object] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._publish, daemon=True)
        self._answered: float | None = None  # when the store last did; None while importing
        self._address: Address | None = None
        self._status, self._ended, self._failed = "", threading.Event(), False

    def __enter__(self) -> "Tracker":
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._status = "FINISHED"
        if error is not None:
            self._status = "FAILED" if isinstance(error, Exception) else "KILLED"
        self._ended.set()
        self._tasks.put(None)
        while self._thread.is_alive() and not self._failed:
            self._thread.join(0.1)
            local = self._address and (
                self._address.is_folder or self._address.uri.startswith("sqlite")
            )
            patience = LOCAL_PATIENCE_SECONDS if local else PATIENCE_SECONDS
            if self._answered and time.monotonic() - self._answered > patience:
                self._fail("it does not answer")

    def submit(self, task: Callable[[Publisher], object]) -> None:
        if not self._failed:
            self._tasks.put(task)
            if self._thread.ident is None:
                # `requests` sets this too, but imports in this thread can undo that meanwhile.
                warnings.filterwarnings("ignore", module="urllib3.contrib.socks")
                self._thread.start()

    def begin(self, arms: Sequence[Arm], phases: Sequence[Phase]) -> None:
        def catch_up(publisher: Publisher) -> None:
            for arm in arms:
                # Earlier phases may have come from DVC's cache, or from a run with other settings.
                earlier = PHASES[: PHASES.index(phases[0])]
                publisher.publish(arm, ArmFolders.of(self._outputs, arm), earlier)
                publisher.begin(arm, phases[-1])

        self.submit(catch_up)

    def rows(self, arm: Arm, seed: int, phase: Phase, rows: list[Row]) -> None:
        if phase != "evaluate":
            self.submit(lambda publisher: publisher.add(arm, seed, phase, rows))

    def written(self, arm: Arm, folders: ArmFolders, phases: Sequence[Phase]) -> None:
        so_far = PHASES[: PHASES.index(phases[-1]) + 1]
        self.submit(lambda publisher: publisher.publish(arm, folders, so_far))

    def _beat(self) -> None:
        self._answered = time.monotonic()

    def _publish(self) -> None:
        if self._ended.wait(self._delay) and self._delay and self._status == "FINISHED":
            return
        try:
            self._address = Address.of(self._settings, self._home)
            import_client()
            self._beat()
            with Publisher(self._address, labels.origin(self._home), self._beat) as publisher:
                flushed = time.monotonic()
                while (task := self._next()) is not None and not self._failed:
                    task(publisher)
                    if self._tasks.empty() and time.monotonic() - flushed > FLUSH_SECONDS:
                        publisher.flush()
                        flushed = time.monotonic()
                if not self._failed:
                    publisher.close(self._status)
        except Exception as error:
            self._fail(self._address.explain(error) if self._address else type(error).__name__)

    def _next(self) -> Callable[[Publisher], object] | None:
        self._answered = None  # an idle store is not a silent one
        try:
            task = self._tasks.get(timeout=FLUSH_SECONDS)
        except queue.Empty:  # the last rows must not wait for the next slow update
            task = Publisher.flush
        self._beat()
        return task

    def _fail(self, reason: str) -> None:
        if not self._failed:
            self._failed = True
            where = f" at {self._address.shown}" if self._address else ""
            folder = "" if self._outputs == Path() else f" {shlex.quote(str(self._outputs))}"
            secret = self._address and self._address.shown != self._address.uri
            later = f"; once that is put right, `ppo-anneal sync{folder}` fills it in"
            if secret and folder:
                later += ", with the URI in MLFLOW_TRACKING_URI"
            self._say(
                f"warning: MLflow{where} is not being updated ({reason})."
                f" Results are unaffected{later}."
            )
