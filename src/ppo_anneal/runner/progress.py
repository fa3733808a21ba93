"""Show how far a job is: a bar on a terminal, lines where output is piped, and a log file."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from ppo_anneal.analysis.formatting import counted, listed, short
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
# Piped output gets a line for each run, but short runs get one only this often.
LINE_SECONDS = 10.0
ALWAYS_PRINTED_RUNS = 50  # of another trainer, however short they are
# After a silence this long a line says what is running. Each next wait is twice as long.
FIRST_SILENCE_SECONDS, LONGEST_SILENCE_SECONDS = 20.0, 600.0


class ProgressDisplay:
    def __init__(self, say: Callable[[str], None]) -> None:
        self._say, console = say, Console(markup=False, highlight=False)
        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.fields[note]}", markup=False),
            TextColumn("{task.fields[left]}", markup=False),
        )
        self._bar = Progress(
            *columns,
            console=console,
            transient=True,
            disable=not console.is_terminal,
            refresh_per_second=4,
        )
        self._task = self._bar.add_task("", note="", left="")
        self.log_file: Path | None = None
        self._printed_at = self._logged_at = time.monotonic()
        self._silence, self._runs_trained = FIRST_SILENCE_SECONDS, 0

    def begin(self, arms: Sequence[Arm], phases: Sequence[Phase]) -> None:
        self._shares: dict[tuple[str, int], float] = {}
        self._returns: dict[Phase, dict[tuple[str, int], list[float]]] = defaultdict(dict)
        self._one_task = len({arm.task for arm in arms}) == 1  # else returns have no common unit
        self._study = next((arm.study for arm in arms if arm.study), None)
        self._phase: Phase = "train" if "train" in phases else phases[0]  # the bar follows it
        title, runs = self._title(self._phase), sum(len(arm.seeds) for arm in arms)
        self._bar.reset(self._task, total=runs, description=title, note="", left="")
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

    def run_started(self, run: "PendingRun", folder: Path) -> None:
        self._log(f"{run.name} started in {folder}", also_printed=False)

    def run_crashed(self, run: "PendingRun", outcome: str, cause: str) -> None:
        self._say(f"warning: {run.name} {outcome}: {cause}")
        self._log(f"{run.name} {outcome}: {cause}", also_printed=False)

    def run_ended(self, run: "PendingRun", done: int, total: int, seconds: float | None) -> None:
        """This job has trained the run. Its round will take about `seconds` more, if known."""
        outcome = "failed" if run.failure else f"finished in {duration(run.seconds)}"
        line = f"{run.name} {outcome}"
        if not run.is_candidate:  # a search has many rounds, and gives its totals itself
            line += f"; {done} of {counted(total, 'run')}"
            left = f"about {duration(seconds)} left" if seconds and done < total else ""
            self._bar.update(self._task, left=left)
            line += f", {left}" if left else ""
        self._runs_trained += 1
        self._silence = FIRST_SILENCE_SECONDS
        is_early = self._runs_trained <= ALWAYS_PRINTED_RUNS
        is_due = max(run.seconds, time.monotonic() - self._printed_at) > LINE_SECONDS
        self._log(line, is_due or (is_early and run.arm.config.attempts is not None))

    def waiting_for(self, running: Sequence["PendingRun"]) -> None:
        now = time.monotonic()
        if running and now - self._logged_at > self._silence:
            self._silence = min(2 * self._silence, LONGEST_SILENCE_SECONDS)
            runs = (f"{run.name} (for {duration(now - run.began)})" for run in running)
            self._log(f"still running: {listed(runs)}", also_printed=True)

    def end(self, runs: Sequence["PendingRun"], phases: Sequence[Phase]) -> None:
        """Sum up a round: in one line for a study, and otherwise in one for each phase."""
        self.close()
        by_work = sorted(runs, key=lambda run: len(run.trained))
        runs = list({run.identity: run for run in by_work}.values())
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
            self._print(line)

    def searching(self, study: str, done: int, total: int, note: str) -> None:
        title = f"{study}: search"
        self._bar.update(
            self._task, description=title, completed=done, total=total, note=note, left=""
        )
        if done < total:
            self._bar.start()
        else:
            self.close()
        is_due = self._bar.disable and time.monotonic() - self._printed_at > LINE_SECONDS
        if is_due or done == total:
            self._print(f"{title}: {done} of {total} runs, {note}")

    def _log(self, line: str, also_printed: bool) -> None:
        self._logged_at = time.monotonic()
        if self.log_file:
            with suppress(OSError):  # no run is lost for want of a log
                self.log_file.parent.mkdir(parents=True, exist_ok=True)
                with self.log_file.open("a", encoding="utf-8") as file:
                    file.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {line}\n")
        if also_printed and self._bar.disable:
            self._print(line)

    def _print(self, line: str) -> None:
        self._printed_at = time.monotonic()
        print(line, flush=True)

    def close(self) -> None:
        """Take the bar off the screen."""
        if not self._bar.disable:
            self._bar.stop()

    def _title(self, phase: Phase) -> str:
        return f"{self._study}: {phase}" if self._study else phase

    def _note(self, phase: Phase) -> str:
        means = [statistics.fmean(each) for each in self._returns[phase].values() if each]
        return f"mean return {short(statistics.fmean(means))}" if means and self._one_task else ""


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.2g} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
