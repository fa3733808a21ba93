"""Carry out a study: its search, its arms and their controls, and then runs until it is settled.

It goes on from whatever runs it is given, so a later stage can add an arm. It ends early if the
budget is used up or the runner stops.
"""

from dataclasses import replace

from ppo_anneal.analysis.verdicts import compare_controls
from ppo_anneal.config.project import Arm
from ppo_anneal.study.controls import controls_of, is_adaptive
from ppo_anneal.study.next_runs import next_runs
from ppo_anneal.study.study_arms import StudyArms


def run_study(runs: StudyArms, adds_seeds: bool = True) -> None:
    study, found = runs.study, list[Arm]()
    if study.options.search and not runs.candidates:
        from ppo_anneal.study.search import run_search  # it takes a second to import

        # Candidates may fail, so a fault that they all share shows here, before they are tried.
        first_seeds = 1 if study.has_budget else len(study.seeds)
        runs.train(replace(arm, seeds=arm.seeds[:first_seeds]) for arm in study.arms)
        found, runs.candidates = run_search(runs.runner, study, runs.everything())
    elif study.options.search:
        tuned = [key for key in runs.results if study.role(key[1]).startswith("tuned")]
        found = [replace(runs.with_added_seeds(key, 0), seeds=study.seeds) for key in tuned]
    runs.train([*study.arms, *found, *_controls(runs, adaptive=False)])
    if not runs.runner.stopped:
        runs.train(_controls(runs, adaptive=True))
    while not runs.runner.stopped and runs.runs_left() > 0:
        if not (_challenge_tuned_schedules(runs) or (adds_seeds and _add_seeds(runs))):
            break


def _controls(runs: StudyArms, adaptive: bool) -> list[Arm]:
    """The levels of an adaptive schedule are known only once it has been trained.

    An arm with the settings of an earlier one has that one's controls. A search's start has none.
    """
    study, controls, seen = runs.study, [], set[tuple[str | None, str]]()
    for arm in study.arms if study.options.controls else ():
        key = (arm.task, repr(arm.config))
        if arm.study and study.options.search:
            continue
        trained = runs.results.get((arm.task, arm.name))
        if adaptive and not (trained and trained.runs):
            continue
        if key not in seen and is_adaptive(arm) == adaptive:
            controls += controls_of(replace(arm, study=study.name), runs.result)
        seen.add(key)
    return controls


def _challenge_tuned_schedules(runs: StudyArms) -> bool:
    """A search's best schedule may only have found a better level than its best constant did.

    So once it is ahead, it must beat its own controls too. It says whether any were added.
    """
    study, tuned = runs.study, runs.study.named("tuned_schedule")
    if not any(name == tuned for _, name in runs.results):
        return False
    scores, controls = runs.scores(), []
    tables = [task.table for task in scores.tasks.values()]
    tables += [scores.overall] if scores.has_overall else []
    tests = [found.get(str(tuned)) for found in compare_controls(tables)]
    is_ahead = [
        bool(test and min(table.sign * test.ci_low, table.sign * test.ci_high) > 0)
        for table, test in zip(tables, tests, strict=True)
    ]
    for task, is_ahead_there in zip(scores.tasks, is_ahead, strict=False):
        is_wanted = (
            study.options.controls or is_ahead_there or (scores.has_overall and is_ahead[-1])
        )
        if is_wanted and tuned in scores.tasks[task].results:
            best = replace(runs.with_added_seeds((task, str(tuned)), 0), seeds=study.seeds)
            controls += controls_of(best, runs.result, [each.name for each in study.tunables(task)])
    return runs.train(controls)


def _add_seeds(runs: StudyArms) -> bool:
    """Train one round for the arms that could change a pick, and say whether there was one."""
    if not runs.study.options.max_seeds or not runs.study.arms:
        return False
    wanted = next_runs(runs.scores(), runs.runs_left())
    return runs.train(runs.with_added_seeds(key, added) for key, added in wanted.items())
