"""Run phases for arms, and write their outputs. Every way into the product comes through here."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial

import loky

from ppo_anneal.config.ppo import PHASES, Phase, PPOConfig
from ppo_anneal.config.project import Arm, Project
from ppo_anneal.outputs.files import read_csv, read_output
from ppo_anneal.outputs.layout import ArmFolders, stored_arm
from ppo_anneal.outputs.writer import write_phase
from ppo_anneal.ppo import costs
from ppo_anneal.ppo.catalog import Catalog
from ppo_anneal.ppo.checkpoint import decode
from ppo_anneal.ppo.run_spec import Blobs, Row, RunSpec
from ppo_anneal.runner.learners import Learners, Request, Requests
from ppo_anneal.runner.listener import Listener
from ppo_anneal.runner.progress import ProgressDisplay
from ppo_anneal.runner.store import Entry, Store
from ppo_anneal.runner.workers import user_envs
from ppo_anneal.runner.workers.pool import Workers
from ppo_anneal.runner.workspace import Workspace

LARGEST_GROUP, GROUP_BYTES = 64, 4e9  # of the learners that share a GPU's gradient steps
Keys = list[list[str]]  # by arm and seed


class Job:
    def __init__(
        self,
        project: Project,
        workspace: Workspace,
        catalog: Catalog,
        store: Store,
        stack: ExitStack,
        say: Callable[[str], None],
    ) -> None:
        """`stack` ends what the job starts."""
        self.project, self.workspace, self.catalog, self._stack = project, workspace, catalog, stack
        self.say, self.tracker = say, Listener()
        self.progress = stack.enter_context(ProgressDisplay(say))
        self.workers = cache(self._start_workers)
        self.learners = Learners(store, self.workers, self._group_size, say)
        if catalog.compute.scheduler and catalog.compute.device != "cpu":
            env, device = project.configured.config.env, catalog.compute.device
            catalog.device = self.workers().call(env, costs.resolve_device, device)

    def run(
        self, arms: Sequence[Arm], phases: Sequence[Phase] = PHASES, live: bool = True
    ) -> list[Arm]:
        """Write these phases' outputs, and return the arms with their fingerprints.

        A first phase other than pretraining starts from the checkpoints on disk. Only arms that
        will get no more seeds are tracked `live`.
        """
        arms = [replace(arm, fingerprint=self._fingerprint(arm, phases[0])) for arm in arms]
        live = live and not any(arm.control_of for arm in arms)  # the report publishes those
        listeners, keys = [self.progress, *([self.tracker] if live else [])], None
        for phase in phases if arms else ():
            for listener in listeners:
                listener.begin(arms, phase)
            before = len(self.learners.trained)
            keys = self.ensure(arms, phase, keys, listeners)
            for arm, its_keys in zip(arms, keys, strict=True):
                entries, facts = map(self.learners.read, its_keys), self.catalog.facts(arm.config)
                write_phase(self.folders(arm), arm, phase, entries, facts)
            reused = max(0, sum(map(len, keys)) - (len(self.learners.trained) - before))
            for listener in listeners:
                listener.finish(arms, phase, reused)
        return arms

    def ensure(
        self,
        arms: Sequence[Arm],
        phase: Phase,
        parents: Keys | None,
        listeners: Sequence[Listener] = (),
    ) -> Keys:
        """Have that phase of every seed in the store. `parents` are the last phase's keys."""
        extended = [phase == "train" and arm.config.ppo.extra_steps > 0 for arm in arms]
        on_disk = not parents and len(arms) == 1 and self.extends_its_outputs(arms[0])
        if any(extended) and not on_disk:  # it goes on from the run that it extends
            unextended = [replace(arm, config=without_extension(arm.config)) for arm in arms]
            bases = self.ensure(unextended, phase, parents)
        requests: list[list[Request]] = []
        owners: dict[str, list[tuple[Arm, int]]] = defaultdict(list)
        for index, arm in enumerate(arms):
            factory = Requests(self.catalog, arm.config, phase)
            requests.append([])
            for position, seed in enumerate(arm.seeds):
                if extended[index] and on_disk:
                    request = self._extension_of_outputs(factory, arm, seed)
                elif extended[index]:
                    request = self._extension(factory, seed, bases[index][position])
                elif parents:
                    request = factory.of(seed, partial(self._blobs, parents[index][position]))
                else:
                    request = factory.of(seed, partial(self._blobs_on_disk, arm, phase, seed))
                requests[-1].append(request)
                owners[request.key].append((arm, seed))

        def announce(key: str, rows: list[Row]) -> None:
            for arm, seed in owners[key] if rows else ():
                for listener in listeners:
                    listener.rows(arm, phase, [{"seed": seed} | row for row in rows])

        self.learners.ensure([request for each in requests for request in each], announce)
        return [[request.key for request in each] for each in requests]

    def folders(self, arm: Arm) -> ArmFolders:
        return ArmFolders.of(self.workspace.outputs, arm)

    def _extension(self, factory: Requests, seed: int, base: str) -> Request:
        request = factory.of(seed, partial(self._blobs, base))
        if decode(request.parent()["checkpoint"], "the store")["diverged"]:
            return replace(request, key=base)  # it ended there
        return replace(request, earlier_rows=lambda: self.learners.read(base).lines)

    def extends_its_outputs(self, arm: Arm) -> bool:
        """Whether it goes on from the files of a shorter run, which the store may have lost."""
        folders = self.folders(arm)
        if not arm.config.ppo.extra_steps or not folders.manifest("train").exists():
            return False
        stored = stored_arm(self.workspace.outputs, arm)[0]
        extra = {"ppo.extra_steps": stored.config.ppo.extra_steps}
        shorter = replace(arm, config=arm.config.with_settings(extra))
        # Two extensions differ from one, so what can be repeated starts from the first run.
        deterministic = self.catalog.environment(arm.config.env).traits.deterministic
        return (
            stored.fingerprint == self.catalog.fingerprint(shorter)
            and shorter.config.updates < arm.config.updates
            and not (deterministic and stored.config.ppo.extra_steps)
            and not any(row["diverged"] for row in read_csv(folders.table("train")))
        )

    def _extension_of_outputs(self, factory: Requests, arm: Arm, seed: int) -> Request:
        def earlier_rows() -> bytes:
            entry, rows = Entry(), read_csv(self.folders(arm).table("train"))
            entry.add_rows([row for row in rows if row.pop("seed") == seed])
            return entry.lines

        parent = partial(self._blobs_on_disk, arm, "evaluate", seed)
        return replace(factory.of(seed, parent), earlier_rows=earlier_rows)

    def _blobs(self, key: str) -> Blobs:
        return self.learners.read(key).blobs

    def _blobs_on_disk(self, arm: Arm, phase: Phase, seed: int) -> Blobs:
        if phase == "pretrain":
            return self.catalog.starting_blobs(arm.config, seed)
        paths = self.folders(arm).checkpoints(PHASES[PHASES.index(phase) - 1], seed)
        return {
            name: read_output(path)
            for name, path in paths.items()
            if name != "best" or path.exists()
        }

    def _fingerprint(self, arm: Arm, first_phase: Phase) -> str:
        if first_phase == "evaluate":  # it belongs to whichever training made the checkpoints
            return self.folders(arm).read_manifest("train")["fingerprint"]
        return self.catalog.fingerprint(arm)

    def _group_size(self, spec: RunSpec) -> int:
        config = spec.config
        on_policy = spec.phase == "train" or (spec.phase == "pretrain" and not spec.dataset)
        if (
            spec.device == "cpu"
            or not on_policy
            or config.network.encoder
            or config.env.max_instances
        ):
            return 1
        each = costs.learner_bytes(config, self.catalog.interface(config), None)
        return min(LARGEST_GROUP, int(GROUP_BYTES // each))

    def _start_workers(self) -> Workers:
        compute, workers = self.catalog.compute, self.catalog.workers
        if compute.scheduler:
            from ppo_anneal.runner.workers.cluster import ClusterWorkers

            workers.close()  # the local one, which tried the environments
            workers = ClusterWorkers(compute.scheduler, user_envs.folder_in(self.workspace.inputs))
            self._stack.callback(workers.close)
        workers.count = worker_count(self.project, self.catalog, workers.count)
        return workers


def without_extension(config: PPOConfig) -> PPOConfig:
    return config.with_settings({"ppo.extra_steps": 0})


def worker_count(project: Project, catalog: Catalog, on_cluster: int = 1) -> int:
    """As many as are wanted, fit in memory, and keep within `env.max_instances`."""
    compute, configs = catalog.compute, [arm.config for arm in project.arms]
    limits = [c.env.max_instances // c.instances for c in configs if c.env.max_instances]
    if compute.scheduler:
        return min([on_cluster, *limits])
    if compute.workers != "auto":
        limits.append(compute.workers)
    else:  # one process is enough to feed a GPU
        limits.append(loky.cpu_count(only_physical_cores=True) if catalog.device == "cpu" else 1)
    largest = max(catalog.learner_bytes(config) for config in configs)
    room = costs.memory_limit() - costs.JOB_BYTES
    return max(1, min(*limits, int(room // (costs.WORKER_BYTES + largest))))
