"""Write rows to MLflow runs, such that writing the same rows again adds nothing."""

import json
import math
import os
import subprocess
from collections import defaultdict
from collections.abc import Callable
from itertools import chain
from pathlib import Path
from typing import Any

from ppo_anneal.pipeline.runs.fingerprints import digest
from ppo_anneal.pipeline.runs.listener import Subject
from ppo_anneal.pipeline.runs.outputs import Row, evaluation_metrics, mean_over_seeds
from ppo_anneal.pipeline.tracking.runs import TrackedRun
from ppo_anneal.pipeline.tracking.store import Store
from ppo_anneal.settings.run import Step

MAX_POINTS = 1000  # per curve; longer runs are thinned evenly, and the CSV files keep everything
KEY = "ppo_anneal.key"


class Publisher:
    def __init__(self, store: Store, home: Path, beat: Callable[[], None] = lambda: None) -> None:
        """`beat` is called after every call that the store answers."""
        self.client, self._arms, self._seeds = store.connect(home)
        self._beat, self._origin = beat, _origin_tags(home)
        self._runs: dict[str, dict[int | None, TrackedRun]] = {}  # by subject, then seed
        self._pending: dict[tuple[str, Step], dict[int, list[Row]]] = defaultdict(dict)

    @property
    def points_added(self) -> int:
        return sum(run.points_added for runs in self._runs.values() for run in runs.values())

    def holds(self, subject: Subject, step: Step) -> bool:
        return all(run.holds(step) for run in self._open(subject).values())

    def begin(self, subject: Subject, step: Step) -> None:
        for run in self._open(subject).values():
            if not run.holds(step):
                run.set_status("RUNNING")

    def add(self, subject: Subject, step: Step, rows: list[Row]) -> None:
        runs, pending = self._open(subject), self._pending[_key(subject), step]
        for row in rows:
            if step == "evaluate":
                pending.setdefault(int(row["seed"]), []).append(row)
                continue
            if row["diverged"]:
                cause = f"update {row['update']:.0f}: {row['diverged']}"
                runs[int(row["seed"])].write({"diverged": cause})
            self._add_point(subject, step, runs[int(row["seed"])], row)
            together = pending.setdefault(int(row["update"]), [])
            together.append(row)
            if len(together) == len(subject.seeds):
                self._add_point(
                    subject, step, runs[None], mean_over_seeds(pending.pop(int(row["update"])))
                )

    def finish(self, subject: Subject, step: Step) -> None:
        runs, pending = self._open(subject), self._pending.pop((_key(subject), step), {})
        if step == "evaluate":
            last = subject.arm.run.updates * subject.arm.run.steps_per_update
            for seed, own in [*pending.items(), (None, list(chain(*pending.values())))]:
                if not runs[seed].holds(step):
                    runs[seed].add(
                        {f"evaluate/{k}": v for k, v in evaluation_metrics(own).items()}, last
                    )
        else:
            for update in sorted(pending):  # those that some seeds never reached
                self._add_point(subject, step, runs[None], mean_over_seeds(pending[update]))
        for run in runs.values():
            run.write({f"ppo_anneal.{step}": "complete"})

    def flush(self) -> None:
        for runs in self._runs.values():
            for run in runs.values():
                run.write({})

    def attach(self, subject: Subject, folder: Path, version: str) -> None:
        run = self._open(subject)[None]
        if run.tags.get("ppo_anneal.report") != version:
            self.client.log_artifacts(run.id, str(folder), "report")
            run.write({"ppo_anneal.report": version})

    def close(self, status: str) -> None:
        """Runs that hold every step are finished, whatever happened to the job."""
        self.flush()
        for runs in self._runs.values():
            for run in runs.values():
                if run.status == "RUNNING" or status == "FINISHED":
                    run.set_status("FINISHED" if run.holds("evaluate") else status)

    def _add_point(self, subject: Subject, step: Step, run: TrackedRun, row: Row) -> None:
        update, updates = int(row["update"]), subject.arm.run.updates
        if run.holds(step):
            return
        if step == "pretrain":
            run.add(row, update)
        elif update % math.ceil(updates / MAX_POINTS) == 0 or update == updates - 1:
            run.add(row, int(row["step"]))

    def _open(self, subject: Subject) -> dict[int | None, TrackedRun]:
        key, arm = _key(subject), subject.arm
        if key in self._runs:
            return self._runs[key]
        found: dict[str | None, Any] = {}
        page = None
        while page is None or page.token:
            page = self.client.search_runs(
                [self._arms, self._seeds], f"tags.`{KEY}` = '{key}'", page_token=page and page.token
            )
            found |= {run.data.tags.get("seed"): run for run in page}
        settings = {"seeds": list(subject.seeds), **arm.run.dotted()}
        params = {
            _param_name(name): (value if isinstance(value, str) else json.dumps(value))[:6000]
            for name, value in settings.items()
        }
        tags = {
            KEY: key,
            "ppo_anneal.fingerprint": subject.fingerprint,
            "arm": arm.name,
            "study": arm.study or "",
            **self._origin,
        }
        runs = self._runs[key] = {}
        for seed in (None, *subject.seeds):
            own = {} if seed is None else {"seed": str(seed)}
            run = found.get(own.get("seed"))
            name = _run_name(subject) + ("" if seed is None else f" / seed {seed}")
            experiment = self._arms if seed is None else self._seeds
            run = run or self.client.create_run(experiment, tags=tags | own, run_name=name)
            runs[seed] = TrackedRun(self.client, run, params | own, self._beat)
        return runs


def _key(subject: Subject) -> str:
    return digest(subject.arm.label, subject.fingerprint, subject.arm.run.evaluate.model_dump())


def _param_name(name: str) -> str:
    """One name that MLflow dislikes, say from `env.kwargs`, would reject the whole batch."""
    return "".join(char if char.isalnum() or char in "_-. " else "_" for char in name)[:250]


def _run_name(subject: Subject) -> str:
    if subject.arm.study:
        return subject.arm.label
    experiment = os.environ.get("DVC_EXP_NAME")
    name = f"{subject.arm.name}: {subject.arm.run.describe_schedules() or 'no schedule'}"[:180]
    return f"{name} ({experiment})" if experiment else name


def _origin_tags(home: Path) -> dict[str, str]:
    commit = os.environ.get("DVC_EXP_BASELINE_REV")
    if not commit and (home / ".git").exists():
        commit = subprocess.run(
            ["git", "rev-parse", "-q", "--verify", "HEAD"], cwd=home, capture_output=True, text=True
        ).stdout.strip()
    tags = {
        "dvc.experiment": os.environ.get("DVC_EXP_NAME") or "workspace",
        "mlflow.source.git.commit": commit,
    }
    return {name: value for name, value in tags.items() if value}
