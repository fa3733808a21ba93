"""How many runs a study will have, and what they can show. That is known before it starts."""

from collections.abc import Iterator

from ppo_anneal.analysis.formatting import counted
from ppo_anneal.analysis.statistics import fewest_seeds
from ppo_anneal.config.project import Arm, Study
from ppo_anneal.study.controls import LEVELS, arms_with_controls, controls_of, is_adaptive
from ppo_anneal.study.search_plan import search_runs


def seed_needs(study: Study) -> Iterator[tuple[bool, str]]:
    """Yield sentences on the study's runs, each with whether they are enough for what it says."""
    options = study.options
    if study.has_budget:
        yield True, _use_of_the_budget(study)
    if study.has_budget or not study.arms:
        return
    last_task = [arm for arm in study.arms if arm.task == study.tasks[-1]]
    configs = {repr(arm.config): arm.config for arm in last_task}.values()
    rows = len(study.tasks)
    if len(study.longest_tasks) > 1:  # there is also a verdict over all tasks
        rows += 1
    against_baseline = len(configs) - 1 + study.search_sides + len(study.logs)
    levels = len(LEVELS) if options.controls else 0
    against_constants = levels * len([config for config in configs if config.scheduled()])
    if study.search_sides == 2:
        # The best constant and the user's, and perhaps the best schedule's controls.
        against_constants = 2 + levels
    most = options.max_seeds or len(study.seeds)
    seeds = f"up to {most}" if options.max_seeds else most
    for aim, count in (
        ("for a verdict", rows * against_baseline),
        ("to show that a constant beats a schedule", rows * against_constants),
    ):
        needed = fewest_seeds(count, study.alpha)
        if count:
            yield (
                most >= needed,
                f"{seeds} seeds are {'enough' if most >= needed else 'too few'} {aim}: with"
                f" {counted(count, 'comparison')} at α = {study.alpha}, that takes {needed}.",
            )


def distinct_arms(study: Study) -> int:
    """Count the arms and controls that it starts with. Those with the same settings count once."""
    settings = {repr(arm.config) for arm in study.arms}
    unknown = study.search_sides * len(study.tasks)
    for arm in arms_with_controls(study):
        if is_adaptive(arm):
            unknown += len(LEVELS)
        else:
            settings |= {repr(each.config) for each in controls_of(arm, lambda _: NotImplemented)}
    return len(settings) + unknown


def _use_of_the_budget(study: Study) -> str:
    options, arms, first = study.options, max(distinct_arms(study), 1), len(study.seeds)
    said, rest = [], "Further runs go"
    if options.max_runs:
        left = options.max_runs - search_runs(study)
        first = min(first, left // arms)
        said.append(f"It makes at most {options.max_runs} runs in all.")
        rest = f"The other {left - first * arms} go" if left > first * arms else ""
    said.append(f"First each of its {counted(arms, 'arm')} gets {counted(first, 'run')}.")
    if rest and options.max_seeds:
        said.append(f"{rest} to the leader and its closest rivals, until the pick is settled.")
    if options.max_hours:
        said.append(f"No run starts that would end after {options.max_hours:g} hours.")
    return " ".join(said)


def planned_seeds(arm: Arm, study: Study | None) -> int:
    """Return the most runs whose outputs this arm can lead to."""
    if study is None or not arm.study:
        return len(arm.seeds)
    options, arms = study.options, 1
    if options.search:  # the best constant, the best schedule and its controls
        arms += 2 + len(LEVELS)
    elif options.controls and arm.config.scheduled():
        arms += len(LEVELS)
    most = arms * (options.max_seeds or len(arm.seeds))
    return min(most, options.max_runs or most)
