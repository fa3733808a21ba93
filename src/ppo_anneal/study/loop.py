"""Carry out a study: its search, its arms, their controls, and seeds until it is settled.

It goes on from whatever results it is given, so a later stage can add the configured run.
"""

from dataclasses import replace

from ppo_anneal.config.project import BEST_SCHEDULE, CONFIGURED, Arm
from ppo_anneal.study.controls import controls_of
from ppo_anneal.study.study_arms import StudyArms


def run_study(arms: StudyArms) -> None:
    study, found = arms.study, list[Arm]()
    if study.options.search and not arms.candidates:
        from ppo_anneal.study.search import run_search  # Optuna takes a second to import

        # Candidates may fail, so a fault that they all share shows here, before they are tried.
        arms.train(study.arms)
        found, arms.candidates = run_search(arms.runner, study)
    arms.train([*study.arms, *found])
    if study.options.controls:
        arms.train(_controls(arms))
    while _challenge_best_schedules(arms) or _add_seeds(arms):
        pass


def _controls(arms: StudyArms) -> list[Arm]:
    """An arm that equals an earlier one has that one's controls."""
    study, controls = arms.study, []
    for index, arm in enumerate(study.arms):
        if study.options.search and arm.name != CONFIGURED:
            continue
        if not any(
            (arm.task, arm.config) == (other.task, other.config) for other in study.arms[:index]
        ):
            controls += controls_of(replace(arm, study=study.name), arms.result)
    return controls


def _challenge_best_schedules(arms: StudyArms) -> bool:
    """A search's best schedule may only have found a better level than its best constant did.

    So once it is ahead, it must beat its own controls too. False if none were added.
    """
    study = arms.study
    if not study.options.search or (study.tasks[0], BEST_SCHEDULE) not in arms.results:
        return False
    result, controls = arms.analyse(), []
    ahead = {
        task
        for (task, name), each in result.controls.items()
        if name == BEST_SCHEDULE
        if each.difference * result.table.sign > 0 and each.ci_low * each.ci_high > 0
    }
    for task in study.tasks:
        if study.options.controls or ahead & {task, None}:
            best = arms.with_seeds((task, BEST_SCHEDULE), len(study.arms[0].seeds))
            searched = [each.name for each in study.tunables(task)]
            controls += controls_of(best, arms.result, searched)
    return arms.train(controls)


def _add_seeds(arms: StudyArms) -> bool:
    """One round, for the arms that could still change the pick. False if there was none."""
    if not arms.study.options.max_seeds:
        return False
    wanted = arms.analyse().seeds_wanted()
    return arms.train(arms.with_seeds(key, count) for key, count in wanted.items())
