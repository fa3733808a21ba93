"""A progress bar on a terminal, and one line per phase when output is piped."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from ppo_anneal.analysis.formatting import counted, short
from ppo_anneal.analysis.table import Row
from ppo_anneal.config.project import Arm
from ppo_anneal.config.run_config import Phase

if TYPE_CHECKING:
    from ppo_anneal.runner.queue import PendingRun

RETURN_COLUMNS = {
    "pretrain": "pretrain/episode_return",
    "train": "train/episode_return",
    "evaluate": "return",
}
SEARCH_LINE_SECONDS = 10.0  # between two lines of a search, when output is piped


class ProgressDisplay:
    def __init__(self, say: Callable[[str], None]) -> None:
        self._say, console = say, Console(markup=False, highlight=False)
        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.fields[note]}", markup=False),
        )
        self._bar = Progress(
            *columns,
            console=console,
            transient=True,
            disable=not console.is_terminal,
            refresh_per_second=4,
        )
        self._task, self._last_line = self._bar.add_task("", note=""), -SEARCH_LINE_SECONDS

    def __enter__(self) -> "ProgressDisplay":
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    def begin(self, arms: Sequence[Arm], phases: Sequence[Phase]) -> None:
        self._shares: dict[tuple[str, int], float] = {}
        self._returns: dict[Phase, dict[tuple[str, int], list[float]]] = defaultdict(dict)
        self._runs = sum(len(arm.seeds) for arm in arms)
        self._one_task = len({arm.task for arm in arms}) == 1  # else returns have no common unit
        self._study = next((arm.study for arm in arms if arm.study), None)
        self._phase: Phase = "train" if "train" in phases else phases[0]  # the bar follows it
        title = self._title(self._phase)
        self._bar.reset(self._task, total=self._runs, description=title, note="")
        self._bar.start()

    def rows(self, arm: Arm, seed: int, phase: Phase, rows: list[Row]) -> None:
        last, column, run = rows[-1], RETURN_COLUMNS[phase], (arm.label, seed)
        returns = [row[column] for row in rows if row.get(column) is not None]
        if phase == "evaluate":
            self._returns[phase].setdefault(run, []).extend(returns)
        elif returns:
            self._returns[phase][run] = returns[-1:]
        if last.get("diverged"):
            self._say(
                f"warning: {arm.label}, seed {seed} diverged at update {last['update']}:"
                f" {last['diverged']}"
            )
        if phase != self._phase or self._bar.disable:
            return
        planned, share = arm.config.row_steps(), 1.0
        if phase == "train" and planned and not last["diverged"]:
            share = last["step"] / planned[-1]
        self._bar.advance(self._task, share - self._shares.get(run, 0))
        self._shares[run] = share
        self._bar.update(self._task, note=self._note(phase))

    def retrying(self, name: str, cause: str) -> None:
        self._say(f"warning: {name} is tried again, since {cause}")

    def end(self, runs: Sequence["PendingRun"], phases: Sequence[Phase]) -> None:
        """A study trains in many rounds, so each gets one line."""
        self._stop()
        done = [run for run in runs if not run.steps]
        for phase in [self._phase] if self._study else phases:
            line = f"{self._title(phase)}: {counted(len(done), 'run')} done"
            if len(done) < len(runs):
                line += f" of {len(runs)}"
            if reused := sum(phase not in run.trained for run in done):
                line += f" ({reused} reused)"
            if failed := sum(run.failure is not None for run in runs):
                line += f", {failed} failed"
            if note := self._note(phase):
                line += f", {note}"
            print(line, flush=True)

    def searching(self, study: str, done: int, total: int, note: str) -> None:
        title = f"{study}: search"
        self._bar.update(self._task, description=title, completed=done, total=total, note=note)
        if done < total:
            self._bar.start()
        else:
            self._stop()
        due = self._bar.disable and time.monotonic() - self._last_line > SEARCH_LINE_SECONDS
        if due or done == total:
            self._last_line = time.monotonic()
            print(f"{title}: {done} of {total} runs, {note}", flush=True)

    def _stop(self) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def _title(self, phase: Phase) -> str:
        return f"{self._study}: {phase}" if self._study else phase

    def _note(self, phase: Phase) -> str:
        means = [statistics.fmean(each) for each in self._returns[phase].values() if each]
        return f"mean return {short(statistics.fmean(means))}" if means and self._one_task else ""
