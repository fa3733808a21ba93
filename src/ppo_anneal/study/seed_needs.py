"""Whether a study has the seeds for a verdict, which is known before it runs."""

from collections.abc import Iterator

from ppo_anneal.analysis.score_table import looks_for
from ppo_anneal.analysis.statistics import fewest_seeds
from ppo_anneal.config.project import Arm, Study
from ppo_anneal.study.controls import LEVELS


def seed_needs(study: Study, configured: Arm) -> Iterator[tuple[bool, str]]:
    """For each kind of verdict: whether the seeds are enough, and that as a sentence."""
    options, last_task = study.options, study.tasks[-1]
    arms = [arm for arm in study.arms if arm.task == last_task]
    arms += [configured] * study.hosts_configured
    configs = {arm.config.model_dump_json(): arm.config for arm in arms}.values()
    rows = len(study.tasks) + (len(study.tasks) > 1)
    against_baseline = len(configs) - 1 + 2 * bool(options.search)
    against_constants = len(LEVELS) * options.controls * sum(bool(c.scheduled()) for c in configs)
    if options.search:  # the best constant and the user's, and perhaps the best schedule's controls
        against_constants = 2 + len(LEVELS) * options.controls
    looks = looks_for(len(configured.seeds), options.max_seeds, study.alpha)
    for aim, count in (
        ("for a verdict", rows * against_baseline),
        ("to show that a constant beats a schedule", rows * against_constants),
    ):
        needed = fewest_seeds(count * len(looks), study.alpha)
        if count:
            yield (
                looks[-1] >= needed,
                f"{'up to ' * bool(options.max_seeds)}{looks[-1]} seeds are"
                f" {'enough' if looks[-1] >= needed else 'too few'} {aim}: {count}"
                f" comparisons at α = {study.alpha} need at least {needed}.",
            )
