"""Check the settings whole, and against this machine, before any work starts."""

import importlib.util
from collections.abc import Iterator
from pathlib import Path

from ppo_anneal.analysis.scores import metric_problem
from ppo_anneal.config.ppo import PPOConfig
from ppo_anneal.config.project import Arm, Project, Study
from ppo_anneal.envs.datasets import data_folder
from ppo_anneal.envs.interface import Interface
from ppo_anneal.envs.probe import ProbeFailed
from ppo_anneal.errors import InputError, did_you_mean, install_hint, refuse
from ppo_anneal.ppo.agent import Agent
from ppo_anneal.ppo.catalog import Catalog
from ppo_anneal.ppo.checkpoint import read_checkpoint
from ppo_anneal.ppo.costs import JOB_BYTES, WORKER_BYTES, memory_limit
from ppo_anneal.study.seed_needs import seed_needs

MAX_TELEMETRY_ROWS, MAX_EPISODES = 20_000_000, 5_000_000
# A checkpoint's weights mean something else under other values of these.
MUST_MATCH = ("network.shared", "network.activation", "env.normalize_observations")


def check_project(
    project: Project, catalog: Catalog, problems: list[str], judges_configured: bool
) -> list[str]:
    """Raise one error that lists `problems` and all others. It returns remarks for the user."""
    problems, remarks, seen = [*problems, *_compute_problems(catalog)], [], set[str]()
    problems += _size_problems(project)
    probe_failed = False
    for arm in project.arms:
        study, found = project.studies.get(arm.study or "", project.host), list[str]()
        try:
            found += _dataset_problems(arm.config, catalog.root)
            found += _arm_problems(arm, study, catalog)
            if arm.study or judges_configured:
                found += _metric_problems(arm.config, study, project, catalog)
            traits = catalog.environment(arm.config.env).traits
            remarks += [f"warning: {arm.config.env.id}: {remark}" for remark in traits.remarks]
        except InputError as error:
            found.append(str(error))
            probe_failed |= isinstance(error, ProbeFailed)
        where = f"ablation.studies.{arm.study}.arms.{arm.name}: " if arm.study else ""
        problems += [where + problem for problem in found if problem not in seen]
        remarks += [f"warning: {remark}" for remark in arm.config.remarks()]
        seen.update(found)
    for study in project.studies.values():
        remarks += [f"warning: {remark}" for remark in _search_remarks(study, project.configured)]
    try:
        refuse(problems)
    except InputError as error:
        raise (ProbeFailed(str(error)) if probe_failed else error) from None
    return remarks


def _search_remarks(study: Study, configured: Arm) -> Iterator[str]:
    """What would make a search's whole budget a waste."""
    if not (search := study.options.search):
        return
    yield from (sentence for enough, sentence in seed_needs(study, configured) if not enough)
    if "value_coef" in search.ranges and not all(arm.config.network.shared for arm in study.arms):
        yield (
            "value_coef does next to nothing on separate networks, where Adam cancels the loss's"
            " scale: search value_lr, or set network.shared to true"
        )


def planned_seeds(arm: Arm, study: Study | None) -> int:
    """The most learners whose outputs this arm can lead to."""
    if study is None or not arm.study:
        return len(arm.seeds)
    options = study.options
    arms = 6 if options.search else 4 if options.controls and arm.config.scheduled() else 1
    return arms * (options.max_seeds or len(arm.seeds))


def _size_problems(project: Project) -> Iterator[str]:
    params = project.params
    sizes = [
        (arm.config, planned_seeds(arm, project.studies.get(arm.study or "")))
        for arm in project.arms
    ]
    if (rows := sum(seeds * config.updates for config, seeds in sizes)) > MAX_TELEMETRY_ROWS:
        yield (
            f"ppo.total_steps = {params.ppo.total_steps:,}: arms × seeds × updates is {rows:,}, and"
            f" the limit is {MAX_TELEMETRY_ROWS:,} rows of telemetry; use fewer steps or longer"
            " rollouts"
        )
    if (
        episodes := sum(seeds * config.evaluate.episodes for config, seeds in sizes)
    ) > MAX_EPISODES:
        yield (
            f"evaluate.episodes = {params.evaluate.episodes:,}: arms × seeds × episodes is"
            f" {episodes:,}, and the limit is {MAX_EPISODES:,}; use fewer episodes"
        )


