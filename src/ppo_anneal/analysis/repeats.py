"""Runs that repeat one another are one piece of evidence, however many seeds they were given."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from ppo_anneal.analysis.results import ArmResult, Run

REPEATS = "it repeats "  # opens the note of a run that is left out for that
TELLING_VALUES = 4  # curves with fewer distinct returns can be equal by chance
CLOCK = re.compile("time|fps|sps|per_second", re.IGNORECASE)


def training_signature(run: Run) -> Hashable:
    """Return all that its training measured, apart from the clock."""
    columns = run.table("train").columns
    names = [name for name in columns if name.startswith("train/") and not CLOCK.search(name)]
    return tuple((name, columns[name].tobytes()) for name in names)


def signature(run: Run) -> Hashable:
    """Return all that its training and its evaluation measured, apart from the clock."""
    scores = run.table("evaluate").columns
    kept = tuple(values.tobytes() for name, values in scores.items() if not CLOCK.search(name))
    return training_signature(run), kept


def without_repeats(arms: Sequence[ArmResult]) -> list[ArmResult]:
    """Leave out each run that repeats an earlier one of its arm. The arms are those of one task.

    Runs that have the same telling curve are repeats, whatever their evaluations gave. Equal scores
    alone may be honest ties, as at a task's maximum. They count as repeats if they have too many
    digits for that, or if arms differ while no arm's runs do.
    """
    finished = [[run for run in arm.ordered if run.state != "failed"] for arm in arms]
    distinct = [set(map(signature, runs)) for runs in finished]
    scores = {run.table("evaluate")["return"].tobytes() for runs in finished for run in runs}
    ends = {_returns(run)[-1:].tobytes() for runs in finished for run in runs}
    has_no_luck = all(len(each) <= 1 for each in distinct) and max(len(scores), len(ends)) > 1
    results = []
    for arm, runs, signatures in zip(arms, finished, distinct, strict=True):
        all_repeat = len(signatures) == 1 and (has_no_luck or _has_telling_score(runs))
        first: dict[Hashable, Run] = {}
        repeats = {}
        for run in runs:
            if all_repeat or len(set(_returns(run).tolist())) >= TELLING_VALUES:
                original = first.setdefault(training_signature(run), run)
                if original is not run:
                    repeats[run] = replace(run, state="left_out", note=REPEATS + original.id)
        if repeats:
            arm = arm.with_runs([*(repeats.get(run, run) for run in arm.runs), *arm.unscored])
        results.append(arm)
    return results


def repeats_of(arm: ArmResult) -> list[Run]:
    return [run for run in arm.unscored if run.note.startswith(REPEATS)]


def _returns(run: Run) -> np.ndarray:
    returns = run.table("train")["train/episode_return"]
    return np.asarray(returns[~np.isnan(returns)])


def _has_telling_score(runs: Sequence[Run]) -> bool:
    scores = runs[0].table("evaluate")["return"].tolist()
    return len(runs) > 2 and any(float(f"{score:.4g}") != score for score in scores)
