"""Reasons to think twice before shipping the pick. The first screen has every one that applies."""

import math
from collections.abc import Iterator

import numpy as np

from ppo_anneal.analysis.caveats import other_measure
from ppo_anneal.analysis.formatting import counted, listed, number
from ppo_anneal.analysis.results import ArmResult, mean
from ppo_anneal.analysis.statistics import mean_interval
from ppo_anneal.analysis.study_result import StudyResult, metric_for
from ppo_anneal.config.project import CONFIGURED, FINAL_POLICY
from ppo_anneal.report import search, verdicts
from ppo_anneal.report.names import label
from ppo_anneal.report.phrases import gap, is_main, is_overall, sentences
from ppo_anneal.report.report import Report

Notices = Iterator[str]


def not_settled(report: Report, study: StudyResult, task: str | None, pick: str) -> Notices:
    """Seeds added by hand would be tested twice, so this points to `max_seeds`."""
    decision = study.decision(task)
    if decision.settled or len(decision.ranking) < 2:
        return
    state = "Not settled: another arm may still be ahead."
    if decision.margin:
        margin = gap(study, task, decision.margin)
        state = f"Not settled, since that is more than the margin of {margin}."
    if not math.isfinite(decision.regret_bound):
        state = "Not settled."
    elif decision.unseen_failures > decision.regret_bound / 2:
        seeds = study.table.seeds((task, pick))
        state += f" Most of it allows for a rare failure, which {seeds} seeds may have missed."
    yield sentences(state, _how_to_settle(report, study, task))


def tasks_not_settled(report: Report, study: StudyResult, task: str | None, pick: str) -> Notices:
    """The advice is for the task that takes the most seeds."""
    if not is_main(study, task) or not study.decision(task).settled:
        return
    decisions = {on: study.decision(on) for on in study.study.tasks}
    unsettled = [on for on, each in decisions.items() if len(each.ranking) > 1 and not each.settled]
    if unsettled:
        hardest = max(unsettled, key=lambda on: decisions[on].seeds_to_settle or 0)
        yield f"Not settled on {listed(unsettled)}. {_how_to_settle(report, study, hardest)}"


def _how_to_settle(report: Report, study: StudyResult, task: str | None) -> str:
    decision = study.decision(task)
    seeds = decision.seeds_to_settle
    if seeds is None:
        if not math.isfinite(decision.regret_bound):
            return "It takes more seeds."
        return "The arms are too close for more seeds to settle it: set a wider margin."
    if report.yours is None:
        return f"About {seeds:,} runs of each of the leading arms would settle it."
    cost = f"about {counted(decision.runs_to_settle or 0, 'more run')}"
    if minutes := study.minutes_to_settle(task):
        cost += f" and {counted(round(minutes), 'minute')}"
    flag = f" (--max-seeds {seeds} in ppo-anneal search)" if study.study.options.search else ""
    return f'To settle it, set "max_seeds: {seeds}" in the study{flag}. That takes {cost}.'


def final_policy_disagrees(
    report: Report, study: StudyResult, task: str | None, pick: str
) -> Notices:
    if not (rival := study.final_policy_prefers(task)):
        return
    final, scores = metric_for(study.members, FINAL_POLICY), ""
    if not is_overall(study, task):
        theirs, ours = (
            study.all_scores[final][study.table.original((task, arm))].mean()
            for arm in (rival, pick)
        )
        scores = f" ({final} {number(theirs)} against {number(ours)})"
    yield (
        f"The final policy disagrees: {label(study, rival)} ends better{scores}. This pick is by"
        f" {study.metric}, as the study declares. To pick the best policy, set the metric to"
        f" {final}."
    )


def reference_returns(arm: ArmResult) -> np.ndarray:
    """Of the user's own rule, on each seed's held-out episodes. NaN without one."""
    return arm.per_seed("evaluate", "reference_return")


