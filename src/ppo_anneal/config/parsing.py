"""Turn plain data into a `Project`, and collect every mistake on the way."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ppo_anneal.config.dotted import merge
from ppo_anneal.config.params_file import preset_path, read_params
from ppo_anneal.config.params_models import PARAMS_OF, PPOParams, split_by_trainer
from ppo_anneal.config.ppo import PPOConfig
from ppo_anneal.config.project import (
    BEST_CONSTANT,
    BEST_SCHEDULE,
    CONFIGURED,
    FEW_SEEDS,
    MAX_ARMS,
    MAX_SEEDS,
    SEARCH_BASELINE,
    USUAL_MAX_SEEDS,
    Arm,
    Length,
    Params,
    Project,
    Role,
    Study,
    StudySection,
)
from ppo_anneal.config.relative_values import (
    resolve_relative,
    split_relative_ends,
    without_relative,
)
from ppo_anneal.config.run_config import RunConfig
from ppo_anneal.config.search import read_ranges
from ppo_anneal.config.validation import kwargs_problems, require_bounded, validate
from ppo_anneal.errors import InputError, refuse

# Names become folders, and a study's name is also a DVC stage and part of a dotted key.
STUDY_NAME = (r"[^\W\d_][\w-]{0,63}", "letters, digits, _ and -, starting with a letter")
ARM_NAME = (r"[^\W_][\w.-]{0,63}(?<!\.)", "letters, digits, _, - and ., starting with no sign")

Resolver = Callable[[Any, Any], RunConfig]  # as `Trainer.resolve`


def parse(
    data: Mapping[str, Any], resolve: Resolver = lambda config, task: config
) -> tuple[Project, list[str]]:
    """Return the project and its problems. Defaults stand in for bad values, so checks can go on.

    `resolve` fills in what the trainer chooses for a task. Without it, `auto` stays.
    """
    require_bounded(data)
    kind, data, unused = split_by_trainer(data)
    params, problems = validate(PARAMS_OF[kind], data)
    problems += kwargs_problems(data)
    config = _run_config(kind, params)
    sections = params.ablation.studies.values()
    refuse([f"a study may have {MAX_ARMS} arms" for each in sections if len(each.arms) > MAX_ARMS])
    plain = (each for each in sections if not each.tasks and each.lengths == (1,))
    host = next((each for each in plain if each.pinned is None), None)
    configured = Arm(None, CONFIGURED, resolve(config, config), _first_seeds(host, params))
    problems += configured.config.contradictions()
    problems += _name_problems("ablation.studies", params.ablation.studies, *STUDY_NAME)
    studies = {
        name: _parse_study(name, params, config, resolve, problems)
        for name in params.ablation.studies
    }
    return Project(params, configured, studies, tuple(unused)), problems


def _first_seeds(options: StudySection | None, params: Params) -> tuple[int, ...]:
    """Under a budget, a study starts small unless `seeds` is given, and then adds what it needs."""
    has_budget = options and (options.max_runs or options.max_hours)
    if has_budget and "seeds" not in params.model_fields_set:
        return params.seeds[:FEW_SEEDS]
    return params.seeds


def valid_project(data: Mapping[str, Any]) -> Project:
    project, problems = parse(data)
    refuse(problems)
    return project


def _run_config(kind: type[RunConfig], params: Params) -> RunConfig:
    return kind.model_validate(params.model_dump(mode="json", include=set(kind.model_fields)))


def _parse_study(
    name: str, params: Params, top: RunConfig, resolve: Resolver, problems: list[str]
) -> Study:
    """An arm is params.yaml or its task's preset without `schedule`, then base, task and arm."""
    key, options = f"ablation.studies.{name}", params.ablation.studies[name]
    if options.pinned is not None:
        params, found = validate(type(params), options.pinned, f"{key}.pinned.")
        problems += found
        top = _run_config(type(top), params)
    problems += _option_problems(key, options, params)

    def layered(
        below: RunConfig,
        overrides: Mapping[str, Any],
        where: str,
        outcome: RunConfig,
        on_task: RunConfig,
    ) -> RunConfig:
        """Put one layer of overrides on `below`.

        A relative value may multiply an `auto`, whose value depends on later layers. So `outcome`
        is roughly what the last layer will give, and `on_task` what the arms will start from.
        """
        multiplied = below
        if without_relative(overrides) != overrides:  # then what is `auto` needs its value now
            chosen = resolve(outcome, on_task).dotted()
            multiplied = below.with_settings({name: chosen[name] for name in below.unresolved()})
        absolute = resolve_relative(overrides, multiplied, f"{key}.{where}", problems)
        config, found = validate(type(below), merge(below.plain(), absolute), f"{key}.{where}.")
        problems.extend(found)
        return config

    seeds, (roles, declared, logs) = _first_seeds(options, params), _declared_arms(options)
    if isinstance(top, PPOConfig) and logs.keys() & declared.keys():
        problems.append(f"{key}.arms: with our PPO, an arm that has `logs` takes no settings")
    arms = []
    tasks: dict[Any, Any] = options.tasks or {None: {}}
    for task, task_overrides in tasks.items():
        start, task_overrides = top, dict(task_overrides)
        if preset := task_overrides.pop("preset", None):
            try:
                start = _preset_config(str(preset), top)
            except InputError as error:
                problems.append(f"{key}.tasks.{task}.preset: {error}")
        # A schedule's end that is relative to its start waits for the last word on that start.
        base_overrides, ends = split_relative_ends(options.base, {})
        task_overrides, ends = split_relative_ends(task_overrides, ends)
        on_task = _roughly_layered(start, merge(base_overrides, task_overrides))
        base = layered(start.without_schedules(), base_overrides, "base", on_task, on_task)
        if task:
            base = layered(base, task_overrides, f"tasks.{task}", on_task, on_task)
        if options.search:
            found = read_ranges(options.search, resolve(base, base))[1]
            problems += [f"{key}.search.ranges{text}" for text in found]
        for arm, overrides in declared.items():
            config = layered(
                base,
                merge({"schedule": ends}, overrides),
                f"arms.{arm}",
                _roughly_layered(base, overrides),
                base,
            )
            config = resolve(config, base)
            where = f"{key}.arms.{arm}, on {task}" if task else f"{key}.arms.{arm}"
            found = config.contradictions()
            problems += [f"{where}: {text}" for text in found if text not in problems]
            arms.append(Arm(name, arm, config, seeds, task))
    options = options.model_copy(update={"max_seeds": _max_seeds(options, params, seeds, arms)})
    metric = options.metric or params.ablation.metric
    tiebreak = options.tiebreak or params.ablation.tiebreak
    study = Study(name, tuple(arms), options, metric, params.ablation.alpha, tiebreak, roles, logs)
    try:
        return _with_lengths(study)
    except InputError as error:
        problems.append(f"{key}.lengths: {error}")
        return study


