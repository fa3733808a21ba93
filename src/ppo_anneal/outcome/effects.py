"""The strict verdicts in words: each arm against the baseline, and each schedule against the same
settings held at one value."""

import math

from ppo_anneal.analysis.all_tasks import best_constant
from ppo_anneal.analysis.formatting import confidence, listed, sentences
from ppo_anneal.analysis.table import Row
from ppo_anneal.analysis.task_scores import TaskScores
from ppo_anneal.analysis.verdicts import ArmComparison, ControlComparison
from ppo_anneal.outcome.contest import Contest
from ppo_anneal.outcome.outcome import Effect

WORDS = {
    "inconclusive": "not proven",
    "too_few_seeds": "too few runs",
    "not_comparable": "not comparable",
    "schedule_better": "the schedule wins",
    "constant_better": "one value wins",
}
CLAIMS = {
    "better": "It is better than {}",
    "worse": "It is worse than {}",
    "equivalent": "It is as good as {}",
    "inconclusive": "It is not proven to differ from {}",
}
CONTROL_CLAIMS = {
    "schedule_better": "The schedule beats each single value that was tried, the best being {}",
    "constant_better": "The schedule loses to {}",
    "equivalent": "The schedule is not needed, since {} does as well",
    "inconclusive": "The schedule is not proven to beat {}",
}
BY_LUCK = "with this many comparisons, one could look so by luck."


def against_baseline(contest: Contest, arm: str) -> Effect:
    test = contest.comparisons[arm]
    return _effect(contest, arm, contest.baseline, test, _explain(contest, arm, test))


def against_constant(contest: Contest, arm: str) -> Effect:
    test = contest.controls[arm]
    claim = CONTROL_CLAIMS[test.verdict].format(contest.with_settings(test.constant))
    explanation = sentences(
        f"{claim}: {_figures(contest, arm, test.constant, test)}.",
        _why_control_is_open(contest, arm, test),
        _smallness(contest, arm, test.constant, test),
    )
    levels = {str(part.task): _levels(part, arm, test.constant) for part in contest.parts}
    if not contest.is_overall:
        (levels,) = levels.values()
    return _effect(contest, arm, test.constant, test, explanation, levels)


def _effect(
    contest: Contest,
    arm: str,
    other: str,
    test: ArmComparison | ControlComparison,
    explanation: str,
    levels: Row | None = None,
) -> Effect:
    better = contest.chance_ahead(arm, other)
    worse = contest.chance_ahead(other, arm, contest.table.margin or 0)
    word = WORDS.get(test.verdict, test.verdict)
    samples = contest.table.samples
    runs = " and ".join(str(len(samples.get(name, ()))) for name in (arm, other))
    return Effect(arm, other, test, better, worse, runs, word, explanation, levels)


def _levels(scores: TaskScores, arm: str, constant: str) -> Row:
    if constant not in scores.results:  # it is the mixture of each task's best
        constant = best_constant(scores.table, arm)
    config = scores.results[constant].config
    held = scores.results[arm].config.scheduled().keys() - config.scheduled().keys()
    return {config.start_key(name): config.schedules()[name].start for name in sorted(held)}


def _figures(contest: Contest, arm: str, other: str, of: ArmComparison | ControlComparison) -> str:
    interval = "unbounded"
    if math.isfinite(of.ci_low + of.ci_high):
        interval = f"{contest.gap(of.ci_low, '+')} to {contest.gap(of.ci_high, '+')}"
    return f"{contest.versus(arm, other)} ({confidence(contest.study.alpha)} interval {interval})"


def _explain(contest: Contest, arm: str, test: ArmComparison) -> str:
    baseline = contest.title(contest.baseline)
    if test.verdict == "identical":
        return f"It has the same settings as {baseline}, and so the same runs."
    if math.isnan(test.difference):
        reasons = (part.not_ranked for part in contest.parts)
        why = next(filter(None, (each.get(arm) for each in reasons)), "a score is missing")
        return f"It cannot be compared with {baseline}, because {why}."
    if test.verdict == "too_few_seeds":
        return (
            f"It scores {contest.versus(arm, contest.baseline)}. With so few runs, no result"
            f" like this is a proof. {test.seeds_needed} runs of each could give one."
        )
    why_open = ""
    if test.open_because == "many_comparisons":
        why_open = f"Alone, that interval would give a verdict, but {BY_LUCK}"
    elif test.open_because == "unseen_failures":
        why_open = _too_few_for_failures(test.seeds)
    return sentences(
        f"{CLAIMS[test.verdict].format(baseline)}:",
        f"{_figures(contest, arm, contest.baseline, test)}.",
        why_open,
        _smallness(contest, arm, contest.baseline, test),
    )


def _smallness(
    contest: Contest, arm: str, other: str, of: ArmComparison | ControlComparison
) -> str:
    margin = contest.table.margin_between(arm, other)
    if of.verdict in ("equivalent", "inconclusive") or not margin or abs(of.difference) >= margin:
        return ""
    return f"The gap is small: inside the margin of {contest.gap(margin)}."


def _why_control_is_open(contest: Contest, arm: str, test: ControlComparison) -> str:
    if test.verdict != "inconclusive":
        return ""
    if test.seeds < test.fewest_seeds:
        return f"Showing that lead to be real would take {test.fewest_seeds} seeds or more."
    if test.ci_low > 0 or test.ci_high < 0:
        return f"That interval misses zero, but other values were tried too, and {BY_LUCK}"
    ours, theirs = contest.table.paired(arm, test.constant)
    if len(ours) and ((ours > theirs).all() or (ours < theirs).all()):
        return _too_few_for_failures(test.seeds)
    return ""


def _too_few_for_failures(seeds: int) -> str:
    return f"The runs agree, but {seeds} are too few to rule out a rare failure."


def effects_of_schedules(contest: Contest, arm: str) -> str:
    """Say what the arm's schedules did to the telemetry that they act on, if that is known."""
    scores = contest.scores
    result, baseline = scores.results[arm], scores.trained_baseline
    if contest.is_overall or result is baseline or not scores.is_trained(arm):
        return ""
    effects = [
        scores.diagnostics.effect_in_words(name, result, baseline)
        for name in result.config.scheduled()
    ]
    facts = dict.fromkeys(filter(None, effects))
    return f"Late in training, {listed(facts)}." if facts else ""
