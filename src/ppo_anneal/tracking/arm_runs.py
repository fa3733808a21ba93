"""One arm's MLflow runs: one for each seed, and one for their mean. Nothing is added twice."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from filelock import FileLock

from ppo_anneal.analysis.table import Row
from ppo_anneal.config.project import Arm
from ppo_anneal.config.run_config import Phase
from ppo_anneal.outputs.files import read_json
from ppo_anneal.outputs.layout import ArmFolders
from ppo_anneal.outputs.reader import read_phases
from ppo_anneal.outputs.summaries import EvaluationMetrics, MeanOverSeeds, mean_rows
from ppo_anneal.runner.digests import file_digest
from ppo_anneal.runner.workspace import STATE
from ppo_anneal.tracking import labels
from ppo_anneal.tracking.connection import Connection
from ppo_anneal.tracking.tracked_run import TrackedRun

MAX_POINTS = 1000  # per curve; longer runs are thinned evenly, and the CSV files keep everything
LOCK_SECONDS = 5.0  # enough for another job's report, but not for its training
MEAN = None  # stands where a seed would, for the run that has the mean over seeds


class ArmRuns:
    """The runs of one arm, which this job holds until `close`.

    It raises filelock's `Timeout` if another job holds them, since both would add the same points.
    A control has only the mean's run, in an experiment of its own.
    """

    def __init__(self, connection: Connection, arm: Arm) -> None:
        self._connection, self.arm, key = connection, arm, labels.key(arm)
        self._params, self._means = labels.params(arm), MeanOverSeeds()
        self._mean_experiment = connection.experiment("-controls" if arm.control_of else "")
        self._seed_experiment = None if arm.control_of else connection.experiment("-seeds")
        # Lock files cannot be deleted safely, so keys share them.
        self._lock = FileLock(connection.address.home / STATE / "locks" / f"mlflow-{key[:3]}")
        self._lock.acquire(LOCK_SECONDS)
        self._stored: dict[int | None, list[TrackedRun]] = defaultdict(list)  # the newest first
        experiments = list(filter(None, (self._mean_experiment, self._seed_experiment)))
        page, query = None, f"tags.`{labels.KEY}` = '{key}'"
        while page is None or page.token:
            page = connection.client.search_runs(experiments, query, page_token=page and page.token)
            for run in page:
                seed = int(run.data.tags["seed"]) if "seed" in run.data.tags else MEAN
                self._stored[seed].append(self._tracked(seed, run))

    def begin(self) -> None:
        """Show the runs as running, unless an earlier job has trained them to the end."""
        for seed in (MEAN, *self.arm.seeds):
            if not (run := self._run(seed)).version("train"):
                run.set_status("RUNNING")

    def stream(self, seed: int, rows: Sequence[Row]) -> None:
        """Queue rows of training. An update's mean follows once every seed has reached it."""
        self._add_curve(self._run(seed), "train", rows)
        if self.arm.config.row_steps() is not None:  # otherwise each seed has steps of its own
            for row in rows:
                self._means.add(row)
                if self._means.seeds[row["update"]] == len(self.arm.seeds):
                    self._add_curve(self._run(MEAN), "train", [self._means.pop(row["update"])])

    def flush(self) -> None:
        for run in self._every_run():
            run.write({})

    def close(self, status: str = "FINISHED") -> None:
        """Give this status to the runs that are still running, and let other jobs have them."""
        self.flush()
        for run in self._every_run():
            if run.status == "RUNNING":
                run.set_status(status)
        self._lock.release()

    def publish(
        self,
        folders: ArmFolders,
        phases: Sequence[Phase],
        fits: Callable[[TrackedRun], bool] = lambda run: True,
    ) -> TrackedRun:
        """Add what the arm's files hold. It returns a run of the mean that `fits`, or a new one."""
        versions = _versions(folders, phases)
        held = [(run.version(phase), phase) for run in self._stored[MEAN] for phase in versions]
        if any(version not in (None, versions[phase]) for version, phase in held):
            # The same settings gave other results, as an unseeded environment does.
            for run in self._every_run():
                run.write({labels.KEY: "superseded"})
                run.set_status("FINISHED")
            self._stored.clear()
        mean = self._run(MEAN, fits)
        self._fill(self.arm, folders, versions, {MEAN: mean} | self._runs_of(self.arm.seeds))
        return mean

    def publish_added_seeds(self, arm: Arm, folders: ArmFolders, phases: Sequence[Phase]) -> None:
        """Give a run to each seed that a later stage has added. `arm` has only those seeds."""
        self._fill(arm, folders, _versions(folders, phases), self._runs_of(arm.seeds))

    def _fill(
        self,
        arm: Arm,
        folders: ArmFolders,
        versions: dict[Phase, str],
        runs: dict[int | None, TrackedRun],
    ) -> None:
        phases = [each for each in versions if not all(r.version(each) for r in runs.values())]
        result = read_phases(folders, arm, phases)
        by_seed = {each.seed: each for each in result.runs}
        evaluation = EvaluationMetrics(result.rows("evaluate") if "evaluate" in phases else ())
        for seed, run in runs.items():
            lacking = [phase for phase in phases if not run.version(phase)]
            for phase in lacking:
                if phase == "evaluate":
                    values = read_json(folders.metrics) if seed is MEAN else evaluation.read(seed)
                    run.add({f"evaluate/{name}": value for name, value in values.items()})
                elif seed is MEAN:
                    self._add_curve(run, phase, mean_rows(result, phase))
                else:
                    self._add_curve(run, phase, list(by_seed[seed].table(phase).rows()))
            run.write({f"ppo_anneal.{phase}": versions[phase] for phase in lacking})
            run.set_status("FINISHED")

    def _add_curve(self, run: TrackedRun, phase: Phase, rows: Sequence[Row]) -> None:
        """Queue the rows, thinned. If the trainer's steps are not known, they are a whole curve."""
        if run.version(phase):
            return
        updates = len(self.arm.config.row_steps() or rows)
        for row in rows:
            update = row["update"]
            if row.get("diverged"):
                run.write({"diverged": f"update {update}: {row['diverged']}"})
            if phase == "pretrain":
                run.add(row, update)
            elif update % math.ceil(updates / MAX_POINTS) == 0 or update == updates - 1:
                run.add(row, row["step"])
            else:
                run.add({"evaluate/return": row.get("evaluate/return")}, row["step"])

    def _every_run(self) -> list[TrackedRun]:
        return [run for runs in self._stored.values() for run in runs]

    def _runs_of(self, seeds: Sequence[int]) -> dict[int | None, TrackedRun]:
        return {seed: self._run(seed) for seed in seeds if self._seed_experiment}

    def _run(
        self, seed: int | None, fits: Callable[[TrackedRun], bool] = lambda run: True
    ) -> TrackedRun:
        if run := next(filter(fits, self._stored[seed]), None):
            return run
        origin, experiment = self._connection.origin, self._mean_experiment
        name, tags = labels.name(self.arm, origin["dvc.experiment"]), labels.tags(self.arm) | origin
        if seed is not MEAN:
            name, tags["seed"] = f"seed {seed} · {name}", str(seed)
            experiment = self._connection.experiment("-seeds")
        created = self._connection.client.create_run(experiment, tags=tags, run_name=name)
        self._stored[seed].insert(0, self._tracked(seed, created))
        return self._stored[seed][0]

    def _tracked(self, seed: int | None, run: Any) -> TrackedRun:
        params = self._params if seed is MEAN else self._params | {"seed": str(seed)}
        return TrackedRun(self._connection, run, params)


def _versions(folders: ArmFolders, phases: Sequence[Phase]) -> dict[Phase, str]:
    written = [phase for phase in phases if folders.manifest(phase).exists()]
    return {phase: file_digest(folders.table(phase))[:24] for phase in written}
