"""Remarks on how a study's runs were counted."""

from collections.abc import Iterator, Sequence

import numpy as np

from ppo_anneal.analysis.formatting import counted, listed, number
from ppo_anneal.analysis.repeats import repeats_of
from ppo_anneal.analysis.results import ArmResult, Run
from ppo_anneal.config.project import FINAL_POLICY
from ppo_anneal.outcome.answers import best_policy
from ppo_anneal.outcome.contest import Contest
from ppo_anneal.outcome.names import opening

LONGEST_NOTE = 160  # characters of a run's note in a sentence; summary.json has all of it


def remarks_on(contest: Contest) -> Iterator[str]:
    """Account for every arm that is not ranked, and for every run that did not simply finish."""
    by_reason: dict[str, list[str]] = {}
    for part in contest.parts:
        for arm, reason in part.not_ranked.items():
            if arm not in contest.table.ranked and contest.study.role(arm) != "rule":
                by_reason.setdefault(reason, []).append(contest.title(arm))
    if contest.pick:  # otherwise the first screen has given the reasons
        for reason, arms in by_reason.items():
            yield f"{opening(listed(dict.fromkeys(arms)))} cannot be ranked, because {reason}."
    if contest.is_overall:
        return
    for name in dict.fromkeys(contest.scores.originals.values()):
        yield from _about_runs(contest, contest.scores.results[name])
    if not contest.study.arms:
        yield from _about_pairing(contest)
    if policy := contest.pick and best_policy(contest):
        yield from _about_episodes(contest, contest.scores.results[policy])
    if contest.candidates:
        yield _what_mattered(contest)


def _about_runs(contest: Contest, result: ArmResult) -> Iterator[str]:
    def named(runs: Sequence[Run]) -> str:
        """Runs that have the same note share it."""
        groups: dict[str, list[str]] = {}
        for run in runs:
            note = f"…{run.note[-LONGEST_NOTE:]}" if len(run.note) > LONGEST_NOTE else run.note
            groups.setdefault(note, []).append(run.id)
        return listed(f"{listed(names)} ({note})" for note, names in groups.items())

    others = [run for run in (*result.ordered, *result.unscored) if run not in repeats_of(result)]
    by_state = {
        state: [run for run in others if run.state == state]
        for state in ("failed", "short", "left_out", "unfinished")
    }
    scores = contest.scores.scores_by(contest.scores.metric)[result.name][result.diverged]
    what = {
        "failed": f"failed, which counts as a score of {number(max(scores, default=0))}",
        "short": "ended early, and kept the score reached by then",
        "left_out": "did not count",
        "unfinished": "had not ended, and did not count",
    }
    for state, runs in by_state.items():
        if runs and (contest.pick or state != "failed"):
            which = listed(run.id for run in runs) if state == "unfinished" else named(runs)
            subject = f"{counted(len(runs), 'run')} of {contest.title(result.name)}"
            yield f"{subject} {what[state]}: {which}."


def _about_pairing(contest: Contest) -> Iterator[str]:
    """Runs that exist may have seeds that the baseline lacks. Every one of them counts."""
    theirs = [run.id for run in contest.scores.results[contest.baseline].runs]
    for arm in contest.comparisons:
        ours = [run.id for run in contest.scores.results[arm].runs]
        paired = set(ours) & set(theirs)
        counts = f"{arm} has {counted(len(ours), 'run')} and {contest.baseline} {len(theirs)}"
        if len(paired) < 2 and len(ours) != len(theirs):
            yield f"{counts}. All of them count, and they are not paired by seed."
        elif 2 <= len(paired) < max(len(ours), len(theirs)):
            lone = listed(name for name in (*theirs, *ours) if name not in paired)
            yield (
                f"{counts}. The {len(paired)} seeds that both have are paired, and the rest"
                f" ({lone}) count as independent runs. If one is missing because it failed,"
                " give it a row with no score."
            )


def _about_episodes(contest: Contest, result: ArmResult) -> Iterator[str]:
    """Say so if the luck of each seed's test episodes is at least half of the seeds' variance."""
    if contest.scores.metric != FINAL_POLICY or len(contest.table.ranked) < 2:
        return
    returns = [run.table("evaluate")["return"] for run in result.runs if run.state != "failed"]
    if len(returns) < 3 or min(map(len, returns)) < 2:
        return
    by_luck = np.mean([each.var(ddof=1) / len(each) for each in returns])
    between = np.var([each.mean() for each in returns], ddof=1)
    if by_luck >= between / 2 and between**0.5 > contest.race.margin:
        yield (
            "Much of the spread between runs is the luck of their test episodes, which more"
            " evaluate.episodes would lessen. It hardly affects a comparison, since a seed has the"
            " same test episodes in every arm."
        )


def _what_mattered(contest: Contest) -> str:
    if not contest.importances:
        return "There were too few candidates to tell which settings mattered."
    clear = [name for name, each in contest.importances.items() if each.is_clear]
    if not clear:
        return "The search does not show which setting mattered."
    rest = " The others had no clear effect." if len(clear) < len(contest.importances) else ""
    return f"What mattered in the search: {listed(clear)}.{rest}"
