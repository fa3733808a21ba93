"""How many runs a search may spend, which is known before it starts."""

from typing import NamedTuple

from ppo_anneal.config.project import Study
from ppo_anneal.study.controls import LEVELS

USUAL_BUDGET = 128  # for constants and as many for schedules, without `budget` or `max_runs`
FEWEST_RUNS = 4  # of a search on one task
CONSTANTS_FIRST = 40  # runs before any schedule is tried, since the level matters most
SCHEDULES_TRIAL = 12  # runs that schedules get, whether or not they look better
# Judging gets a tenth of `max_runs`, and at least two runs for each arm. It gets three for each
# arm, from which the odds can be told, where that is no more than a quarter.
CONFIRMING_SHARE, FEWEST_CONFIRMING = 0.1, 2
RUNS_FOR_ODDS, SHARE_FOR_ODDS = 3, 0.25


class Plan(NamedTuple):
    """The runs that a search may spend on one task."""

    runs: int
    of_one_kind: int  # the most for constants, and the most for schedules
    tries_schedules: bool
    is_thrifty: bool  # whether schedules go on past their trial only while they are ahead
    confirming: int  # the fewest runs that judge the winners afterwards, over all tasks

    @property
    def constants_first(self) -> int:
        return min(CONSTANTS_FIRST, self.of_one_kind)

    @property
    def schedules_trial(self) -> int:
        return min(SCHEDULES_TRIAL, self.of_one_kind)


def plan_of(study: Study) -> Plan:
    """Fit a study's search to its `max_runs`. Schedules are left out if there is no room."""
    plan = _plan(study, study.search_sides)
    if plan.runs < plan.constants_first + plan.schedules_trial:
        return _plan(study, 1)
    return plan


def _plan(study: Study, sides: int) -> Plan:
    options = study.options
    assert options.search
    budget, max_runs = options.search.budget, options.max_runs
    winners = sides + (len(LEVELS) if options.controls and sides == 2 else 0)
    arms = len(study.arms) + winners * len(study.tasks)
    of_one_kind = budget or max_runs or USUAL_BUDGET
    runs = sides * of_one_kind
    if max_runs:
        usable = arms * (options.max_seeds or len(study.seeds))
        has_room = RUNS_FOR_ODDS * arms <= SHARE_FOR_ODDS * max_runs
        for_each = RUNS_FOR_ODDS if has_room else FEWEST_CONFIRMING
        confirming = max(for_each * arms, min(round(CONFIRMING_SHARE * max_runs), usable))
        runs = min(runs, (max_runs - confirming) // len(study.tuned_on))
    is_thrifty = not budget and bool(max_runs or options.max_hours)
    return Plan(runs, of_one_kind, sides == 2, is_thrifty, FEWEST_CONFIRMING * arms)


def search_runs(study: Study) -> int:
    """Return the most runs that a study's candidates take, over all its tasks."""
    return plan_of(study).runs * len(study.tuned_on) if study.options.search else 0


def describe_search(study: Study) -> str:
    """Say how a study's search will use its budget."""
    plan, options = plan_of(study), study.options
    on_each = " on each task" if len(study.tuned_on) > 1 else ""
    text = f"The search spends up to {plan.runs} runs{on_each} on constants"
    if plan.tries_schedules:
        text += ", and on schedules if the trainer takes them"
    elif study.search_sides == 2:
        text += ", which is too few to try schedules as well"
    text += "."
    if plan.tries_schedules and plan.is_thrifty:
        text += f" Schedules get {plan.schedules_trial}, and more only while they are ahead."
    if options.max_runs:
        left = options.max_runs - search_runs(study)
        text += f" That leaves {left} to judge what it finds against your settings."
    if options.max_hours:
        text += " It ends sooner if max_hours would leave no time for judging."
    return text
