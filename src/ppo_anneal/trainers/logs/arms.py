"""Read each arm's runs from the logs that globs match, over the steps that all arms share."""

import glob
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ppo_anneal.analysis.formatting import listed
from ppo_anneal.analysis.results import FINAL_SHARE, Run
from ppo_anneal.errors import InputError, did_you_mean
from ppo_anneal.trainers.logs.curve_tables import read_run_columns, run_columns
from ppo_anneal.trainers.logs.run_logs import NoCurve, RunLogs, best_of, kind_of, read_run
from ppo_anneal.trainers.logs.shared_steps import SHORT_RULES, ArmLogs, over_shared_steps
from ppo_anneal.trainers.logs.sittings import EVALUATION, TwoRuns
from ppo_anneal.trainers.logs.table_files import MONITOR_RETURN, find_steps

REPORT_MARK = ".ppo-anneal-judge"  # in a folder whose report `judge` wrote, and may write again
# What a trainer makes anew each time it is started: an event file, or a folder such as PPO_2.
ATTEMPT = re.compile(r".*\.tfevents.*|[A-Za-z]*[A-Z][A-Z\d]{2}_\d+")


class LoggedArms(NamedTuple):
    runs: dict[str, list[Run]]  # by arm
    remarks: list[str]  # on how the files were read
    step_name: str  # what the curves' axis counts


def read_arms(
    patterns: Mapping[str, Sequence[str]],
    curve: str | None = None,
    step: str | None = None,
    short: str = "reached",
    on_read: Callable[[], None] = lambda: None,
    out: Path | None = None,
) -> LoggedArms:
    """Read the runs that each arm's globs match. No two of them are paired.

    A match is one run's folder or file, or a table with a column for each run, of which
    `FILE:NAMES` takes some. `curve` and `step` name the return and the column of steps, if they are
    no usual ones. `short` is one of `SHORT_RULES`, and `on_read` is called for each run.
    The folder `out`, where a report is to go, is no run.

        runs, remarks, step_name = read_arms({"old": ["logs/old_*"], "new": ["logs/new_*"]})
    """
    if short not in SHORT_RULES:
        raise InputError(f"--short {short}: {did_you_mean(short, SHORT_RULES)}")
    matches = {arm: [_match(arm, each, out) for each in globs] for arm, globs in patterns.items()}
    reader = _Reader(curve, step, on_read)
    arms = {arm: reader.read_arm(arm, its_matches) for arm, its_matches in matches.items()}
    logs = {
        name: each for arm in arms.values() for name, each in arm.items() if type(each) is RunLogs
    }
    remarks = [_which_curves(logs), *reader.remarks]
    runs, on_steps = over_shared_steps(arms, short)
    remarks += on_steps
    remarks += [f"In {name}, {note}." for name, each in logs.items() for note in each.notes]
    return LoggedArms(runs, list(dict.fromkeys(remarks)), next(iter(logs.values())).step_name)


def expand(pattern: str) -> tuple[list[Path], str]:
    """Return the paths that a pattern matches, and its glob for the runs in a table."""
    of_columns = re.fullmatch(r"(.+?\.[ct]sv):(.+)", pattern, re.IGNORECASE)
    path = Path(of_columns[1] if of_columns else pattern).expanduser()
    # A name that exists is no glob, though it may hold brackets.
    found = [path] if path.exists() else map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
    return sorted(found), of_columns[2] if of_columns else ""


def _match(arm: str, pattern: str, out: Path | None) -> tuple[list[Path], str]:
    """Expand a pattern, and keep only the paths that can be runs."""
    found, columns = expand(pattern)
    paths = [each for each in found if each.is_dir() or kind_of(each)]
    paths = [each for each in paths if not (each / REPORT_MARK).exists()]
    paths = [each for each in paths if not out or each.resolve() != out.resolve()]
    if not paths:
        raise InputError(f"{arm}={pattern} matches no folder and no log file")
    return paths, columns


