"""Carry out a study: its search, its arms and their controls, and then runs until it is settled.

It goes on from whatever runs it is given, so a later stage can add an arm. It ends early if the
budget is used up or the runner stops.
"""

from dataclasses import replace

from ppo_anneal.analysis.verdicts import compare_controls
from ppo_anneal.config.project import Arm
from ppo_anneal.study.controls import arms_with_controls, controls_of, is_adaptive
from ppo_anneal.study.next_runs import next_runs
from ppo_anneal.study.study_arms import StudyArms


def run_study(runs: StudyArms, adds_seeds: bool = True) -> None:
    study, found = runs.study, list[Arm]()
    # An earlier stage that has left runs has had the search, even if that found no candidate.
    if study.options.search and not runs.results:
        from ppo_anneal.study.search import run_search  # it takes a second to import

        # Candidates may fail, so a fault that they all share shows here, before they are tried.
        first_seeds = 1 if study.has_budget else len(study.seeds)
        runs.train(replace(arm, seeds=arm.seeds[:first_seeds]) for arm in study.arms)
        found, runs.candidates = run_search(runs.runner, study, runs.everything())
    elif study.options.search:
        found = [runs.arm(key) for key in runs.results if study.is_tuned(key[1])]
    runs.train([*study.arms, *found, *_controls(runs, adaptive=False)])
    if not runs.runner.stopped:
        runs.train(_controls(runs, adaptive=True))
    while not runs.runner.stopped and runs.runs_left() > 0:
        if not (_challenge_tuned_schedules(runs) or (adds_seeds and _add_seeds(runs))):
            break


def _controls(runs: StudyArms, adaptive: bool) -> list[Arm]:
    """The levels of an adaptive schedule are known only once it has been trained."""
    study, controls = runs.study, []
    for arm in arms_with_controls(study):
        trained = runs.results.get((arm.task, arm.name))
        if is_adaptive(arm) != adaptive or (adaptive and not (trained and trained.runs)):
            continue
        controls += controls_of(replace(arm, study=study.name), runs.result)
    return controls


def _challenge_tuned_schedules(runs: StudyArms) -> bool:
    """A search's best schedule may only have found a better level than its best constant did.

    So once it is ahead, it must beat its own controls too. It says whether any were added.
    """
    study, tuned = runs.study, runs.study.named("tuned_schedule")
    if not tuned or not any(name == tuned for _, name in runs.results):
        return False
    scores, controls, ahead_in = runs.scores(), [], []
    tables = [table for _, table in scores.tables]
    for table, tests in zip(tables, compare_controls(tables), strict=True):
        test = tests.get(tuned)
        if test and min(table.sign * test.ci_low, table.sign * test.ci_high) > 0:
            ahead_in.append(table)
    on_every_task = study.options.controls or (scores.has_overall and scores.overall in ahead_in)
    for task, there in scores.tasks.items():
        if tuned in there.results and (on_every_task or there.table in ahead_in):
            best = runs.arm((task, tuned))
            controls += controls_of(best, runs.result, [each.name for each in study.tunables(task)])
    return runs.train(controls)


def _add_seeds(runs: StudyArms) -> bool:
    """Train one round for the arms that could change a pick, and say whether there was one."""
    if not runs.study.options.max_seeds or not runs.study.arms:
        return False
    wanted = next_runs(runs.scores(), runs.runs_left())
    return runs.train(runs.with_added_seeds(key, added) for key, added in wanted.items())
