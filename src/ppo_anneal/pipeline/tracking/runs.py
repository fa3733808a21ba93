"""One MLflow run, and what it holds already. MLflow would store a repeated point twice."""

import math
import time
from collections.abc import Callable
from typing import Any

from ppo_anneal.pipeline.runs.outputs import Row

BATCH = 800  # points per call; a server takes 1,000 entries, tags included


class TrackedRun:
    def __init__(
        self, client: Any, run: Any, params: dict[str, str], beat: Callable[[], None]
    ) -> None:
        from mlflow.entities import Param

        self._client, self._beat = client, beat
        self.id, self.status, self.tags = run.info.run_id, run.info.status, dict(run.data.tags)
        self.points_added = 0
        self._stored = set(run.data.metrics)
        self._last_step: dict[str, float] = {}
        self._points: list[tuple[str, float, int]] = []
        if missing := [Param(*pair) for pair in params.items() if pair[0] not in run.data.params]:
            client.log_batch(self.id, params=missing)
        beat()

    def version(self, part: str) -> str | None:
        """The digest of the step's table, or of the report, once the run holds all of it."""
        return self.tags.get(f"ppo_anneal.{part}")

    def add(self, row: Row, step: int) -> None:
        """Queue the row's metrics, which are the columns with a slash in their names."""
        for name, value in row.items():
            if "/" in name and value is not None and step > self._last(name):
                self._points.append((name, value, step))
                self._last_step[name] = step

    def write(self, tags: dict[str, str]) -> None:
        """Send the queued points, and with the last of them the tags."""
        from mlflow.entities import Metric, RunTag

        now = int(time.time() * 1000)
        metrics = [Metric(name, value, now, step) for name, value, step in self._points]
        changed = [RunTag(*pair) for pair in tags.items() if pair not in self.tags.items()]
        self._points = []
        self.points_added += len(metrics)
        while metrics or changed:
            batch, metrics = metrics[:BATCH], metrics[BATCH:]
            self._client.log_batch(self.id, batch, tags=[] if metrics else changed)
            changed = changed if metrics else []
            self._beat()
        self.tags |= tags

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
