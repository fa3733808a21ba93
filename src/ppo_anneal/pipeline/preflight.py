"""Check the settings whole, and against this machine, before any work starts."""

import importlib.util
import os
from collections.abc import Mapping
from functools import reduce
from itertools import chain
from operator import getitem
from pathlib import Path
from typing import Any

import psutil

from ppo_anneal.analysis.scores import SCORES
from ppo_anneal.envs.interface import Interface
from ppo_anneal.pipeline.runs import user_code
from ppo_anneal.pipeline.runs.datasets import data_folder, load_dataset
from ppo_anneal.pipeline.runs.planner import WORKER_BYTES, learner_bytes
from ppo_anneal.pipeline.runs.tasks import Tasks
from ppo_anneal.settings.errors import InputError, did_you_mean, install_hint, refuse
from ppo_anneal.settings.parsing import parse
from ppo_anneal.settings.project import Compute, Project
from ppo_anneal.settings.run import READS, Run

DATASETS = Path("data/datasets")  # what dvc.yaml tracks
MAX_TELEMETRY_ROWS = 20_000_000


def load_project(
    data: Mapping[str, Any], root: Path, tasks: Tasks, under_dvc: bool = False
) -> Project:
    """Raises one error that lists every problem."""
    project, problems = parse(data)
    params = project.params
    try:
        user_code.install(user_code.folder_in(root))
    except Exception as error:
        problems.append(f"src/user_envs cannot be imported: {type(error).__name__}: {error}")
    if (metric := params.ablation.metric) not in SCORES:
        problems.append(
            f"ablation.metric = {metric!r}: unknown score; {did_you_mean(metric, SCORES)}"
        )
    problems += _compute_problems(params.compute)
    problems += _dvc_problems(data) if under_dvc else []

    seen: set[str] = set()
    for arm in project.arms:
        found = _dataset_problems(arm.run, root, under_dvc)
        try:
            task = tasks[arm.run.env]
            found += _head_problems(arm.run, task.interface)
            found += [] if params.compute.scheduler else _memory_problems(arm.run, task.interface)
            if metric == "steps_to_threshold" and task.spec.reward_threshold is None:
                found.append(
                    f"ablation.metric = {metric!r}: {arm.run.env.id} has no reward threshold"
                )
        except InputError as error:
            found.append(str(error))
        where = f"ablation.studies.{arm.study}.arms.{arm.name}: " if arm.study else ""
        problems += [where + problem for problem in found if problem not in seen]
        seen.update(found)
    rows = len(params.seeds) * sum(arm.run.updates for arm in project.arms)
    if rows > MAX_TELEMETRY_ROWS:
        problems.append(
            f"ppo.total_steps = {params.ppo.total_steps:,}: arms × seeds × updates is {rows:,},"
            " and the"
            f" limit is {MAX_TELEMETRY_ROWS:,} rows of telemetry; use fewer steps or longer"
            " rollouts"
        )
    refuse(problems)
    return project


def check_datasets(project: Project, root: Path, tasks: Tasks) -> None:
    """Read every dataset through. A stage reads only those that it trains on."""
    for run in {
        (arm.run.pretrain.dataset, id(tasks[arm.run.env])): arm.run for arm in project.arms
    }.values():
        if run.pretrain.dataset:
            load_dataset(root / run.pretrain.dataset, tasks[run.env].interface)


def _dvc_problems(data: Mapping[str, Any]) -> list[str]:
    """What DVC itself would reject, with a less helpful message."""
    found, values = [], {}
    for key in dict.fromkeys(
        [*chain(*READS.values()), "seeds", "compute.device", "ablation.studies"]
    ):
        try:
            values[key] = reduce(getitem, key.split("."), data)
        except (KeyError, TypeError):
            found.append(f"{key} is missing from params.yaml, and dvc.yaml lists it")
    studies = values.get("ablation.studies", {})
    if studies is None:
        found.append("ablation.studies = null: DVC needs {} for no studies")
    for name, study in studies.items() if isinstance(studies, dict) else ():
        arms = study.get("arms") if isinstance(study, dict) else None
        unquoted = (
            [arm for arm in arms if not isinstance(arm, str)] if isinstance(arms, dict) else []
        )
        found += [
            f"ablation.studies.{name}.arms: put the name {arm} in quotes, for DVC"
            for arm in unquoted
        ]
    return found


def _compute_problems(compute: Compute) -> list[str]:
    if compute.scheduler:
        missing = importlib.util.find_spec("distributed") is None
        return [f"compute.scheduler needs Dask: {install_hint('cluster')}"] if missing else []
    if compute.device.startswith("cuda"):
        from ppo_anneal.pipeline.runs.worker import resolve_device

        try:
            resolve_device(compute.device)
        except InputError as error:
            return [str(error)]
    return []


def _dataset_problems(run: Run, root: Path, under_dvc: bool) -> list[str]:
    if run.pretrain.dataset is None:
        return []
    key, folder = f"pretrain.dataset = {run.pretrain.dataset!r}", root / run.pretrain.dataset
    found = []
    if not folder.is_dir():
        found.append(
            f"{key}: no such folder (a --temp or --queue run sees it only after `dvc add`)"
        )
    elif not (data_folder(folder) / "metadata.json").exists():
        found.append(
            f"{key}: the folder is empty, or no Minari dataset: it lacks data/metadata.json"
        )
    if under_dvc and not Path(os.path.normpath(folder.absolute())).is_relative_to(
        (root / DATASETS).absolute()
    ):
        found.append(f"{key}: keep it under {DATASETS}/, where DVC notices when it changes")
    if importlib.util.find_spec("minari") is None:
        found.append(f"{key} needs Minari: {install_hint('minari')}")
    return found


def _head_problems(run: Run, interface: Interface) -> list[str]:
    names = [head.name for head in interface.heads.all]
    found = [
        f"ppo.entropy_weights.{name} = {weight}: there is no such head; {did_you_mean(name, names)}"
        for name, weight in run.ppo.entropy_weights.items()
        if name not in names
    ]
    if run.pretrain.method == "iql" and len(names) > 1:
        found.append(
            "pretrain.method = iql does not support factored actions (the heads"
            f" {', '.join(names)}):"
            " it needs one Discrete or Box; use imitation"
        )
    return found


def _memory_problems(run: Run, interface: Interface) -> list[str]:
    needed, present = WORKER_BYTES + learner_bytes(run, interface), psutil.virtual_memory().total
    if needed <= present:
        return []
    return [
        f"one learner needs about {needed / 1e9:,.1f} GB of memory, and this machine has"
        f" {present / 1e9:,.1f} GB: lower env.num_envs = {run.env.num_envs}, ppo.rollout_steps ="
        f" {run.ppo.rollout_steps}, network.hidden = {list(run.network.hidden)} or network.lstm"
    ]