def _compute_problems(catalog: Catalog) -> Iterator[str]:
    compute = catalog.compute
    if compute.scheduler and importlib.util.find_spec("distributed") is None:
        yield f"compute.scheduler needs Dask: {install_hint('cluster')}"
    try:
        if catalog.device.startswith("cuda") and compute.backend == "compiled":
            yield "compute.backend = compiled runs on a CPU: use auto, or set compute.device to cpu"
    except InputError as error:
        catalog.device = "cpu"  # so that the other checks can go on
        yield str(error)


def _metric_problems(
    config: PPOConfig, study: Study | None, project: Project, catalog: Catalog
) -> Iterator[str]:
    metric = study.metric if study else project.params.ablation.metric
    threshold = catalog.environment(config.env).traits.reward_threshold
    if problem := metric_problem(metric, config, threshold):
        key = f"ablation.studies.{study.name}" if study and study.options.metric else "ablation"
        yield f"{key}.metric = {metric!r}: {problem}"


def _arm_problems(arm: Arm, study: Study | None, catalog: Catalog) -> Iterator[str]:
    config, env = arm.config, arm.config.env
    traits, interface = catalog.environment(env).traits, catalog.interface(config)
    if traits.vector_size not in (None, env.num_envs):
        yield (
            f"env.num_envs = {env.num_envs}, but the vector environment has"
            f" {traits.vector_size} copies"
        )
    if (
        traits.second_instance
        and max(config.instances, config.evaluate.episodes, len(arm.seeds)) > 1
    ):
        yield (
            f"env.id = {env.id!r}: a second instance cannot exist beside the first: it"
            f" {traits.second_instance}. Set env.max_instances, and env.num_envs no higher"
        )
    if (
        traits.vector_size
        and config.ppo.evaluate_every
        and (env.max_instances or 10**9) < 2 * env.num_envs
    ):
        yield (
            "ppo.evaluate_every needs a second vector environment:"
            f" raise env.max_instances to {2 * env.num_envs}"
        )
    yield from _head_problems(config, interface)
    if config.network.encoder and catalog.compute.backend == "compiled":
        yield "compute.backend = compiled cannot run a network.encoder: use auto or torch"
    catalog.user_code(config)
    needed = JOB_BYTES + WORKER_BYTES + catalog.learner_bytes(config)
    if not catalog.compute.scheduler and needed > (present := memory_limit()):
        yield (
            f"one learner needs about {needed / 1e9:,.1f} GB of memory, and this machine allows"
            f" {present / 1e9:,.1f} GB: lower env.num_envs = {env.num_envs}, ppo.rollout_steps ="
            f" {config.ppo.rollout_steps}, network.hidden = {list(config.network.hidden)} or"
            " network.lstm"
        )
    elif config.pretrain.checkpoint_in_use:
        yield from _checkpoint_problems(arm, study, catalog)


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


def _dataset_problems(config: PPOConfig, root: Path) -> Iterator[str]:
    if not (dataset := config.pretrain.dataset_in_use):
        return
    key, folder = f"pretrain.dataset = {dataset!r}", root / dataset
    if not folder.is_dir():
        yield f"{key}: no such folder (a --temp or --queue run sees it only after `dvc add`)"
    elif not (data_folder(folder) / "metadata.json").exists():
        yield f"{key}: the folder is empty, or no Minari dataset: it lacks data/metadata.json"
    if importlib.util.find_spec("minari") is None:
        yield f"{key} needs Minari: {install_hint('minari')}"


def _checkpoint_problems(arm: Arm, study: Study | None, catalog: Catalog) -> Iterator[str]:
    config, interface, seeds = arm.config, catalog.interface(arm.config), list(arm.seeds)
    if study and study.options.max_seeds:
        seeds += range(max(seeds) + 1, max(seeds) + 1 + study.options.max_seeds - len(seeds))
    if study and study.options.search and (catalog.root / str(config.pretrain.checkpoint)).is_dir():
        yield "a search tunes on seeds of its own, so pretrain.checkpoint must be a single file"
    for path in dict.fromkeys(catalog.starting_checkpoint(config, seed) for seed in seeds):
        checkpoint = read_checkpoint(str(path))
        stored = Interface(checkpoint["interface"])
        interface.require_same(stored, str(path))
        theirs, ours = PPOConfig.model_validate(checkpoint["settings"]).dotted(), config.dotted()
        for key in (*MUST_MATCH, "network.encoder", "network.encoder.name"):
            if theirs.get(key) != ours.get(key):
                yield f"{path} was trained with {key} = {theirs.get(key)}, not {ours.get(key)}"
        if config.env.scale_actions != "auto" and stored.actions.scaled != interface.actions.scaled:
            yield f"{path} scales actions otherwise than env.scale_actions asks: set that to auto"
        if not config.network.encoder:
            Agent(config, interface).load(checkpoint)
