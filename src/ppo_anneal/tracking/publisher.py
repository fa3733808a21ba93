"""Write rows to MLflow runs, such that writing the same rows again adds nothing."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ppo_anneal.analysis.table import Row
from ppo_anneal.config.project import Arm
from ppo_anneal.config.run_config import Phase
from ppo_anneal.outputs.files import read_json
from ppo_anneal.outputs.layout import ArmFolders
from ppo_anneal.outputs.reader import read_phases
from ppo_anneal.outputs.summaries import EvaluationMetrics, MeanOverSeeds, mean_rows
from ppo_anneal.runner.digests import digest, file_digest
from ppo_anneal.runner.workspace import STATE
from ppo_anneal.tracking import labels
from ppo_anneal.tracking.address import Address
from ppo_anneal.tracking.connection import Connection
from ppo_anneal.tracking.runs import TrackedRun, write_runs

MAX_POINTS = 1000  # per curve; longer runs are thinned evenly, and the CSV files keep everything
KEY = "ppo_anneal.key"
SEEDS, CONTROLS = "-seeds", "-controls"  # how the other two experiments' names end

Runs = dict[int | None, TrackedRun]  # one arm's: by seed, and under None the mean over seeds


class Publisher:
    """A control has no run for each seed, and is in an experiment of its own."""

    def __init__(
        self, address: Address, origin: dict[str, str], beat: Callable[[], None] = lambda: None
    ) -> None:
        """`beat` is called after every call that the store answers."""
        self.connection, self.origin, self._beat = Connection(address), origin, beat
        self.client = self.connection.client
        self._metric_name = cache(partial(labels.metric_name, in_files=address.is_folder))
        self._runs: dict[str, Runs] = {}
        self._earlier: dict[str, list[TrackedRun]] = {}  # an arm's other runs, by `choose_run`
        self._means: dict[tuple[str, Phase], MeanOverSeeds] = defaultdict(MeanOverSeeds)
        self._locks: dict[str, FileLock] = {}

    @property
    def points_added(self) -> int:
        return sum(run.points_added for run in self._all_runs())

    def run_of(self, arm: Arm) -> TrackedRun | None:
        return self._open(arm).get(None)

    def begin(self, arm: Arm, phase: Phase) -> None:
        for run in self._open(arm).values():
            if not run.version(phase):
                run.set_status("RUNNING")

    def add(self, arm: Arm, seed: int, phase: Phase, rows: Sequence[Row]) -> None:
        """Queue telemetry. The arm's run gets an update's mean once every seed has reached it."""
        runs, means = self._open(arm), self._means[_key(arm), phase]
        if not runs:
            return
        _add_points(arm, phase, runs.get(seed), rows)
        if arm.config.row_steps() is None:  # other seeds may log at other steps
            return
        for row in rows:
            means.add(row)
            if means.seeds[row["update"]] == len(arm.seeds):
                _add_points(arm, phase, runs[None], [means.pop(row["update"])])

    def choose_run(self, arm: Arm, fits: Callable[[TrackedRun], bool]) -> None:
        """Make the arm's run one that `fits`, which may be a new one. Those of seeds are shared."""
        runs, key = self._open(arm), _key(arm)
        if not runs or fits(runs[None]):
            return
        others = self._earlier[key]
        others.append(runs[None])
        runs[None] = next(filter(fits, others), None) or self._create(arm, None)
        if runs[None] in others:
            others.remove(runs[None])

    def publish(self, arm: Arm, folders: ArmFolders, phases: Sequence[Phase]) -> None:
        """Queue all that these phases' files hold and the runs do not."""
        versions = {
            phase: file_digest(folders.table(phase))[:24]
            for phase in phases
            if folders.manifest(phase).exists()
        }
        held = [
            (run.version(phase), new)
            for run in self._open(arm).values()
            for phase, new in versions.items()
        ]
        if any(old not in (None, new) for old, new in held):
            # The same settings gave other results, as an unseeded environment does.
            for run in [*self._runs.pop(_key(arm)).values(), *self._earlier.pop(_key(arm))]:
                run.set_tags({KEY: "superseded"})
                run.write()
                run.set_status("FINISHED")
        runs = self._open(arm)
        for phase, version in versions.items():
            self._means.pop((_key(arm), phase), None)
            if not all(run.version(phase) for run in runs.values()):
                self._add_table(arm, phase, folders)
                for run in runs.values():
                    run.set_tags({f"ppo_anneal.{phase}": version})

    def attach(self, arm: Arm, folder: Path, version: str) -> None:
        run, address = self.run_of(arm), self.connection.address
        if run and (
            run.version("report") != version
            or (address.is_database and not (address.artifacts / run.id).exists())
        ):
            self.connection.keep_artifacts_here([run.id])
            self.client.log_artifacts(run.id, str(folder), "report")
            run.set_tags({"ppo_anneal.report": version})

    def flush(self) -> None:
        write_runs(self.connection, self._all_runs(), self._beat)

    def close(self, status: str) -> None:
        """Runs that hold every phase are finished, whatever happened to the job."""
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
        chosen = [run for runs in self._runs.values() for run in runs.values()]
        return chosen + [run for runs in self._earlier.values() for run in runs]

    def _add_table(self, arm: Arm, phase: Phase, folders: ArmFolders) -> None:
        runs, result = self._open(arm), read_phases(folders, arm, [phase])
        if phase != "evaluate":
            for each in result.runs:
                _add_points(arm, phase, runs.get(each.seed), list(each.table(phase).rows()))
            _add_points(arm, phase, runs[None], mean_rows(result, phase))
            return
        metrics = EvaluationMetrics(result.rows(phase))
        for seed, run in runs.items():
            values = read_json(folders.metrics) if seed is None else metrics.read(seed)
            run.set_values({f"evaluate/{name}": value for name, value in values.items()})

    def _open(self, arm: Arm) -> Runs:
        """No runs, if another job is publishing this arm: both would add the same points."""
        key = _key(arm)
        if key not in self._runs:
            try:
                # Lock files cannot be deleted safely, so keys share them.
                if key[:3] not in self._locks:
                    lock = FileLock(
                        self.connection.address.home / STATE / "locks" / f"mlflow-{key[:3]}"
                    )
                    lock.acquire(blocking=False)
                    self._locks[key[:3]] = lock
                self._runs[key] = self._find_or_create(arm, key)
            except Timeout:
                self._runs[key] = {}
        return self._runs[key]

    def _find_or_create(self, arm: Arm, key: str) -> Runs:
        suffixes = [CONTROLS] if arm.control_of else ["", SEEDS]
        experiments = [self.connection.experiment(suffix) for suffix in suffixes]
        found: dict[str | None, list[Any]] = defaultdict(list)  # by seed, the newest first
        page, query = None, f"tags.`{KEY}` = '{key}'"
        while page is None or page.token:
            page = self.client.search_runs(experiments, query, page_token=page and page.token)
            for run in page:
                found[run.data.tags.get("seed")].append(run)
        self._earlier[key] = [self._tracked(arm, None, run) for run in found[None][1:]]
        runs: Runs = {}
        for seed in [None] if arm.control_of else [None, *arm.seeds]:
            stored = found[None if seed is None else str(seed)]
            runs[seed] = self._tracked(arm, seed, stored[0]) if stored else self._create(arm, seed)
        return runs

    def _create(self, arm: Arm, seed: int | None) -> TrackedRun:
        experiment = self.origin["dvc.experiment"]
        name, suffix = labels.name(arm, experiment), CONTROLS if arm.control_of else ""
        tags = {KEY: _key(arm), **labels.tags(arm, experiment), **self.origin}
        if seed is not None:
            name, suffix, tags["seed"] = f"seed {seed} · {name}", SEEDS, str(seed)
        run = self.client.create_run(self.connection.experiment(suffix), tags=tags, run_name=name)
        return self._tracked(arm, seed, run)

    def _tracked(self, arm: Arm, seed: int | None, run: Any) -> TrackedRun:
        params = labels.params(arm)
        if seed is not None:
            params["seed"] = str(seed)
        return TrackedRun(self.connection, run, params, self._metric_name, self._beat)


def _add_points(arm: Arm, phase: Phase, run: TrackedRun | None, rows: Sequence[Row]) -> None:
    """Without planned steps, `rows` are a whole curve."""
    if not run or run.version(phase):
        return
    updates = len(arm.config.row_steps() or rows)
    for row in rows:
        update = row["update"]
        if row.get("diverged"):
            run.set_tags({"diverged": f"update {update}: {row['diverged']}"})
        if phase == "pretrain":
            run.add(row, update)
        elif update % math.ceil(updates / MAX_POINTS) == 0 or update == updates - 1:
            run.add(row, row["step"])
        elif row.get("evaluate/return") is not None:
            run.add({"evaluate/return": row["evaluate/return"]}, row["step"])


def _key(arm: Arm) -> str:
    """A setting that is off is left out, so that runs from before it existed keep their key."""
    evaluate = arm.config.read_by("evaluate").get("evaluate")
    in_use = evaluate and {name: value for name, value in evaluate.items() if value is not None}
    return digest(arm.label, arm.fingerprint, in_use)
