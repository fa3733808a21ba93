"""A progress bar on a terminal, and one line per step when output is piped."""

import statistics

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from ppo_anneal.pipeline.exits import warn
from ppo_anneal.pipeline.runs.listener import Listener, Subject
from ppo_anneal.pipeline.runs.outputs import Row
from ppo_anneal.settings.run import Step

RETURN_COLUMNS = {
    "pretrain": "pretrain/episode_return",
    "train": "train/episode_return",
    "evaluate": "return",
}


class ProgressDisplay(Listener):
    def __init__(self) -> None:
        console = Console(markup=False, highlight=False)
        columns = (
            TextColumn("{task.description}"),
            BarColumn(),
            TaskProgressColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.fields[note]}"),
        )
        self._bar = Progress(
            *columns,
            console=console,
            transient=True,
            disable=not console.is_terminal,
            refresh_per_second=4,
        )

    def __enter__(self) -> "ProgressDisplay":
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    def begin(self, subjects: list[Subject], step: Step) -> None:
        self._left = len(subjects)
        self._shares: dict[tuple[str, int], float] = {}
        self._returns: dict[tuple[str, int], list[float]] = {}
        self._learners = sum(len(subject.seeds) for subject in subjects)
        self._title = f"{subjects[0].arm.study}: {step}" if subjects[0].arm.study else step
        self._task = self._bar.add_task(self._title, total=self._learners, note="")
        self._bar.start()

    def rows(self, subject: Subject, step: Step, rows: list[Row]) -> None:
        last, run = rows[-1], subject.arm.run
        learner = (subject.arm.label, last["seed"])
        returns = [
            row[RETURN_COLUMNS[step]] for row in rows if row.get(RETURN_COLUMNS[step]) is not None
        ]
        if step == "evaluate":
            self._returns.setdefault(learner, []).extend(returns)
            share = (last["episode"] + 1) / run.evaluate.episodes
        else:
            self._returns[learner] = returns[-1:] or self._returns.get(learner, [])
            if step == "train":
                share = (last["update"] + 1) / run.updates
            elif run.pretrain.dataset:
                share = last["pretrain/gradient_steps"] / run.pretrain.gradient_steps
            else:
                share = last["pretrain/episodes"] / run.pretrain.episodes
        if last.get("diverged"):
            share = 1
            warn(
                f"warning: {learner[0]}, seed {learner[1]} diverged at update {last['update']}:"
                f" {last['diverged']}"
            )
        self._bar.advance(self._task, min(share, 1) - self._shares.get(learner, 0))
        self._shares[learner] = min(share, 1)
        if not self._bar.disable:
            self._bar.update(self._task, note=self._note())

    def finish(self, subject: Subject, step: Step) -> None:
        self._left -= 1
        if not self._left:
            self._stop()
            self._bar.remove_task(self._task)
            note = self._note()
            learners = f"{self._learners} learner{'s' * (self._learners > 1)}"
            print(f"{self._title}: {learners} done{note and ', ' + note}", flush=True)

    def _stop(self) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def _note(self) -> str:
        means = [statistics.fmean(own) for own in self._returns.values() if own]
        return f"mean return {statistics.fmean(means):.1f}" if means else ""
