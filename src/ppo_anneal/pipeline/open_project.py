"""Turn settings into a project and its trainer, with the workers that they will need."""

import importlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

from ppo_anneal.config.external import ExternalConfig
from ppo_anneal.config.parsing import parse
from ppo_anneal.config.project import Project
from ppo_anneal.errors import InputError, install_hint
from ppo_anneal.runner.input_history import InputHistory
from ppo_anneal.runner.inputs import Prober
from ppo_anneal.runner.machine import gpu_variables, worker_count
from ppo_anneal.runner.protocol import Trainer
from ppo_anneal.runner.workers import user_envs
from ppo_anneal.runner.workers.local import LocalWorkers
from ppo_anneal.runner.workers.pool import Workers
from ppo_anneal.runner.workspace import STATE, home_folder
from ppo_anneal.trainers.command.placeholders import lacks_gpus


@dataclass(frozen=True)
class OpenProject:
    project: Project
    problems: list[str]  # that parsing found
    trainer: Trainer
    history: InputHistory
    workers: Callable[[], Workers]  # those that train, which are started when first asked for


@contextmanager
def open_project(
    settings: Mapping[str, Any],
    say: Callable[[str], None],
    python_objects: Mapping[str, Any] | None = None,
) -> Iterator[OpenProject]:
    """Parse the settings, and make their trainer.

    A call from Python gives its `python_objects`: a factory or a training function, each by
    the name that stands for it in the settings."""
    project, problems = parse(settings)
    compute = project.params.compute
    import_user_envs()
    with ExitStack() as stack:
        local = stack.enter_context(closing(LocalWorkers(user_envs.FOLDER.absolute(), say)))
        if not compute.scheduler:
            local.gpus = compute.gpus
            gpu_variables(max(compute.gpus) if compute.gpus else None)  # it refuses a hidden GPU

        @cache
        def cluster() -> Workers:
            from ppo_anneal.runner.workers.cluster import ClusterWorkers

            try:
                workers = ClusterWorkers(str(compute.scheduler), user_envs.FOLDER, compute.gpus)
            except ImportError:
                raise InputError(
                    f"compute.scheduler needs Dask: {install_hint('cluster')}"
                ) from None
            return stack.enter_context(closing(workers))

        prober, objects = Prober(local, python_objects is not None, say), python_objects or {}
        trainer: Trainer
        config = project.configured.config
        if isinstance(config, ExternalConfig) and config.trainer.command:
            from ppo_anneal.trainers.command.trainer import CommandTrainer

            trainer = CommandTrainer(prober)
        elif isinstance(config, ExternalConfig):
            from ppo_anneal.trainers.function import FunctionTrainer

            trainer = FunctionTrainer(prober, objects)
        else:
            from ppo_anneal.ppo.trainer import PPOTrainer

            trainer = PPOTrainer(compute, prober, cluster, objects, say)
            if not problems:
                settings = trainer.with_factory_num_envs(settings, project.configured.config)
        project, problems = parse(settings, trainer.resolve)
        if any(lacks_gpus(arm.config, compute) for arm in project.arms):
            problems.append("trainer.command has {gpu}, so set compute.gpus, such as to [0, 1]")

        @cache
        def workers() -> Workers:
            chosen: Workers = local
            if compute.scheduler:
                local.close()  # it has tried the user's code, and must not hold an instance
                chosen = cluster()
            costs = [opened.trainer.cost(arm.config) for arm in project.arms]
            chosen.count = worker_count(compute, costs, chosen.count)
            return chosen

        history = InputHistory(home_folder() / STATE / "inputs")
        opened = OpenProject(project, problems, trainer, history, workers)
        yield opened


def import_user_envs() -> None:
    """Let this process import the project's own modules."""
    user_envs.extend_path()
    try:
        user_envs.install(user_envs.FOLDER.absolute())
        if user_envs.FOLDER.is_dir():
            importlib.import_module(user_envs.NAME)
    except Exception as error:
        raise InputError(
            f"src/user_envs cannot be imported: {type(error).__name__}: {error}"
        ) from error
