"""Why our PPO cannot train some settings on this machine, found before any work starts."""

import importlib.util
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from ppo_anneal.config.ppo import PPOConfig
from ppo_anneal.config.project import Arm, Project, Study
from ppo_anneal.envs.datasets import data_folder
from ppo_anneal.envs.interface import Interface
from ppo_anneal.errors import InputError, did_you_mean, install_hint
from ppo_anneal.ppo.agent import Agent
from ppo_anneal.ppo.checkpoint import read_checkpoint
from ppo_anneal.runner.machine import JOB_BYTES, WORKER_BYTES, memory_limit
from ppo_anneal.study.seed_needs import planned_seeds

if TYPE_CHECKING:
    from ppo_anneal.ppo.trainer import PPOTrainer

MAX_TELEMETRY_ROWS, MAX_EPISODES = 20_000_000, 5_000_000
# A checkpoint's weights mean something else under other values of these.
MUST_MATCH = ("network.shared", "network.activation", "env.normalize_observations")


def ppo_config(arm: Arm) -> PPOConfig:
    assert isinstance(arm.config, PPOConfig)
    return arm.config


def project_problems(project: Project, trainer: "PPOTrainer") -> Iterator[str]:
    device = trainer.compute.device
    if device.startswith("cuda"):
        if int(device.partition(":")[2] or 0) >= (found := trainer.gpu_count):
            yield f"compute.device = {device!r}: torch finds {found} GPUs here; use cpu or auto"
        elif trainer.compute.backend == "compiled":
            yield "compute.backend = compiled runs on a CPU: use auto, or set compute.device to cpu"
    params = ppo_config(project.configured)
    sizes = [
        (ppo_config(arm), planned_seeds(arm, project.studies.get(arm.study or "")))
        for arm in project.arms
    ]
    if (rows := sum(seeds * config.updates for config, seeds in sizes)) > MAX_TELEMETRY_ROWS:
        yield (
            f"ppo.total_steps = {params.ppo.total_steps:,}: arms × seeds × updates is {rows:,}, and"
            f" the limit is {MAX_TELEMETRY_ROWS:,} rows of telemetry; use fewer steps or longer"
            " rollouts"
        )
    episodes = sum(seeds * config.evaluate.episodes for config, seeds in sizes)
    if episodes > MAX_EPISODES:
        yield (
            f"evaluate.episodes = {params.evaluate.episodes:,}: arms × seeds × episodes is"
            f" {episodes:,}, and the limit is {MAX_EPISODES:,}; use fewer episodes"
        )


def remarks(arm: Arm, study: Study | None, trainer: "PPOTrainer") -> Iterator[str]:
    config = ppo_config(arm)
    for remark in trainer.environment(config).traits.remarks:
        yield f"{config.env.id}: {remark}"
    search = study.options.search if study and arm.study else None
    if search and "value_coef" in search.ranges and not config.network.shared:
        yield (
            "value_coef does next to nothing on separate networks, where Adam cancels the loss's"
            " scale: search value_lr, or set network.shared to true"
        )


def arm_problems(arm: Arm, study: Study | None, trainer: "PPOTrainer") -> Iterator[str]:
    config = ppo_config(arm)
    yield from _dataset_problems(config)
    env, traits = config.env, trainer.environment(config).traits
    if traits.vector_size not in (None, env.num_envs):
        yield (
            f"env.num_envs = {env.num_envs}, but the vector environment has"
            f" {traits.vector_size} copies"
        )
    most_at_once = max(config.instances, config.evaluate.episodes, len(arm.seeds))
    if traits.second_instance and most_at_once > 1:
        yield (
            f"env.id = {env.id!r}: a second instance cannot exist beside the first: it"
            f" {traits.second_instance}. Set env.max_instances, and env.num_envs no higher"
        )
    fits_two = env.max_instances is None or env.max_instances >= 2 * env.num_envs
    if traits.vector_size and config.ppo.evaluate_every and not fits_two:
        yield (
            "ppo.evaluate_every needs a second vector environment:"
            f" raise env.max_instances to {2 * env.num_envs}"
        )
    yield from _head_problems(config, trainer.interface(config))
    if config.evaluate.reference:
        trainer.inputs(config)  # it tries the rule
    if config.network.encoder and trainer.compute.backend == "compiled":
        yield "compute.backend = compiled cannot run a network.encoder: use auto or torch"
    needed = JOB_BYTES + WORKER_BYTES + trainer.cost(config).memory_bytes
    if not trainer.compute.scheduler and needed > (present := memory_limit()):
        yield (
            f"one run needs about {needed / 1e9:,.1f} GB of memory, and this machine allows"
            f" {present / 1e9:,.1f} GB: lower env.num_envs = {env.num_envs}, ppo.rollout_steps ="
            f" {config.ppo.rollout_steps}, network.hidden = {list(config.network.hidden)} or"
            " network.lstm"
        )
    elif config.pretrain.checkpoint_in_use:
        yield from _checkpoint_problems(arm, study, trainer)


