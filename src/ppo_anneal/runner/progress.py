"""A progress bar on a terminal, and one line per phase when output is piped."""

import statistics
import time
from collections.abc import Callable, Sequence

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from ppo_anneal.config.ppo import Phase
from ppo_anneal.config.project import Arm
from ppo_anneal.ppo.run_spec import Row
from ppo_anneal.runner.listener import Listener

RETURN_COLUMNS = {
    "pretrain": "pretrain/episode_return",
    "train": "train/episode_return",
    "evaluate": "return",
}
SEARCH_LINE_SECONDS = 10.0  # between two lines of a search, when output is piped


class ProgressDisplay(Listener):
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

    def begin(self, arms: Sequence[Arm], phase: Phase) -> None:
        self._shares: dict[tuple[str, int], float] = {}
        self._returns: dict[tuple[str, int], list[float]] = {}
        self._learners = sum(len(arm.seeds) for arm in arms)
        self._one_task = len({arm.task for arm in arms}) == 1  # else returns have no common unit
        self._title = f"{arms[0].study}: {phase}" if arms[0].study else phase
        self._bar.reset(self._task, total=self._learners, description=self._title, note="")
        self._bar.start()

    def rows(self, arm: Arm, phase: Phase, rows: list[Row]) -> None:
        last, config, column = rows[-1], arm.config, RETURN_COLUMNS[phase]
        learner = (arm.label, last["seed"])
        returns = [row[column] for row in rows if row.get(column) is not None]
        if phase == "evaluate":
            self._returns.setdefault(learner, []).extend(returns)
            share = (last["episode"] + 1) / config.evaluate.episodes
        else:
            self._returns[learner] = returns[-1:] or self._returns.get(learner, [])
            if phase == "train":
                share = (last["update"] + 1) / config.updates
            elif config.pretrain.dataset:
                share = last["pretrain/gradient_steps"] / config.pretrain.gradient_steps
            else:
                share = last["pretrain/episodes"] / config.pretrain.episodes
        if last.get("diverged"):
            share = 1
            self._say(
                f"warning: {arm.label}, seed {last['seed']} diverged at update {last['update']}:"
                f" {last['diverged']}"
            )
        self._bar.advance(self._task, min(share, 1) - self._shares.get(learner, 0))
        self._shares[learner] = min(share, 1)
        if not self._bar.disable:
            self._bar.update(self._task, note=self._note())

    def finish(self, arms: Sequence[Arm], phase: Phase, reused: int) -> None:
        self._stop()
        learners = f"{self._learners} learner{'s' * (self._learners > 1)}"
        notes = [f"{learners} done{f' ({reused} reused)' * bool(reused)}", self._note()]
        print(f"{self._title}: {', '.join(filter(None, notes))}", flush=True)

    def searching(self, study: str, done: int, total: int, note: str) -> None:
        title = f"{study}: search"
        self._bar.update(self._task, description=title, completed=done, total=total, note=note)
        self._bar.start() if done < total else self._stop()
        due = self._bar.disable and time.monotonic() - self._last_line > SEARCH_LINE_SECONDS
        if due or done == total:
            self._last_line = time.monotonic()
            print(f"{title}: {done} of {total} learners, {note}", flush=True)

    def _stop(self) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def _note(self) -> str:
        means = [statistics.fmean(each) for each in self._returns.values() if each]
        return f"mean return {short(statistics.fmean(means))}" if means and self._one_task else ""


def short(value: float) -> str:
    """One decimal, or three digits if that is more."""
    text = f"{value:.1f}" if abs(value) >= 10 else f"{value:.3g}"
    return f"{text}.0" if text.lstrip("-").isdigit() else text
