"""Whether a study has the seeds for a verdict, which is known before it runs."""

from collections.abc import Iterator

from ppo_anneal.analysis.statistics import fewest_seeds
from ppo_anneal.config.project import Arm, Study
from ppo_anneal.study.controls import LEVELS


def seed_needs(study: Study) -> Iterator[tuple[bool, str]]:
    """For each kind of verdict: whether the seeds are enough, and that as a sentence."""
    options, last_task = study.options, study.tasks[-1]
    arms = [arm for arm in study.arms if arm.task == last_task]
    configs = {arm.config.model_dump_json(): arm.config for arm in arms}.values()
    rows = len(study.tasks) + (len(study.longest_tasks) > 1)
    against_baseline = len(configs) - 1 + study.search_sides
    against_constants = len(LEVELS) * options.controls * sum(bool(c.scheduled()) for c in configs)
    if study.search_sides == 2:
        # The best constant and the user's, and perhaps the best schedule's controls.
        against_constants = 2 + len(LEVELS) * options.controls
    most = options.max_seeds or len(arms[0].seeds)
    seeds = f"up to {most}" if options.max_seeds else most
    for aim, count in (
        ("for a verdict", rows * against_baseline),
        ("to show that a constant beats a schedule", rows * against_constants),
    ):
        needed = fewest_seeds(count, study.alpha)
        if count:
            yield (
                most >= needed,
                f"{seeds} seeds are {'enough' if most >= needed else 'too few'} {aim}: {count}"
                f" comparisons at α = {study.alpha} need at least {needed}.",
            )


def planned_seeds(arm: Arm, study: Study | None) -> int:
    """The most runs whose outputs this arm can lead to."""
    if study is None or not arm.study:
        return len(arm.seeds)
    options = study.options
    arms = 1
    if options.search:  # the best constant, the best schedule and its controls
        arms += 2 + len(LEVELS)
    elif options.controls and arm.config.scheduled():
        arms += len(LEVELS)
    return arms * (options.max_seeds or len(arm.seeds))
