"""What the settings will do and cost, shown before any compute."""

from collections.abc import Iterator
from functools import partial

from ppo_anneal.config.ppo import PPOConfig
from ppo_anneal.config.project import Arm, Project, Study
from ppo_anneal.ppo.catalog import Catalog
from ppo_anneal.ppo.costs import learner_seconds
from ppo_anneal.ppo.kernels.cache import is_compiled
from ppo_anneal.runner.digests import digest
from ppo_anneal.runner.job import without_extension, worker_count
from ppo_anneal.runner.learners import Requests
from ppo_anneal.runner.store import Store
from ppo_anneal.study.controls import LEVELS, controls_of
from ppo_anneal.study.seed_needs import seed_needs

MARKS = (0, 0.25, 0.5, 0.75, 1)
START_SECONDS = 4  # of each stage


def overview(project: Project) -> Iterator[str]:
    config, seeds = project.configured.config, len(project.params.seeds)
    yield (
        f"The settings are valid: {config.env.id}, {seeds} seeds, {config.updates} updates of"
        f" {config.steps_per_update:,} steps."
    )
    yield ""
    yield f"{'configured':<26}" + "".join(f"{mark:>11.0%}" for mark in MARKS)
    yield from _schedules(project.configured, "  ", constant_too=True)
    for study in project.studies.values():
        yield ""
        yield f"study {study.name}"
        yield from _study(study, project.configured)


def _study(study: Study, configured: Arm) -> Iterator[str]:
    for task in study.tasks:
        arms = [arm for arm in study.arms if arm.task == task]
        baseline = arms[0].config
        arms += [configured] * (study.hosts_configured and configured.config != baseline)
        for arm in arms:
            changes = [f"{key}={value}" for key, value in arm.config.changes_from(baseline).items()]
            same = "the baseline" if arm is arms[0] else "the same as the baseline"
            yield f"  {arm.name}{f' on {task}' if task else ''}: {', '.join(changes) or same}"
            yield from _schedules(arm, "    ", constant_too=False)
    if search := study.options.search:
        yield f"  a search of {', '.join(search.ranges)}, with {search.budget} learners a side"
    yield from (f"  {sentence}" for _, sentence in seed_needs(study, configured))


def cost(project: Project, catalog: Catalog, store: Store | None) -> Iterator[str]:
    """Equal learners count once. What a search or added seeds will need is not known beforehand."""
    arms, unknown = list(project.arms), []
    for study in project.studies.values():
        options = study.options
        for arm in [*study.arms, *[project.configured] * study.hosts_configured]:
            adaptive, count = any(s.target_kl for s in arm.config.schedules().values()), 0
            if options.search and arm.study:
                count = 2 * options.search.budget + 2 * len(arm.seeds)
            elif options.controls and adaptive:
                count = len(LEVELS) * len(arm.seeds)
            elif options.controls:
                arms += controls_of(arm, lambda _: NotImplemented)
            unknown += [arm.config] * count
    steps = sum(len(arm.seeds) * arm.config.updates * arm.config.steps_per_update for arm in arms)
    yield ""
    yield (
        f"In all: {len(arms)} arms, {sum(len(arm.seeds) for arm in arms)} learners,"
        f" {steps:,} PPO steps."
    )

    distinct = {digest(arm.config.read_by("train")): arm for arm in arms}
    new = [arm.config for arm in distinct.values() for _ in _untrained(arm, catalog, store)]
    known = {id(config): config for config in (*new, *unknown)}
    seconds = {key: _seconds(config, catalog) for key, config in known.items()}
    total, workers = (
        sum(seconds[id(config)] for config in (*new, *unknown)),
        worker_count(project, catalog),
    )
    total = total / min(workers, max(1, len(new) + len(unknown))) + START_SECONDS * (
        4 + len(project.studies)
    )
    total += 30 * (bool(new) and not is_compiled())
    held = sum(len(arm.seeds) for arm in distinct.values()) - len(new)
    more = f", and up to {len(unknown)} more depend on the results" if unknown else ""
    time = f" That takes about {_duration(total)} on {workers} worker{'s' * (workers > 1)}." * bool(
        new or unknown
    )
    yield f"{len(new)} learners are new{more}. The store holds {held}.{time}"
    if any(study.options.max_seeds for study in project.studies.values()):
        yield "Seeds that `max_seeds` adds come on top."


def _untrained(arm: Arm, catalog: Catalog, store: Store | None) -> Iterator[int]:
    """The seeds whose training the store does not hold whole."""
    config = arm.config
    chain = [("pretrain", config), ("train", without_extension(config))]
    chain += [("train", config)] * bool(config.ppo.extra_steps)
    factories = [Requests(catalog, each, phase) for phase, each in chain]  # type: ignore[arg-type]
    for seed in arm.seeds:
        blobs = catalog.starting_blobs(config, seed)
        for factory in factories:
            entry = store and store.get(factory.of(seed, partial(dict, blobs)).key)
            if not entry or not entry.finished:
                yield seed
                break
            blobs = entry.blobs


def _seconds(config: PPOConfig, catalog: Catalog) -> float:
    step_seconds = catalog.environment(config.env).traits.step_seconds
    interface, encoder = catalog.interface(config), catalog.encoder_cost(config)
    return learner_seconds(config, interface, encoder, catalog.backend(config), step_seconds)


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{round(seconds, -1):.0f} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 6000 else f"{seconds / 3600:,.1f} hours"


def _schedules(arm: Arm, indent: str, constant_too: bool) -> Iterator[str]:
    schedules = arm.config.schedules() if constant_too else arm.config.scheduled()
    courses = {name: schedule.at for name, schedule in schedules.items()}
    courses |= {f"env.{name}": ramp.at for name, ramp in arm.config.env.curriculum.items()}
    for name, at in courses.items():
        cells = ["off" if (value := at(mark)) is None else f"{value:.3g}" for mark in MARKS]
        if name in schedules and schedules[name].target_kl:
            cells[1:] = ["adaptive"] * len(cells[1:])
        yield f"{indent + name:<26}" + "".join(f"{cell:>11}" for cell in cells)
