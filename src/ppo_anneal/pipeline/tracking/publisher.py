"""Write rows to MLflow runs, such that writing the same rows again adds nothing."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, Timeout

from ppo_anneal.pipeline.runs.fingerprints import digest, file_digest, folder_digest
from ppo_anneal.pipeline.runs.listener import Subject
from ppo_anneal.pipeline.runs.locks import STATE, lock_for
from ppo_anneal.pipeline.runs.outputs import Places, Row, evaluation_metrics, mean_over_seeds
from ppo_anneal.pipeline.tracking import labels
from ppo_anneal.pipeline.tracking.runs import TrackedRun
from ppo_anneal.pipeline.tracking.store import Store
from ppo_anneal.settings.run import Step

MAX_POINTS = 1000  # per curve; longer runs are thinned evenly, and the CSV files keep everything
KEY = "ppo_anneal.key"

Runs = dict[int | None, TrackedRun]  # one arm's: by seed, and under None the mean over seeds


class Publisher:
    def __init__(self, store: Store, home: Path, beat: Callable[[], None] = lambda: None) -> None:
        """`beat` is called after every call that the store answers."""
        self.client, self._arms, self._seeds = store.connect(home)
        self._home, self._beat, self._origin = home, beat, labels.origin(home)
        self._runs: dict[str, Runs] = {}
        self._pending: dict[tuple[str, Step], dict[int, list[Row]]] = defaultdict(dict)
        self._locks: dict[str, BaseFileLock] = {}

    @property
    def points_added(self) -> int:
        return sum(run.points_added for run in self._all_runs())

    def begin(self, subject: Subject, step: Step) -> None:
        for run in self._open(subject).values():
            if not run.version(step):
                run.set_status("RUNNING")

    def add(self, subject: Subject, step: Step, rows: list[Row]) -> None:
        """Queue telemetry. The arm's run gets an update's mean once every seed has reached it."""
        runs, pending = self._open(subject), self._pending[_key(subject), step]
        for row in rows if runs else ():
            run, update = runs[int(row["seed"])], int(row["update"])
            if row["diverged"]:
                run.write({"diverged": f"update {update}: {row['diverged']}"})
            _add_point(subject, step, run, row)
            pending.setdefault(update, []).append(row)
            if len(pending[update]) == len(subject.seeds):
                _add_point(subject, step, runs[None], mean_over_seeds(pending.pop(update)))

    def publish(self, subject: Subject, places: Places, steps: Sequence[Step]) -> None:
        """Make the runs hold all that these steps' files do."""
        versions = {
            step: file_digest(places.table(step))[:24]
            for step in steps
            if places.manifest(step).exists()
        }
        runs = self._open(subject)
        if any(
            run.version(step) not in (None, own)
            for run in runs.values()
            for step, own in versions.items()
        ):
            # The same settings gave other results, as an unseeded environment does.
            for run in self._runs.pop(_key(subject)).values():
                run.write({KEY: "superseded"})
                run.set_status("FINISHED")
            runs = self._open(subject)
        for step, version in versions.items():
            self._pending.pop((_key(subject), step), None)
            if not all(run.version(step) for run in runs.values()):
                self._add_table(
                    subject, step, [row for row in places.read_rows(step) if row["seed"] in runs]
                )
                for run in runs.values():
                    run.write({f"ppo_anneal.{step}": version})

    def attach(self, subject: Subject, folder: Path) -> None:
        run, version = self._open(subject).get(None), folder_digest(folder)
        if run and run.version("report") != version:
            self.client.log_artifacts(run.id, str(folder), "report")
            run.write({"ppo_anneal.report": version})

    def flush(self) -> None:
        for run in self._all_runs():
            run.write({})

    def close(self, status: str) -> None:
        """Runs that hold every step are finished, whatever happened to the job."""
        self.flush()
        for run in self._all_runs():
            if run.status == "RUNNING" or status == "FINISHED":
                run.set_status("FINISHED" if run.version("evaluate") else status)

    def __enter__(self) -> "Publisher":
        return self

    def __exit__(self, *_: object) -> None:
        for lock in self._locks.values():
            lock.release()

    def _all_runs(self) -> list[TrackedRun]:
        return [run for runs in self._runs.values() for run in runs.values()]

    def _add_table(self, subject: Subject, step: Step, rows: list[Row]) -> None:
        runs = self._open(subject)
        if step != "evaluate":
            self.add(subject, step, rows)
            for _, together in sorted(self._pending.pop((_key(subject), step)).items()):
                _add_point(subject, step, runs[None], mean_over_seeds(together))  # not all seeds'
            return
        by_seed = {seed: list(own) for seed, own in groupby(rows, lambda row: row["seed"])}
        for seed, episodes in (by_seed | {None: rows}).items():
            metrics = {
                f"evaluate/{name}": own for name, own in evaluation_metrics(episodes).items()
            }
            runs[seed].add(metrics, step=0)  # at any other step, MLflow draws a line, not a bar

    def _open(self, subject: Subject) -> Runs:
        """No runs, if another job is publishing this arm: both would add the same points."""
        key = _key(subject)
        if key not in self._runs:
            lock = lock_for(self._home / STATE, "mlflow", key)
            try:
                if lock.lock_file not in self._locks:
                    lock.acquire(blocking=False)
                    self._locks[lock.lock_file] = lock
                self._runs[key] = self._find_or_create(subject, key)
            except Timeout:
                self._runs[key] = {}
        return self._runs[key]

    def _find_or_create(self, subject: Subject, key: str) -> Runs:
        found: dict[str | None, Any] = {}
        page, query = None, f"tags.`{KEY}` = '{key}'"
        while page is None or page.token:
            page = self.client.search_runs(
                [self._arms, self._seeds], query, page_token=page and page.token
            )
            found |= {run.data.tags.get("seed"): run for run in page}
        params, tags = labels.params(subject), {KEY: key, **labels.tags(subject), **self._origin}
        runs: Runs = {}
        for seed in (None, *subject.seeds):
            own = {} if seed is None else {"seed": str(seed)}
            run = found.get(own.get("seed")) or self.client.create_run(
                self._seeds if own else self._arms,
                tags=tags | own,
                run_name=labels.name(subject, seed),
            )
            runs[seed] = TrackedRun(self.client, run, params | own, self._beat)
        return runs


def _add_point(subject: Subject, step: Step, run: TrackedRun, row: Row) -> None:
    update, updates = int(row["update"]), subject.arm.run.updates
    if run.version(step):
        return
    if step == "pretrain":
        run.add(row, update)
    elif update % math.ceil(updates / MAX_POINTS) == 0 or update == updates - 1:
        run.add(row, int(row["step"]))


def _key(subject: Subject) -> str:
    return digest(subject.arm.label, subject.fingerprint, subject.arm.run.evaluate.model_dump())
