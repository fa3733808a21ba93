"""`ppo-anneal judge`: the report and the pick, for runs that exist already."""

import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from ppo_anneal.analysis.diagnostics import Diagnostics
from ppo_anneal.config.project import FINAL_POLICY
from ppo_anneal.errors import InputError, did_you_mean
from ppo_anneal.outcome.existing_runs import Options, Runs, checked_options, decide_existing
from ppo_anneal.outcome.gate import FEWEST_RUNS, worse_than_baseline
from ppo_anneal.outcome.judge import judge_table
from ppo_anneal.outcome.outcome import Outcome
from ppo_anneal.outputs.files import write_text
from ppo_anneal.outputs.layout import REPORT
from ppo_anneal.pipeline.exits import warn
from ppo_anneal.report.pages import write_report
from ppo_anneal.report.report import Report
from ppo_anneal.report.terminal import print_report
from ppo_anneal.trainers.logs.arms import REPORT_MARK, LoggedArms, read_arms
from ppo_anneal.trainers.logs.curve_tables import arms_in
from ppo_anneal.trainers.logs.scores_csv import holds_curves, read_scores, read_scores_by_column

METRICS = (FINAL_POLICY, "final_return", "return_auc", "max_drawdown")  # that logs give
PROGRESS_SECONDS = 3


def judge(
    sources: Sequence[str],
    out: Path,
    metric: str | None,
    curve: str | None,
    step: str | None,
    short: str,
    baseline: str | None,
    margin: str,
    alpha: float,
    fail_if_worse: bool,
) -> list[str]:
    """Write the report, and return what fails the check `fail_if_worse`."""
    options = checked_options(margin=None if margin == "null" else margin, alpha=alpha)
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file: give a folder for the report")
    if (out / REPORT).exists() and not (out / REPORT_MARK).exists():
        raise InputError(
            f"{out} already has {REPORT}, which judge did not write: choose another --out"
        )
    path = Path(sources[0])
    is_table = len(sources) == 1 and ("=" not in sources[0] or path.is_file())
    if is_table and not path.is_file():
        raise InputError(f"{path} is no file: give a table, or NAME=GLOB for each arm")
    if is_table and not holds_curves(path, step):
        if curve or step or short != "reached":
            raise InputError(f"--curve, --step and --short are for curves, and {path} has none")
        outcome = _judge_scores(path, metric, baseline, options)
    else:
        patterns = arms_in(path, curve, step) if is_table else _patterns(sources)
        if metric not in (None, *METRICS):
            raise InputError(
                f"--metric {metric}: logs give no such score; {did_you_mean(str(metric), METRICS)}"
            )
        logged = read_arms(patterns, curve, step, short, _progress(), out)
        outcome = _judge_logs(logged, metric, baseline, options)
    few = [name for name, result in outcome.results.items() if len(result.runs) < FEWEST_RUNS]
    if fail_if_worse and few:
        raise InputError(
            f"--fail-if-worse could never fail, since {few[0]} has under {FEWEST_RUNS} runs"
        )
    report = Report([outcome], options.alpha)
    write_text(out / REPORT_MARK, "")
    write_report(report, out)
    print_report(report)
    print(f"Report: {out / REPORT / 'index.html'}")
    return worse_than_baseline(outcome, outcome.comparisons) if fail_if_worse else []


def _judge_scores(
    path: Path, metric: str | None, baseline: str | None, options: Options
) -> Outcome:
    if metric:
        return judge_table(read_scores(path, metric.removeprefix("-")), metric, baseline, options)
    remark = "Each column was read as one arm's scores, higher being better."
    return judge_table(read_scores_by_column(path), "score", baseline, options, [remark])


def _judge_logs(
    logged: LoggedArms, metric: str | None, baseline: str | None, options: Options
) -> Outcome:
    """Judge by `metric`, or else by the final policy: its evaluation, or its last returns."""
    is_evaluated = any("evaluate" in run.tables for runs in logged.runs.values() for run in runs)
    if metric == FINAL_POLICY and not is_evaluated:
        raise InputError(
            f"--metric {metric}: a run has no evaluation near the end of the {logged.step_name}"
            " that are compared. Without --metric, the training returns decide"
        )
    diagnostics = Diagnostics()
    diagnostics.step_name = logged.step_name
    runs: Runs = {(None, arm): its_runs for arm, its_runs in logged.runs.items()}
    options = options.model_copy(update={"tiebreak": "return_auc"})
    metric = metric or FINAL_POLICY
    return decide_existing(runs, metric, baseline, options, diagnostics, logged.remarks)


def _patterns(sources: Sequence[str]) -> Mapping[str, list[str]]:
    """Return each arm's globs. A name that is given again adds to them."""
    patterns: dict[str, list[str]] = {}
    for source in sources:
        name, _, pattern = source.partition("=")
        if not name or not pattern:
            raise InputError(
                f"{source} is not NAME=GLOB. Quote each, as in 'decay=logs/decay_*', so that the"
                " shell leaves it whole"
            )
        patterns.setdefault(name, []).append(pattern)
    if len(patterns) < 2:
        raise InputError("a verdict takes two arms or more: give NAME=GLOB for each")
    return patterns


def _progress() -> Callable[[], None]:
    done, shown = 0, time.monotonic()

    def on_read() -> None:
        nonlocal done, shown
        done += 1
        if time.monotonic() - shown >= PROGRESS_SECONDS:
            warn(f"reading run {done}")
            shown = time.monotonic()

    return on_read
