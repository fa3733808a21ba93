"""Runs that repeat one another are one piece of evidence, however many seeds they were given."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

from ppo_anneal.analysis.results import ArmResult, Run

REPEATS = "it repeats "  # opens the note of a run that is left out for that
TELLING_VALUES = 4  # curves with fewer distinct returns can be equal by chance


def without_repeats(arms: Sequence[ArmResult]) -> list[ArmResult]:
    """Leave out each run that repeats an earlier one of its arm. The arms are those of one task.

    Runs that have the same telling curve are repeats, whatever their evaluations gave. Equal scores
    alone may be honest ties, as at a task's maximum. They count as repeats if they have too many
    digits for that, or if arms differ while no arm's runs do.
    """
    finished = [[run for run in arm.ordered if run.state != "failed"] for arm in arms]
    distinct = [{run.signature for run in runs} for runs in finished]
    has_no_luck = all(len(each) <= 1 for each in distinct)
    if has_no_luck:  # that says something only if the arms differ
        firsts = [runs[0] for runs in finished if runs]
        ends = {(run.signature[1], run.curve[1][-1:].tobytes()) for run in firsts}
        has_no_luck = len(ends) > 1
    results = []
    for arm, runs, signatures in zip(arms, finished, distinct, strict=True):
        all_repeat = len(signatures) == 1 and (has_no_luck or _has_telling_score(runs))
        first: dict[Hashable, Run] = {}
        repeats = {}
        for run in runs:
            if all_repeat or len(set(run.curve[1].tolist())) >= TELLING_VALUES:
                original = first.setdefault(run.signature[0], run)
                if original is not run:
                    repeats[run] = replace(run, state="left_out", note=REPEATS + original.id)
        if repeats:
            arm = arm.with_runs([*(repeats.get(run, run) for run in arm.runs), *arm.unscored])
        results.append(arm)
    return results


def repeats_of(arm: ArmResult) -> list[Run]:
    return [run for run in arm.unscored if run.note.startswith(REPEATS)]


def _has_telling_score(runs: Sequence[Run]) -> bool:
    scores = runs[0].table("evaluate")["return"].tolist()
    return len(runs) > 2 and any(abs(float(f"{score:.4g}") - score) > 0 for score in scores)
