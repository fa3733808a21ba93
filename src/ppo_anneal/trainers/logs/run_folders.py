"""Judge runs from the logs in their folders, over the same steps."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median_high
from typing import Any

from ppo_anneal.analysis.diagnostics import Diagnostics
from ppo_anneal.analysis.existing_runs import Judged, Options, as_study, failed_runs
from ppo_anneal.analysis.formatting import listed
from ppo_anneal.analysis.results import FINAL_SHARE, Run
from ppo_anneal.analysis.table import Table
from ppo_anneal.config.project import FINAL_POLICY
from ppo_anneal.config.run_config import Phase
from ppo_anneal.errors import InputError, did_you_mean
from ppo_anneal.trainers.logs.run_logs import NoCurve, RunLogs, read_run
from ppo_anneal.trainers.logs.table_files import EVALUATION, MONITOR_RETURN

METRICS = (FINAL_POLICY, "final_return", "return_auc", "max_drawdown")
# These cannot be set beside a training return by steps.
OTHER_KINDS = {EVALUATION: "evaluations", "Train/mean_reward": "a return by iterations"}


def judge_folders(
    arms: Mapping[str, Sequence[Path]],
    curve: str | None,
    metric: str | None,
    baseline: str | None,
    options: Options,
    on_read: Callable[[], None],
) -> Judged:
    """No two runs are paired. Without a `metric`, the final policy decides."""
    if metric not in (None, *METRICS):
        raise InputError(
            f"--metric {metric}: logs give no such score; {did_you_mean(str(metric), METRICS)}"
        )
    logs, failures = dict[Path, RunLogs](), dict[Path, str]()
    for arm, folders in arms.items():
        for folder in folders:
            try:
                found = read_run([folder], curve)
                logs[folder] = replace(found, curve=found.curve.thinned())
            except NoCurve as error:
                failures[folder] = str(error)
            on_read()
        if not any(folder in logs for folder in folders):
            raise InputError(
                f"no run of {arm} has a curve. In {folders[0]}, {failures[folders[0]]}. Each match"
                " must be one run's folder, and --curve names another tag or column"
            )
        failures |= _ended_badly({folder: logs[folder] for folder in folders if folder in logs})
    remarks = [_which_curves(logs)]
    finished = {folder: each for folder, each in logs.items() if folder not in failures} or logs
    shortest = min(finished, key=lambda folder: finished[folder].curve.end)
    end, longest = logs[shortest].curve.end, max(each.curve.end for each in logs.values())
    if end < (1 - FINAL_SHARE) * longest:
        remarks.append(
            f"Runs differ in length, so all are compared over their first {end:,.0f} steps, as many"
            f" as {shortest} has. The longest has {longest:,.0f}."
        )
    unevaluated = [folder for folder, each in finished.items() if each.evaluation_near(end) is None]
    if unevaluated and metric == FINAL_POLICY:
        raise InputError(
            f"--metric {metric}: {unevaluated[0]} has no evaluation near step {end:,.0f}"
        )
    if not metric and 0 < len(unevaluated) < len(finished):
        remarks.append(
            f"Evaluations are not used, since {listed(unevaluated)} had none at the end."
        )
    runs: dict[Any, list[Run]] = {
        (None, arm): [
            Run(
                place,
                _tables(logs.get(folder), failures.get(folder), end, evaluated=not unevaluated),
                name=str(folder),
            )
            for place, folder in enumerate(folders)
        ]
        for arm, folders in arms.items()
    }
    options = options.model_copy(update={"tiebreak": "return_auc"})
    study = as_study(runs, metric or FINAL_POLICY, baseline, options, Diagnostics())
    remarks += [failed_runs(study, member) for member in study.members]
    remarks += [f"In {folder}, {note}." for folder, each in logs.items() for note in each.notes]
    return Judged(study, list(filter(None, remarks)))


def _ended_badly(logs: Mapping[Path, RunLogs]) -> dict[Path, str]:
    """Those of one arm's runs that diverged or were cut short, and how.

    Where most runs have one length, that was the plan. Otherwise they are just unequal, and only
    one with under half the usual steps has failed.
    """
    usual = median_high(each.curve.end for each in logs.values())
    near = sum(abs(each.curve.end - usual) <= FINAL_SHARE / 2 * usual for each in logs.values())
    least = (1 - FINAL_SHARE) * usual if 2 * near >= len(logs) else usual / 2
    failures = {}
    for folder, each in logs.items():
        if each.diverged:
            failures[folder] = "its return became undefined"
        elif each.curve.end < least:
            failures[folder] = f"it ends at step {each.curve.end:,.0f} of {usual:,.0f}"
    return failures


def _which_curves(logs: Mapping[Path, RunLogs]) -> str:
    examples = {each.curve.name: folder for folder, each in logs.items()}
    for name in examples.keys() & OTHER_KINDS if len(examples) > 1 else ():
        raise InputError(
            f"{examples[name]} has only {OTHER_KINDS[name]} ({name}), and other runs have another"
            " kind of curve: choose one that all have, with --curve"
        )
    names = ["the Monitor's returns" if name == MONITOR_RETURN else name for name in examples]
    return f"The curves are {listed(names)}. Runs are compared as independent, not paired by seed."


def _tables(
    logs: RunLogs | None, failure: str | None, end: float, evaluated: bool
) -> dict[Phase, Table]:
    rows: list[dict[str, Any]] = [{"update": 0, "step": 0}]
    if logs:
        rows = logs.curve.up_to(end).rows()
    rows[-1]["diverged"] = failure
    tables: dict[Phase, Table] = {"train": Table.of(rows)}
    if logs and evaluated and not failure:
        tables["evaluate"] = Table.of([{"return": logs.evaluation_near(end)}])
    return tables