class _Reader:
    """This reads one arm after another, and sees to it that no run counts twice."""

    def __init__(self, curve: str | None, step: str | None, on_read: Callable[[], None]) -> None:
        self.curve, self.step, self.on_read = curve, step, on_read
        self.owners: dict[tuple[Path, str], str] = {}
        self.remarks: list[str] = []

    def read_arm(self, arm: str, matches: Sequence[tuple[list[Path], str]]) -> ArmLogs:
        logs: ArmLogs = {}
        places = []
        for paths, names in matches:
            for path in paths:
                if in_columns := self._read_columns(arm, path, names):
                    logs |= in_columns
                else:
                    self._claim(arm, path)
                    places.append(path)
        logs |= self._read_places(places)
        if not any(isinstance(each, RunLogs) for each in logs.values()):
            name, why = next(iter(logs.items()))
            raise InputError(
                f"no run of {arm} has a curve. In {name}, {why}. Each match must be one run's"
                " folder or file, and --curve names another tag or column"
            )
        return logs

    def _claim(self, arm: str, path: Path, column: str = "") -> None:
        if owner := self.owners.get((path.resolve(), column)):
            raise InputError(f"{column or path} is a run of both {owner} and {arm}")
        self.owners[path.resolve(), column] = arm

    def _read_places(self, places: Sequence[Path]) -> ArmLogs:
        """Matches such as seed_*/PPO_* are attempts, unless one folder holds two whole runs."""
        folders = sorted({place.parent for place in places})
        if len(folders) > 1 and all(ATTEMPT.fullmatch(place.name) for place in places):
            groups = [[place for place in places if place.parent == each] for each in folders]
            with suppress(TwoRuns):
                logs = dict(map(self._read_group, groups))
                if not any(map(_has_two_whole_attempts, logs.values())):
                    return logs
        return dict(self._read_group([place]) for place in places)

    def _read_group(self, places: Sequence[Path]) -> tuple[str, RunLogs | NoCurve]:
        name = places[0].parent if len(places) > 1 else places[0]
        return str(name), self._attempt(partial(read_run, places, self.curve, self.step))

    def _read_columns(self, arm: str, path: Path, names: str) -> ArmLogs:
        """Read the runs in a table's columns. There are none in a folder, or in one run's log."""
        if path.is_dir() or kind_of(path) != "table":
            return {}
        curve, columns = run_columns(path, self.curve, self.step)
        header = find_steps(path, self.step)
        if names and header and not columns:
            curve, columns = "the tables' columns", {name: name for name in header[0].header}
        if names:
            chosen = [names] if names in columns else [c for c in columns if fnmatchcase(c, names)]
            if not chosen:
                raise InputError(f"{path} has no run {names!r}; {did_you_mean(names, columns)}")
            columns = {run: columns[run] for run in chosen}
        if not header or not columns:
            return {}
        if header[1] == "Step" and any(name.endswith("__MIN") for name in header[0].header):
            self.remarks.append(
                "W&B's Step counts calls to log, so these runs are comparable only if all logged"
                " equally often. If not, export the chart with global_step as its x axis."
            )
        logs: ArmLogs = {}
        for run, found in read_run_columns(*header, curve, columns).items():
            self._claim(arm, path, run)
            logs[f"{path}:{run}"] = self._attempt(partial(best_of, [found], curve))
        return logs

    def _attempt(self, read: Callable[[], RunLogs]) -> RunLogs | NoCurve:
        self.on_read()
        try:
            return read()
        except NoCurve as error:
            return error.with_traceback(None)  # which would keep the logs in memory


def _has_two_whole_attempts(logs: RunLogs | NoCurve) -> bool:
    if isinstance(logs, NoCurve):
        return False
    return any(end >= (1 - FINAL_SHARE) * logs.end for _, end in logs.aborted)


def _which_curves(logs: Mapping[str, RunLogs]) -> str:
    """Name the curves, and refuse those that cannot be set side by side."""
    kinds = {}
    for name, each in logs.items():
        what = "evaluations" if each.curve.name == EVALUATION else "a return"
        kinds[f"{what} by {each.step_name}"] = name
    if len(kinds) > 1:
        raise InputError(
            f"{listed(f'{name} has {kind}' for kind, name in kinds.items())}: choose a curve that"
            " all runs have, with --curve and --step"
        )
    names = dict.fromkeys(each.curve.name for each in logs.values())
    words = ["the Monitor's returns" if name == MONITOR_RETURN else name for name in names]
    return f"The curves are {listed(words)}. Runs are compared as independent, not paired by seed."