def _head_problems(config: PPOConfig, interface: Interface) -> Iterator[str]:
    names = [head.name for head in interface.heads.all]
    for name, weight in config.ppo.entropy_weights.items():
        if name not in names:
            yield (
                f"ppo.entropy_weights.{name} = {weight}: there is no such head;"
                f" {did_you_mean(name, names)}"
            )
    if config.pretrain.method == "iql" and len(names) > 1:
        yield (
            "pretrain.method = iql does not support factored actions (the heads"
            f" {', '.join(names)}): it needs one Discrete or Box; use imitation"
        )


def _dataset_problems(config: PPOConfig) -> Iterator[str]:
    if not (dataset := config.pretrain.dataset_in_use):
        return
    key, folder = f"pretrain.dataset = {dataset!r}", Path(dataset)
    if not folder.is_dir():
        yield f"{key}: no such folder (a --temp or --queue run sees it only after `dvc add`)"
    elif not (data_folder(folder) / "metadata.json").exists():
        yield f"{key}: the folder is empty, or no Minari dataset: it lacks data/metadata.json"
    if importlib.util.find_spec("minari") is None:
        yield f"{key} needs Minari: {install_hint('minari')}"


def _checkpoint_problems(arm: Arm, study: Study | None, trainer: "PPOTrainer") -> Iterator[str]:
    config, interface, seeds = ppo_config(arm), trainer.interface(ppo_config(arm)), list(arm.seeds)
    if study and study.options.max_seeds:
        seeds += range(max(seeds) + 1, max(seeds) + 1 + study.options.max_seeds - len(seeds))
    if study and study.options.search and Path(str(config.pretrain.checkpoint)).is_dir():
        yield "a search tunes on seeds of its own, so pretrain.checkpoint must be a single file"
    for path in dict.fromkeys(starting_checkpoint(config, seed) for seed in seeds):
        checkpoint = read_checkpoint(str(path))
        stored = Interface(checkpoint["interface"])
        interface.require_same(stored, str(path))
        theirs, ours = PPOConfig.model_validate(checkpoint["settings"]).dotted(), config.dotted()
        for key in (*MUST_MATCH, "network.encoder", "network.encoder.name"):
            if theirs.get(key) != ours.get(key):
                yield f"{path} was trained with {key} = {theirs.get(key)}, not {ours.get(key)}"
        if bool(stored.actions.scaled) != bool(interface.actions.scaled):
            yield f"{path} scales actions otherwise than env.scale_actions asks: set that to auto"
        if not config.network.encoder:
            Agent(config, interface).load(checkpoint)


def some_starting_checkpoint(config: PPOConfig) -> Path | None:
    """Return one of the files that `pretrain.checkpoint` means, if there is any."""
    if not config.pretrain.checkpoint_in_use:
        return None
    path = Path(config.pretrain.checkpoint_in_use)
    return path if path.is_file() else min(path.glob("seed_*.pt"), default=None)


def starting_checkpoint(config: PPOConfig, seed: int) -> Path | None:
    """Return the file that `pretrain.checkpoint` means for this seed."""
    if not (given := config.pretrain.checkpoint_in_use):
        return None
    path = Path(given)
    if path.is_dir():
        path /= f"seed_{seed}.pt"
    if not path.is_file():
        raise InputError(
            f"pretrain.checkpoint = {given!r}: there is no file {path}. A folder needs one for"
            " every seed, and a single file serves all (a --temp or --queue run sees it only"
            " after `dvc add`)"
        )
    return path