def _declared_arms(
    options: StudySection,
) -> tuple[dict[str, Role], dict[str, Any], dict[str, list[str]]]:
    """Return each arm's role, the settings of those that are trained, and the others' logs."""
    roles: dict[str, Role] = {}
    trained, logs = dict[str, Any](), {}
    if options.search:
        roles = {SEARCH_BASELINE: "yours", BEST_CONSTANT: "tuned_constant"}
        roles[BEST_SCHEDULE], trained[SEARCH_BASELINE] = "tuned_schedule", {}
    for name, given in options.arms.items():
        overrides = {key: value for key, value in given.items() if key != "logs"}
        roles[name] = "other" if given else "unchanged"
        if "logs" in given:
            patterns = given["logs"] if isinstance(given["logs"], list | tuple) else [given["logs"]]
            logs[name] = [str(pattern) for pattern in patterns]
        if overrides or "logs" not in given:
            trained[name] = overrides
    return roles, trained, logs


def _with_lengths(study: Study) -> Study:
    """Each length of each task becomes a task."""
    options = study.options
    if options.lengths == (1,):
        return study
    each = [Length(task, times) for task in study.tasks for times in options.lengths]
    lengths = {length.task: length for length in each}
    changes: dict[str, Any] = {
        "tasks": {task: options.tasks.get(length.of or "", {}) for task, length in lengths.items()}
    }
    if isinstance(options.margin, dict):
        changes["margin"] = {task: study.margin(length.of) for task, length in lengths.items()}
    study = replace(study, lengths=lengths, options=options.model_copy(update=changes))
    arms = [stretched for arm in study.arms for stretched in study.at_each_length(arm)]
    by_task = [arm for task in lengths for arm in arms if arm.task == task]
    return replace(study, arms=tuple(by_task), unstretched=study.arms)


