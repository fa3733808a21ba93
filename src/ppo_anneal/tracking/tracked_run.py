"""One MLflow run, and what it holds already. MLflow would store a repeated point twice."""

import math
import time
from collections.abc import Mapping
from functools import cache
from typing import Any

from ppo_anneal.analysis.table import Row
from ppo_anneal.tracking import bulk, labels
from ppo_anneal.tracking.bulk import Pairs, Point
from ppo_anneal.tracking.connection import Connection

BATCH, PARAMS_BATCH = 800, 100  # per call; a server takes 1,000 entries in all
LONGEST_TAG = 7900

_metric_name = cache(labels.metric_name)


class TrackedRun:
    """A run that queues the points that it lacks, until `write` sends them."""

    def __init__(self, connection: Connection, run: Any, params: dict[str, str]) -> None:
        self._connection, self._in_files = connection, connection.address.is_folder
        self.id, self.status = run.info.run_id, run.info.status
        self.tags, self.metrics = dict(run.data.tags), run.data.metrics
        self._last_step = {metric.key: metric.step for metric in run.data.to_proto().metrics}
        self._points: list[Point] = []
        # A finished run of an earlier release keeps the params that it had.
        missing = [pair for pair in params.items() if pair[0] not in run.data.params]
        self._params = [] if self.version("train") else missing

    def version(self, part: str) -> str | None:
        """Return the digest of the phase's table, or of the report, once the run has all of it."""
        return self.tags.get(f"ppo_anneal.{part}")

    def add(self, row: Row, step: int = 0) -> None:
        """Queue the columns with a slash in their names. At step 0, MLflow draws a bar."""
        for column, value in row.items():
            if "/" in column and value is not None:
                name = _metric_name(column, self._in_files)
                if step > self._last_step.get(name, -math.inf):
                    self._points.append((name, value, step))
                    self._last_step[name] = step

    def write(self, tags: Mapping[str, str]) -> None:
        """Send the queue. The tags go with its last points, so they never claim too much."""
        connection, points, params = self._connection, self._points, self._params
        new_tags = [
            (key, text)
            for key, text in tags.items()
            if text != self.tags.get(key) and len(text) <= LONGEST_TAG
        ]
        if not (points or params or new_tags):
            return
        self._points, self._params = [], []
        # MLflow has its own way to store NaN and infinity.
        if connection.bulk_database and all(math.isfinite(value) for _, value, _ in points):
            bulk.write(connection.bulk_database, self.id, points, params, new_tags)
        else:
            self._log_batches(points, params, new_tags)
        connection.points_added += len(points)
        self.tags.update(new_tags)

    def set_status(self, status: str) -> None:
        if status != self.status:
            client = self._connection.client
            change = client.update_run if status == "RUNNING" else client.set_terminated
            change(self.id, status)
            self.status = status

    def _log_batches(self, points: list[Point], new_params: Pairs, new_tags: Pairs) -> None:
        from mlflow.entities import Metric, Param, RunTag

        now = int(time.time() * 1000)
        metrics = [Metric(name, value, now, step) for name, value, step in points]
        params = [Param(*pair) for pair in new_params]
        is_last = False
        while not is_last:
            is_last = len(metrics) <= BATCH and len(params) <= PARAMS_BATCH
            tags = [RunTag(*pair) for pair in new_tags] if is_last else []
            # In the background, MLflow would drop a failed request without a word.
            self._connection.client.log_batch(
                self.id, metrics[:BATCH], params[:PARAMS_BATCH], tags, synchronous=True
            )
            metrics, params = metrics[BATCH:], params[PARAMS_BATCH:]
