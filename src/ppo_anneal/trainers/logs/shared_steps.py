"""Turn logs into runs that can be compared: over the same steps, with the short ones marked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ppo_anneal.analysis.formatting import listed
from ppo_anneal.analysis.results import FINAL_SHARE, NO_LOGS, Run
from ppo_anneal.analysis.table import Table
from ppo_anneal.errors import InputError
from ppo_anneal.trainers.logs.run_logs import NoCurve, RunLogs, Unreadable
from ppo_anneal.trainers.logs.series import Series
from ppo_anneal.trainers.logs.sittings import NEAR

# A run that ends early keeps the score that it had reached, counts as failed, or is left out.
SHORT_RULES = ("reached", "failed", "drop")

ArmLogs = dict[str, RunLogs | NoCurve]  # by the run's name


@dataclass(frozen=True)
class SharedSteps:
    start: float
    end: float

    def is_short(self, logs: RunLogs) -> bool:
        """A run is short if it would have logged another point, had it gone on to the end."""
        lacking = self.end - logs.latest_end
        return lacking > NEAR * (self.end - self.start) and lacking >= logs.curve.longest_gap

    def curve(self, logs: RunLogs) -> Series:
        curve = logs.curve
        if self.is_short(logs) or logs.diverged:
            return curve.between(self.start, np.clip(curve.end, self.start, self.end))
        if curve.end < self.end:  # the episodes still running are taken to be like the last ones
            recent = curve.values[curve.steps >= curve.end - (self.end - curve.end)].mean()
            curve = Series(curve.name, np.r_[curve.steps, self.end], np.r_[curve.values, recent])
        return curve.between(self.start, self.end)

    def evaluation(self, logs: RunLogs) -> float | None:
        """Return the last evaluation, or for a run that goes on, the nearest to the end."""
        if not logs.evaluations:
            return None
        steps, values = logs.evaluations.steps, logs.evaluations.values
        place = len(steps) - 1
        if logs.end > (1 + NEAR) * self.end:
            place -= int(np.abs(steps[::-1] - self.end).argmin())
        is_near = abs(steps[place] - self.end) <= FINAL_SHARE * self.end
        return float(values[place]) if is_near or self.is_short(logs) else None


def over_shared_steps(
    arms: Mapping[str, ArmLogs], short: str
) -> tuple[dict[str, list[Run]], list[str]]:
    """Return each arm's runs, and remarks on the steps and evaluations that they are judged by."""
    readable = [
        {name: logs for name, logs in arm.items() if isinstance(logs, RunLogs)}
        for arm in arms.values()
    ]
    sound = [{name: logs for name, logs in arm.items() if not logs.diverged} for arm in readable]
    shared, remarks = _shared_steps([arm for arm in sound if arm] or readable)
    runs = {arm: _runs(logs, shared, short) for arm, logs in arms.items()}
    scored = [run for each in runs.values() for run in each if run.state in ("finished", "short")]
    lacking = [run.name for run in scored if "evaluate" not in run.tables]
    if 0 < len(lacking) < len(scored):
        remarks.append(f"Evaluations are not used, since {listed(lacking)} had none at the end.")
        for each in runs.values():
            each[:] = [replace(run, tables={"train": run.table("train")}) for run in each]
    for arm, each in runs.items():
        if all(run.state == "left_out" for run in each):
            raise InputError(f"no run of {arm} is left. In {each[0].name}, {each[0].note}")
    return runs, remarks


def _shared_steps(arms: Sequence[Mapping[str, RunLogs]]) -> tuple[SharedSteps, list[str]]:
    """They end with the shortest of the arms' longest runs, and begin once every whole run has."""
    runs = {name: logs for arm in arms for name, logs in arm.items()}
    limit = min(max(logs.latest_end for logs in arm.values()) for arm in arms)
    shortest = max((name for name in runs if runs[name].end <= limit), key=lambda n: runs[n].end)
    end, unit = runs[shortest].end, runs[shortest].step_name
    first = min(logs.curve.start for logs in runs.values())
    whole = [name for name in runs if not SharedSteps(first, end).is_short(runs[name])]
    latest = max(whole, key=lambda name: runs[name].curve.start)
    start, longest = runs[latest].curve.start, max(logs.end for logs in runs.values())
    if start > end or (start == end and len(runs[latest].curve) > 1):
        raise InputError(
            f"the arms share no {unit}: {shortest} ends at {end:,.0f}, and {latest} begins at"
            f" {start:,.0f}. Compare runs that cover the same part of training"
        )
    remarks = []
    if end < (1 - FINAL_SHARE) * longest:
        remarks.append(
            f"Arms differ in length, so all are compared over their first {end:,.0f} {unit}, as"
            f" many as {shortest} has. The longest run has {longest:,.0f}."
        )
    if start > max(FINAL_SHARE * end, runs[latest].curve.longest_gap):
        remarks.append(
            f"The curves are compared over {unit} {start:,.0f} to {end:,.0f}, since that of"
            f" {latest} begins there."
        )
    return SharedSteps(start, end), remarks


def _runs(arm: ArmLogs, shared: SharedSteps, short: str) -> list[Run]:
    runs = [_run(place, name, arm[name], shared, short) for place, name in enumerate(arm)]
    for name, logs in arm.items():
        if isinstance(logs, RunLogs):
            for path, end in logs.aborted:
                note = f"it is another attempt at {name}, and ends at {_step(logs, end)}"
                runs.append(Run(len(runs), {}, name=str(path), state="left_out", note=note))
    return runs


def _run(place: int, name: str, logs: RunLogs | NoCurve, shared: SharedSteps, short: str) -> Run:
    if isinstance(logs, NoCurve):
        may_be_no_run = str(logs).startswith(NO_LOGS) and short != "failed"
        if isinstance(logs, Unreadable) or may_be_no_run or short == "drop":
            return Run(place, {}, name=name, state="left_out", note=str(logs))
        no_curve = Table.of([{"update": 0, "step": 0, "diverged": str(logs)}])
        return Run(place, {"train": no_curve}, name=name)
    curve, evaluation = shared.curve(logs), shared.evaluation(logs)
    if logs.diverged or not np.isfinite(evaluation or 0):
        return Run(place, {"train": _table(curve, "its return became undefined")}, name=name)
    cut_from = logs.end if shared.end < (1 - FINAL_SHARE) * logs.end else 0.0
    run = Run(place, {"train": _table(curve)}, name=name, cut_from=cut_from)
    if evaluation is not None:
        run = replace(run, tables={**run.tables, "evaluate": Table.of([{"return": evaluation}])})
    if not shared.is_short(logs):
        return run
    note = f"it ends at {_step(logs, logs.end)} of {shared.end:,.0f}"
    if short == "failed":
        return Run(place, {"train": _table(curve, note)}, name=name)
    return replace(run, state="left_out" if short == "drop" else "short", note=note)


def _step(logs: RunLogs, step: float) -> str:
    return f"{logs.step_name.removesuffix('s')} {step:,.0f}"


def _table(curve: Series, failure: str | None = None) -> Table:
    points = zip(curve.steps.tolist(), curve.values.tolist(), strict=True)
    rows: list[dict[str, Any]] = [
        {"update": update, "step": round(step), "train/episode_return": value, "diverged": None}
        for update, (step, value) in enumerate(points)
    ]
    rows[-1]["diverged"] = failure
    return Table.of(rows)
