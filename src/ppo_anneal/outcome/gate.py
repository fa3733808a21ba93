"""The check behind `--fail-if-worse`."""

from collections.abc import Iterable

from ppo_anneal.analysis.formatting import chance
from ppo_anneal.errors import InputError
from ppo_anneal.outcome.outcome import VERY_LIKELY, Effect, Outcome

FEWEST_RUNS = 2  # of an arm. With fewer, nothing says how much its runs differ by luck.


def worse_than_baseline(outcome: Outcome, arms: Iterable[str]) -> list[str]:
    """Return a sentence for each of these arms that is very likely worse by the margin or more.

    An arm that cannot be judged is an error, since a check must not pass for want of evidence.
    """
    if outcome.baseline != (declared := next(iter(outcome.study.roles))):
        raise InputError(f"--fail-if-worse cannot judge against {declared}, which has no run")
    failures, baseline = [], outcome.titles[outcome.baseline]
    for arm in arms:
        effect, result = outcome.comparisons.get(arm), outcome.results.get(arm)
        if result and result.diverged.all():
            failures.append(f"every run of {outcome.titles[arm]} failed")
        elif arm in outcome.study.logs and _is_cut_by_half(outcome):
            raise InputError(
                f"--fail-if-worse cannot judge {arm}, since the arms are compared over less than"
                f" half of the steps of {baseline}. Did the shorter runs die early?"
            )
        elif effect and effect.chance_worse and effect.chance_worse >= VERY_LIKELY:
            failures.append(
                f"the chance is {chance(effect.chance_worse)} that the score of"
                f" {outcome.titles[arm]} is worse than that of {baseline} by the margin or more"
            )
        elif not effect or not _could_have_failed(effect):
            raise InputError(
                f"--fail-if-worse cannot judge {arm} against {baseline}: see the report"
            )
    return failures


def _could_have_failed(effect: Effect) -> bool:
    """Equal scores need no chance, since they show that the arm is no worse."""
    has_odds = effect.chance_worse is not None and effect.test.seeds >= FEWEST_RUNS
    return has_odds or effect.test.difference == 0


def _is_cut_by_half(outcome: Outcome) -> bool:
    baseline = outcome.results[outcome.baseline]
    return all(run.cut_from > 2 * baseline.steps[-1] for run in baseline.runs)
