"""One MLflow run, and what it holds already. MLflow would store a repeated point twice."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ppo_anneal.analysis.table import Row
from ppo_anneal.tracking.bulk import Additions, Point
from ppo_anneal.tracking.connection import Connection

BATCH, PARAMS_BATCH = 800, 100  # per call; a server takes 1,000 entries in all
RUNS_AT_ONCE = 32  # in one transaction, which keeps other jobs waiting
NOTE, LONGEST_TAG = "mlflow.note.content", 7900


class TrackedRun:
    """It queues what it is given, until `write`."""

    def __init__(
        self,
        connection: Connection,
        run: Any,
        params: dict[str, str],
        metric_name: Callable[[str], str],
        beat: Callable[[], None],
    ) -> None:
        self._connection, self._client = connection, connection.client
        self._metric_name, self._beat = metric_name, beat
        self.id, self.status, self.tags = run.info.run_id, run.info.status, dict(run.data.tags)
        self.experiment, self.points_added = run.info.experiment_id, 0
        self._stored, self._last_step = dict(run.data.metrics), dict[str, float]()
        self._points: list[Point] = []
        self._new_tags: dict[str, str] = {}
        # A finished run of an earlier release keeps the params that it had.
        missing = [pair for pair in params.items() if pair[0] not in run.data.params]
        self._params = [] if self.version("train") else missing
        beat()

    def version(self, part: str) -> str | None:
        """The digest of the phase's table, or of the report, once the run has all of it."""
        return self.tags.get(f"ppo_anneal.{part}")

    def value(self, name: str) -> float | None:
        return self._stored.get(name)

    def add_note(self, text: str) -> None:
        """Below whatever the user has written there, which may be newer than our copy."""
        theirs = self._client.get_run(self.id).data.tags.get(NOTE)
        note = f"{theirs}\n\n{text}" if theirs else text
        if len(note) <= LONGEST_TAG:
            self._client.set_tag(self.id, NOTE, note, synchronous=True)

    def add(self, row: Row, step: int) -> None:
        """The row's metrics, which are the columns with a slash in their names."""
        for column, value in row.items():
            if (
                "/" in column
                and value is not None
                and step > self._last(name := self._metric_name(column))
            ):
                self._points.append((name, value, step))
                self._last_step[name] = step

    def set_values(self, values: Mapping[str, float | None]) -> None:
        """Metrics that are one number each. At any step but 0, MLflow would draw a line."""
        for column, value in values.items():
            if value is not None and self._stored.get(name := self._metric_name(column)) != value:
                self._points.append((name, value, 0))
                self._stored[name] = value

    def set_tags(self, tags: Mapping[str, str]) -> None:
        self._new_tags |= {key: value for key, value in tags.items() if self.tags.get(key) != value}
        self.tags |= tags

    def take_queued(self) -> Additions:
        additions = Additions(self.id, self._points, self._params, list(self._new_tags.items()))
        self.points_added += len(self._points)
        self._points, self._params, self._new_tags = [], [], {}
        return additions

    def write(self) -> None:
        write_runs(self._connection, [self], self._beat)

    def set_status(self, status: str) -> None:
        if status != self.status:
            change = self._client.update_run if status == "RUNNING" else self._client.set_terminated
            change(self.id, status)
            self.status = status
            self._beat()

    def _last(self, name: str) -> float:
        if name not in self._last_step:
            history = self._client.get_metric_history(self.id, name) if name in self._stored else []
            self._last_step[name] = max((point.step for point in history), default=-math.inf)
            self._beat()
        return self._last_step[name]


def write_runs(
    connection: Connection, runs: Sequence[TrackedRun], beat: Callable[[], None]
) -> None:
    """All that they have queued. Tags go with the last points, so they never claim too much."""
    bulk = connection.bulk
    for first in range(0, len(runs), RUNS_AT_ONCE):
        together = []
        for run in runs[first : first + RUNS_AT_ONCE]:
            additions = run.take_queued()
            if not bulk or not bulk.can_write(additions):
                _log_batches(connection.client, additions, beat)
            elif additions.points or additions.params or additions.tags:
                together.append(additions)
        if bulk and together:
            bulk.write(together)
            beat()


def _log_batches(client: Any, additions: Additions, beat: Callable[[], None]) -> None:
    from mlflow.entities import Metric, Param, RunTag

    now = int(time.time() * 1000)
    metrics = [Metric(name, value, now, step) for name, value, step in additions.points]
    params = [Param(*pair) for pair in additions.params]
    tags = [RunTag(*pair) for pair in additions.tags]
    while metrics or params or tags:
        batch = (metrics[:BATCH], params[:PARAMS_BATCH])
        metrics, params = metrics[BATCH:], params[PARAMS_BATCH:]
        last_tags = []
        if not metrics and not params:
            last_tags, tags = tags, []
        # In the background, MLflow would drop a failed request without a word.
        client.log_batch(additions.run_id, *batch, last_tags, synchronous=True)
        beat()
