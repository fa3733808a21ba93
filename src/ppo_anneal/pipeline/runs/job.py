"""Run steps for arms. The configured run and every study go through this same code."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

import loky
import psutil

from ppo_anneal.envs.episodes import Episode
from ppo_anneal.pipeline.runs import user_code
from ppo_anneal.pipeline.runs.datasets import load_dataset
from ppo_anneal.pipeline.runs.executors import Workers, cluster_workers, local_workers
from ppo_anneal.pipeline.runs.fingerprints import digest, folder_digest, package_digest
from ppo_anneal.pipeline.runs.listener import Subject
from ppo_anneal.pipeline.runs.locks import STATE
from ppo_anneal.pipeline.runs.messages import Work
from ppo_anneal.pipeline.runs.outputs import Places
from ppo_anneal.pipeline.runs.planner import POPULATION_BYTES, WORKER_BYTES, Learner, learner_bytes
from ppo_anneal.pipeline.runs.tasks import Tasks
from ppo_anneal.settings.project import Arm, Params
from ppo_anneal.settings.run import Run, Step


@dataclass(frozen=True)
class Workspace:
    inputs: Path  # holds src/user_envs and data/datasets
    outputs: Path  # gets models/ and data/
    home: Path  # gets resume state and mlflow.db; under `dvc exp run --temp`, the original

    @property
    def state(self) -> Path:
        return self.home / STATE


class Job:
    """Some steps for some arms, and all that they depend on."""

    def __init__(
        self,
        params: Params,
        arms: Sequence[Arm],
        steps: Sequence[Step],
        tasks: Tasks,
        workspace: Workspace,
    ) -> None:
        self.seeds, self.compute = params.seeds, params.compute
        self.steps, self.tasks, self.workspace = steps, tasks, workspace
        self._user_envs = user_code.folder_in(workspace.inputs)
        self._datasets: dict[str, list[Episode]] = {}
        for arm in arms if "pretrain" in steps else ():
            self._dataset(arm.run)  # a bad one is refused before any work
        ingredients = [self._ingredients(arm.run) for arm in arms]
        self.subjects = [
            Subject(arm, self.seeds, self._fingerprint(arm, own))
            for arm, own in zip(arms, ingredients, strict=True)
        ]
        self.key = digest(
            self.seeds, ingredients, [arm.run.read_by(step) for arm in arms for step in steps]
        )

    def places(self, arm: Arm) -> Places:
        return Places.of(self.workspace.outputs, arm)

    def start_workers(self) -> AbstractContextManager[Workers]:
        if self.compute.scheduler:
            return cluster_workers(self.compute.scheduler)
        if self.compute.workers != "auto":
            wanted = self.compute.workers
        else:  # one process is enough to feed a GPU
            wanted = (
                1
                if self.compute.device.startswith("cuda")
                else loky.cpu_count(only_physical_cores=True)
            )
        largest = max(
            POPULATION_BYTES["cpu"], *(self.learner_bytes(own.arm.run) for own in self.subjects)
        )
        fitting = int(psutil.virtual_memory().total // (WORKER_BYTES + largest))
        return local_workers(max(1, min(wanted, fitting)))

    def learner_bytes(self, run: Run) -> float:
        recorded = (
            sum(len(episode.rewards) for episode in self._dataset(run))
            if "pretrain" in self.steps
            else 0
        )
        return learner_bytes(run, self.tasks[run.env].interface, recorded)

    def work(self, step: Step, learners: list[Learner], starts: list[tuple[str, bytes]]) -> Work:
        run = learners[0].run
        return Work(
            step=step,
            settings=[learner.run.model_dump_json() for learner in learners],
            seeds=[learner.seed for learner in learners],
            starts=starts,
            updates_done=learners[0].updates_done,
            task=Work.pack(
                self.tasks[run.env].spec, self._dataset(run) if step == "pretrain" else []
            ),
            user_envs=user_code.pack(self._user_envs)
            if self.compute.scheduler
            else self._user_envs,
            package=package_digest(),
            device=self.compute.device,
            compile=self.compute.compile,
        )

    def _dataset(self, run: Run) -> list[Episode]:
        if run.pretrain.dataset is None:
            return []
        key = digest(run.pretrain.dataset, run.env.model_dump_json())
        if key not in self._datasets:
            folder = self.workspace.inputs / run.pretrain.dataset
            self._datasets[key] = load_dataset(folder, self.tasks[run.env].interface)
        return self._datasets[key]

    def _ingredients(self, run: Run) -> str:
        """A digest of what shapes results besides settings and seeds."""
        dataset = run.pretrain.dataset and folder_digest(
            self.workspace.inputs / run.pretrain.dataset
        )
        code = [package_digest(), folder_digest(self._user_envs), self.tasks[run.env].code]
        return digest(code, dataset, self.compute.device)

    def _fingerprint(self, arm: Arm, ingredients: str) -> str:
        if self.steps[0] == "evaluate":  # it belongs to whichever training made the checkpoints
            return self.places(arm).read_manifest("train")["fingerprint"]
        return digest(arm.run.read_by("train"), self.seeds, ingredients)
