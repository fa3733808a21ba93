"""`ppo-anneal judge`: the report and the pick, for runs that exist already."""

import glob
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from ppo_anneal.analysis.existing_runs import Judged, Options, checked_options
from ppo_anneal.analysis.judge import judge_table
from ppo_anneal.errors import InputError
from ppo_anneal.outputs.files import write_text
from ppo_anneal.outputs.layout import REPORT
from ppo_anneal.pipeline.exits import warn
from ppo_anneal.report.files import write_report
from ppo_anneal.report.report import Report
from ppo_anneal.report.terminal import print_report
from ppo_anneal.trainers.logs.run_folders import judge_folders
from ppo_anneal.trainers.logs.run_logs import reader_of
from ppo_anneal.trainers.logs.scores_csv import read_scores, read_scores_by_column

MARK = ".ppo-anneal-judge"  # in a folder whose report this command wrote, and may write again
PROGRESS_SECONDS = 3


def judge(
    sources: Sequence[str],
    out: Path,
    metric: str | None,
    curve: str | None,
    baseline: str | None,
    margin: str,
    alpha: float,
) -> None:
    options = checked_options(margin=None if margin == "null" else margin, alpha=alpha)
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file: give a folder for the report")
    if (out / REPORT).exists() and not (out / MARK).exists():
        raise InputError(
            f"{out} already has {REPORT}, which judge did not write: choose another --out"
        )
    if len(sources) == 1 and ("=" not in sources[0] or Path(sources[0]).is_file()):
        study, remarks = _judge_file(Path(sources[0]), metric, curve, baseline, options)
    else:
        arms = _matches(sources, out)
        on_read = _progress(sum(map(len, arms.values())))
        study, remarks = judge_folders(arms, curve, metric, baseline, options, on_read)
    report = Report([study], options.alpha, remarks=remarks)
    report.summary()  # whatever is wrong with the runs shows before anything is written
    write_text(out / MARK, "")
    write_report(report, out)
    print_report(report)
    print(f"Report: {out / REPORT / 'index.html'}")


def _judge_file(
    path: Path, metric: str | None, curve: str | None, baseline: str | None, options: Options
) -> Judged:
    if not path.is_file():
        raise InputError(f"{path} is no file: give a CSV of scores, or NAME=GLOB for each arm")
    if curve:
        raise InputError("--curve is for folders of logs, not for a table")
    if not metric:
        study, remarks = judge_table(read_scores_by_column(path), "score", baseline, options)
        return Judged(
            study, ["Each column was read as one arm's scores, higher being better.", *remarks]
        )
    return judge_table(read_scores(path, metric.removeprefix("-")), metric, baseline, options)


def _matches(sources: Sequence[str], out: Path) -> dict[str, list[Path]]:
    """Each arm's runs. A name that is given again adds to them."""
    arms: dict[str, list[Path]] = {}
    owners: dict[Path, str] = {}
    for source in sources:
        name, _, pattern = source.partition("=")
        if not name or not pattern:
            raise InputError(
                f"{source} is not NAME=GLOB. Quote each, as in 'decay=logs/decay_*', so that the"
                " shell leaves it whole"
            )
        runs = [path for path in _paths(pattern) if _is_a_run(path, out)]
        if not runs:
            raise InputError(f"{source} matches no folder and no log file")
        for path in runs:
            if path.resolve() in owners:
                raise InputError(f"{path} is a run of both {owners[path.resolve()]} and {source}")
            owners[path.resolve()] = source
        arms.setdefault(name, []).extend(runs)
    if len(arms) < 2:
        raise InputError("a verdict takes two arms or more: give NAME=GLOB for each")
    return arms


def _paths(pattern: str) -> list[Path]:
    path = Path(pattern).expanduser()
    if path.exists():  # its name may hold brackets
        return [path]
    return sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207


def _is_a_run(path: Path, out: Path) -> bool:
    if path.is_dir():
        return not (path / MARK).exists() and path.resolve() != out.resolve()
    return reader_of(path) is not None


def _progress(total: int) -> Callable[[], None]:
    done, shown = 0, time.monotonic()

    def on_read() -> None:
        nonlocal done, shown
        done += 1
        if time.monotonic() - shown >= PROGRESS_SECONDS:
            warn(f"read {done} of {total} runs")
            shown = time.monotonic()

    return on_read