def loses_to_your_rule(report: Report, study: StudyResult, task: str | None, pick: str) -> Notices:
    if is_overall(study, task):
        return
    arm = study.results[task, pick]
    rule, policy = reference_returns(arm), arm.per_seed("evaluate", "return")
    both = np.isfinite(rule + policy)
    rule, policy = rule[both], policy[both]
    if not both.any() or policy.mean() >= rule.mean():
        return
    scores = f"{number(rule.mean())} against {number(policy.mean())} on the same episodes"
    if mean_interval(rule - policy, study.study.alpha)[0] > 0:
        yield f"Your own rule (evaluate.reference) beats it: {scores}."
    else:
        yield f"Your own rule (evaluate.reference) may beat it: {scores}, which could be luck."


def still_improving(report: Report, study: StudyResult, task: str | None, pick: str) -> Notices:
    """The pick's return rose from the third quarter of the run to the last, beyond its noise, and
    by more than lies between the best and the worst arm."""
    decision = study.decision(task)
    if is_overall(study, task) or len(decision.ranking) < 2:
        return
    arm = study.results[study.table.original((task, pick))]
    if not has_curves(arm) or len(arm.steps) < 4:
        return
    score = study.metric if study.score.is_return else metric_for(study.members, FINAL_POLICY)
    scores = study.all_scores[score]
    ours = scores[task, arm.name]
    if (ours == ours.max()).mean() > 0.5:  # the score is at its ceiling, whatever the curve does
        return
    quarter, curves = len(arm.steps) // 4, arm.returns[~arm.diverged]
    rise = curves[:, -quarter:].mean(1) - curves[:, -2 * quarter : -quarter].mean(1)
    spread = np.ptp([mean(scores[study.table.original((task, r.arm))]) for r in decision.ranking])
    if rise.mean() > spread and mean_interval(rise, study.study.alpha)[0] > 0:
        yield (
            f"It was still improving: its return rose by {number(rise.mean())} in the last quarter"
            f" of the run, and no two arms differ by more than {number(spread)}. Training longer"
            f" may gain more than this choice does: raise {study.diagnostics.length_setting}."
        )


def has_curves(arm: ArmResult) -> bool:
    """A table of scores that was made elsewhere has none."""
    return "train/episode_return" in arm.column_names("train")


def diverged(report: Report, study: StudyResult, task: str | None, pick: str) -> Notices:
    if said := verdicts.divergence(study, (task, pick)):
        yield f"{said} Its score counts them as failures."


def scored_differently(report: Report, study: StudyResult, task: str | None, pick: str) -> Notices:
    if not is_overall(study, task):
        yield from other_measure(study, study.results[task, pick])


def worse_on_a_task(report: Report, study: StudyResult, task: str | None, pick: str) -> Notices:
    if not is_overall(study, task):
        return
    worse = [
        on
        for (on, arm), comparison in study.comparisons.items()
        if on and arm == pick and comparison.verdict == "worse"
    ]
    if worse:
        yield f"On {listed(worse)}, though, it is worse than {label(study, study.arms[0])}."


def no_better_than_your_run(
    report: Report, study: StudyResult, task: str | None, pick: str
) -> Notices:
    """An arm may win in its own study, and still not reach what the user has."""
    if not report.configured or study.study.options.tasks:
        return
    (host, yours), arm = report.configured, study.results[task, pick]
    if host is study or study.metric not in host.all_scores:
        return
    if not study.diagnostics.same_task(arm.config, yours.config):
        return
    ours = study.table.scores[study.table.original((task, pick))].mean()
    theirs = host.all_scores[study.metric][host.table.original((None, CONFIGURED))].mean()
    is_ahead = study.table.sign * (ours - theirs) > (study.margin(task) or 0)
    if not is_ahead and arm.config.changes_from(yours.config):
        yield f"That holds within this study only: your own run already scores {number(theirs)}."


def failed_candidates(report: Report, study: StudyResult, task: str | None, pick: str) -> Notices:
    if said := search.failures(study, task):
        yield said


NOTICES = [
    final_policy_disagrees,
    loses_to_your_rule,
    not_settled,
    tasks_not_settled,
    diverged,
    failed_candidates,
    scored_differently,
    worse_on_a_task,
    no_better_than_your_run,
    still_improving,
]


def notices(report: Report, study: StudyResult, task: str | None) -> list[str]:
    pick = study.recommended(task)
    if pick is None:
        return []
    return [notice for check in NOTICES for notice in check(report, study, task, pick)]
