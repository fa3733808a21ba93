"""Some runs can be counted in more than one way. A pick that depends on the way is in doubt."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from ppo_anneal.analysis.formatting import number
from ppo_anneal.analysis.race import Race
from ppo_anneal.analysis.results import NO_LOGS, ArmResult, Run
from ppo_anneal.analysis.score_table import ScoreTable
from ppo_anneal.analysis.study_scores import cut_at


def _without_crashes(run: Run) -> Run:
    return replace(run, state="left_out") if run.has_crashed else run


def _without_short(run: Run) -> Run:
    return replace(run, state="left_out") if run.state == "short" else run


def _short_as_failed(run: Run) -> Run:
    return run.as_failed(run.note) if run.state == "short" else run


def _empty_as_failed(run: Run) -> Run:
    return run.as_failed(run.note) if run.state == "left_out" and NO_LOGS in run.note else run


# A crash may be the machine's fault, and nothing says why a run ended early.
READINGS: dict[str, Callable[[Run], Run]] = {
    "without the runs that crashed": _without_crashes,
    "without the runs that ended early": _without_short,
    "if the runs that ended early had failed": _short_as_failed,
    "if the folders that hold no logs were failed runs": _empty_as_failed,
}


def other_readings(results: Sequence[ArmResult]) -> Iterator[tuple[str, list[ArmResult]]]:
    """Yield each other way of counting these runs, in words and as the results that it gives."""
    for words, read in READINGS.items():
        runs = [(*result.runs, *result.unscored) for result in results]
        if any(read(run) is not run for its_runs in runs for run in its_runs):
            reread = [r.with_runs(map(read, each)) for r, each in zip(results, runs, strict=True)]
            if any(result.runs for result in reread):
                yield words, reread
    for result in results:  # if most of an arm's runs are short, that may have been its plan
        ends = [run.table("train")["step"].max() for run in result.runs if run.state == "short"]
        if 2 * len(ends) >= max(len(result.runs), 1):
            end = float(np.median(ends))
            yield f"over only the first {number(end)} steps", [cut_at(r, end) for r in results]
            return


def what_changes(race: Race, other: ScoreTable) -> tuple[str, bool] | None:
    """Return the arm that the other table favours, and whether that becomes its pick.

    It returns None if the pick stays within the margin there, and keeps a quarter of its lead.
    """
    if not race.arms or not other.ranked:
        return None
    ours, pick = race.pick.arm, Race(other).pick
    if ours not in pick.close:
        return pick.arm, True
    rival = next((arm for arm in race.best_first if arm != ours), None)
    if rival not in other.samples or rival is None:
        return None
    lead = race.mean(ours) - race.mean(rival)
    remains = other.samples[ours].mean - other.samples[rival].mean
    return (rival, False) if lead > race.margin and remains < lead / 4 else None
