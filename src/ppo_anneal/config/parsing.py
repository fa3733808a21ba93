"""Turn plain data into a `Project`, and collect every mistake on the way."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from ppo_anneal.config.dotted import merge
from ppo_anneal.config.params_file import preset_path, read_params
from ppo_anneal.config.ppo import PPOConfig
from ppo_anneal.config.project import CONFIGURED, Arm, Params, Project, Study, StudySection
from ppo_anneal.config.relative_values import resolve_relative, split_relative_ends
from ppo_anneal.config.schedules import SCHEDULABLE
from ppo_anneal.config.validation import kwargs_problems, require_bounded, validate
from ppo_anneal.errors import InputError, did_you_mean

# Names become folders, and a study's name is also a DVC stage and part of a dotted key.
STUDY_NAME = (r"[^\W\d_][\w-]{0,63}", "letters, digits, _ and -, starting with a letter")
ARM_NAME = (r"[^\W_][\w.-]{0,63}(?<!\.)", "letters, digits, _, - and ., starting with no sign")

SEARCH_BASELINE = "constant"
ADAPTIVE = "policy_lr_target_kl"  # a search over this tunes the adaptive rate, not a decay


def parse(data: Mapping[str, Any]) -> tuple[Project, list[str]]:
    """The project and its problems. Defaults stand in for bad values, so that checks can go on."""
    require_bounded(data)
    params, problems = validate(Params, data)
    problems += kwargs_problems(data)
    configured = Arm(None, CONFIGURED, PPOConfig.model_validate(params.plain()), params.seeds)
    problems += configured.config.contradictions()
    problems += _name_problems("ablation.studies", params.ablation.studies, *STUDY_NAME)
    studies = {name: _parse_study(name, params, problems) for name in params.ablation.studies}
    if host := next((study for study in studies.values() if not study.options.tasks), None):
        studies[host.name] = replace(host, hosts_configured=True)
    return Project(params, configured, studies), problems


def _parse_study(name: str, params: Params, problems: list[str]) -> Study:
    """An arm is params.yaml or its task's preset without `schedule`, then base, task and arm."""
    key, options = f"ablation.studies.{name}", params.ablation.studies[name]
    problems += _option_problems(key, options, params, problems)

    def layered(below: Mapping[str, Any], overrides: Mapping[str, Any], where: str) -> PPOConfig:
        absolute = resolve_relative(overrides, below, f"{key}.{where}", problems)
        config, found = validate(PPOConfig, merge(below, absolute), f"{key}.{where}.")
        problems.extend(found)
        return config

    arms = []
    tasks: dict[Any, Any] = options.tasks or {None: {}}
    for task, task_overrides in tasks.items():
        start, task_overrides = params.plain(), dict(task_overrides)
        if preset := task_overrides.pop("preset", None):
            try:
                start = validate(Params, read_params(preset_path(str(preset))))[0].plain()
            except InputError as error:
                problems.append(f"{key}.tasks.{task}.preset: {error}")
        start["schedule"] = PPOConfig().plain()["schedule"]
        # A schedule's end that is relative to its start waits for the last word on that start.
        base_overrides, ends = split_relative_ends(options.base, {})
        task_overrides, ends = split_relative_ends(task_overrides, ends)
        base = layered(start, base_overrides, "base")
        base = layered(base.plain(), task_overrides, f"tasks.{task}") if task else base
        for arm, overrides in ({SEARCH_BASELINE: {}} if options.search else options.arms).items():
            config = layered(base.plain(), merge({"schedule": ends}, overrides), f"arms.{arm}")
            where = f"{key}.arms.{arm}" + (f", on {task}" if task else "")
            found = config.contradictions()
            problems += [f"{where}: {text}" for text in found if text not in problems]
            arms.append(Arm(name, arm, config, params.seeds, task))
    metric = options.metric or params.ablation.metric
    return Study(name, tuple(arms), options, metric, params.ablation.alpha)


def _option_problems(
    key: str, options: StudySection, params: Params, known: list[str]
) -> list[str]:
    """`known` problems may have emptied a key, which is then no second problem."""
    found = _name_problems(f"{key}.arms", options.arms, *ARM_NAME)
    found += _name_problems(f"{key}.tasks", options.tasks, *ARM_NAME)
    if CONFIGURED in options.arms:
        found.append(f"{key}.arms: the name {CONFIGURED!r} belongs to the run that train makes")
    if options.search and options.arms:
        found.append(f"{key} has both arms and search, but a search makes its own arms: keep one")
    elif options.search:
        found += _range_problems(f"{key}.search.ranges", options.search.ranges)
        if not options.search.ranges and not any(f"{key}.search.ranges" in each for each in known):
            found.append(
                f"{key}.search.ranges is empty: give one, as in policy_lr: [1.0e-5, 1.0e-2]"
            )
    elif not options.arms:
        found.append(f"{key}.arms is empty: it needs at least a baseline, as in constant: {{}}")
    if options.max_seeds and options.max_seeds < len(params.seeds):
        found.append(
            f"{key}.max_seeds = {options.max_seeds} is below the {len(params.seeds)} seeds that"
            " the study starts with: raise it, or set it to null"
        )
    for task in options.margin if isinstance(options.margin, dict) else ():
        if task not in options.tasks:
            found.append(f"{key}.margin names {task!r}, which is none of the study's tasks")
    return found


def _range_problems(key: str, ranges: Mapping[str, tuple[float, float]]) -> list[str]:
    found = []
    for name, (low, high) in ranges.items():
        given, setting = f"{key}.{name} = [{low:g}, {high:g}]", SCHEDULABLE.get(name)
        if not setting and name != ADAPTIVE:
            hint = did_you_mean(name, [*SCHEDULABLE, ADAPTIVE])
            found.append(f"{given}: that is no schedulable setting; {hint}")
        elif low >= high:
            found.append(f"{given}: must be [low, high], with low below high")
        elif low == 0 and not (setting and setting.learns_at_zero):
            found.append(f"{given}: nothing is learned at 0, so start the range above it")
        elif setting and high > setting.highest:
            found.append(f"{given}: must end at {setting.highest:g} or below")
    if ADAPTIVE in ranges and "policy_lr" not in ranges:
        found.append(f"{key}.{ADAPTIVE} needs a range for policy_lr too")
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