def _max_seeds(
    options: StudySection, params: Params, seeds: Sequence[int], arms: Sequence[Arm]
) -> int | None:
    """Return how many seeds an arm can come to have, or None if the study can add none."""
    most = options.max_seeds or 0
    is_fixed = "seeds" in params.model_fields_set and not options.max_runs
    if "max_seeds" not in options.model_fields_set and not is_fixed:
        most = max(USUAL_MAX_SEEDS, min(options.max_runs or 0, MAX_SEEDS))
    count, seed = len(seeds), max(seeds) + 1
    while count < most and all(arm.config.can_train(seed) for arm in arms):
        count, seed = count + 1, seed + 1
    return count if count > len(seeds) else None


def _roughly_layered(below: RunConfig, overrides: Mapping[str, Any]) -> RunConfig:
    """Apply the overrides, except for those that are relative or invalid."""
    return validate(type(below), merge(below.plain(), without_relative(overrides)))[0]


def _preset_config(name: str, top: RunConfig) -> RunConfig:
    if not isinstance(top, PPOConfig):
        raise InputError("presets are settings of our own PPO: give the task's hyperparams")
    return _run_config(PPOConfig, validate(PPOParams, read_params(preset_path(name)))[0])


def _option_problems(key: str, options: StudySection, params: Params) -> list[str]:
    found = _name_problems(f"{key}.arms", options.arms, *ARM_NAME)
    found += _name_problems(f"{key}.tasks", options.tasks, *ARM_NAME)
    if CONFIGURED in options.arms:
        found.append(f"{key}.arms: the name {CONFIGURED!r} belongs to your own settings")
    with_logs = [name for name, given in options.arms.items() if "logs" in given]
    if with_logs and (options.tasks or options.lengths != (1,)):
        found.append(f"{key}.arms: `logs` cannot be used beside `tasks` or `lengths`")
    if options.search and len(with_logs) < len(options.arms):
        found.append(
            f"{key} has both arms and search, but a search makes its own arms: keep one, or give"
            " each arm `logs`"
        )
    elif not options.search and not options.arms:
        found.append(f"{key}.arms is empty: it needs at least a baseline, as in constant: {{}}")
    # The usual limit, which the shipped file spells out, gives way to more seeds.
    most, seeds = options.max_seeds, _first_seeds(options, params)
    if most and most != USUAL_MAX_SEEDS and most < len(seeds):
        found.append(
            f"{key}.max_seeds = {most} is below the {len(seeds)} seeds that"
            " the study starts with: raise it, or set it to null"
        )
    if isinstance(options.margin, dict):
        for task in options.margin:
            if task not in options.tasks:
                found.append(f"{key}.margin names {task!r}, which is none of the study's tasks")
    return found


def _name_problems(key: str, names: Iterable[str], pattern: str, allowed: str) -> list[str]:
    problems = []
    seen: dict[str, str] = {}
    for name in names:
        if not re.fullmatch(pattern, name):
            problems.append(f"{key}: {name!r} is not a safe name: use up to 64 {allowed}")
        if seen.setdefault(name.casefold(), name) != name:
            problems.append(f"{key}: {name!r} and {seen[name.casefold()]!r} differ only in case")
    return problems


def with_only_study(
    settings: Mapping[str, Any], name: str, study: Mapping[str, Any]
) -> dict[str, Any]:
    """Replace the studies by this one, whose arms start from the user's schedules too."""
    base = merge({"schedule": settings.get("schedule") or {}}, study.get("base", {}))
    studies = {name: {**study, "base": base}}
    return {**settings, "ablation": {**(settings.get("ablation") or {}), "studies": studies}}
