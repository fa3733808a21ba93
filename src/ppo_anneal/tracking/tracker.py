"""Publish in the background while a job runs. Any failure costs one warning and nothing else."""

import queue
import shlex
import threading
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from filelock import Timeout

from ppo_anneal.analysis.table import Row
from ppo_anneal.config.project import Arm, Tracking
from ppo_anneal.config.run_config import PHASES, Phase
from ppo_anneal.outputs.layout import ArmFolders
from ppo_anneal.runner.protocol import Listener
from ppo_anneal.tracking.address import Address
from ppo_anneal.tracking.arm_runs import ArmRuns
from ppo_anneal.tracking.connection import Connection, quiet_mlflow

FLUSH_SECONDS = 4.0  # large batches are far faster than single points
PATIENCE_SECONDS = 8.0  # how long a finished job waits for a remote store that is silent


class Tracker(Listener):
    """A tracker runs tasks on MLflow in a thread, and streams the training of one arm."""

    def __init__(
        self, settings: Tracking, home: Path, outputs: Path, say: Callable[[str], None]
    ) -> None:
        self._settings, self._home, self._outputs, self._say = settings, home, outputs, say
        self._tasks: queue.SimpleQueue[Callable[[Connection], object]] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._publish, daemon=True)
        self._address: Address | None = None
        self._live: ArmRuns | None = None  # the runs of the arm that is training
        self._last_request: float | None = None  # its time, if the store is remote
        self._quiet = ExitStack()  # the thread enters it, but may be stuck when the job ends
        self._status, self._ended, self._failed = "FINISHED", threading.Event(), False

    def __enter__(self) -> "Tracker":
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if error is not None:
            self._status = "FAILED" if isinstance(error, Exception) else "KILLED"
        self._ended.set()
        ended = time.monotonic()
        with self._quiet:
            while self._thread.is_alive() and not self._failed:
                self._thread.join(0.1)
                asked = self._last_request
                if asked and time.monotonic() - max(asked, ended) > PATIENCE_SECONDS:
                    self._fail("it does not answer")

    def submit(self, task: Callable[[Connection], object]) -> None:
        if not self._failed:
            self._tasks.put(task)
            if self._thread.ident is None:
                # `requests` sets this too, but imports in this thread can undo that meanwhile.
                warnings.filterwarnings("ignore", module="urllib3.contrib.socks")
                self._thread.start()

    def begin(self, arms: Sequence[Arm], phases: Sequence[Phase]) -> None:
        def open_runs(connection: Connection) -> None:
            self._live = ArmRuns(connection, arms[0])
            self._live.begin()

        self.submit(open_runs)

    def rows(self, arm: Arm, seed: int, phase: Phase, rows: list[Row]) -> None:
        def stream(connection: Connection) -> None:
            if self._live:
                self._live.stream(seed, rows)

        if phase == "train":
            self.submit(stream)

    def written(self, arm: Arm, folders: ArmFolders, phases: Sequence[Phase]) -> None:
        def publish(connection: Connection) -> None:
            if self._live:
                self._live.close("FINISHED" if arm.seeds == self._live.arm.seeds else "KILLED")
                self._live = None
            if arm.seeds:
                with closing(ArmRuns(connection, arm)) as runs:
                    runs.publish(folders, PHASES[: PHASES.index(phases[-1]) + 1])

        self.submit(publish)

    def _publish(self) -> None:
        try:
            self._address = Address.of(self._settings, self._home)
            self._quiet.enter_context(quiet_mlflow())
            self._note_request()
            connection = Connection(self._address, self._note_request)
            has_ended = False
            while not has_ended and not self._failed:
                has_ended = self._ended.is_set()  # then no task can follow these
                for _ in range(self._tasks.qsize()):
                    with suppress(Timeout):  # another job is training that arm
                        self._tasks.get()(connection)
                if self._live:
                    self._live.flush()
                self._ended.wait(FLUSH_SECONDS)
            if self._live:
                self._live.close(self._status)
        except Exception as error:
            self._fail(self._address.explain(error) if self._address else str(error))

    def _note_request(self) -> None:
        """Note the time of a remote request. A local store is slow only while others write."""
        if self._address and not self._address.is_local:
            self._last_request = time.monotonic()

    def _fail(self, reason: str) -> None:
        if self._failed:
            return
        self._failed, address = True, self._address
        where = f" at {address.shown}" if address else ""
        folder = "" if self._outputs == Path() else f" {shlex.quote(str(self._outputs))}"
        later = f"once that is put right, `ppo-anneal sync{folder}` fills it in"
        if folder and address and address.shown != address.uri:  # the folder keeps no password
            later += ", with the URI in MLFLOW_TRACKING_URI"
        self._say(
            f"warning: MLflow{where} is not being updated ({reason})."
            f" Results are unaffected; {later}."
        )
