"""Run a user's command in a worker, and collect what it logged, left and read."""

import glob
import re
import shlex
import signal
import uuid
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from ppo_anneal.analysis.results import FINAL_SHARE
from ppo_anneal.config.external import ExternalConfig
from ppo_anneal.errors import RunError, refuse
from ppo_anneal.outputs.layout import STATE
from ppo_anneal.runner.digests import files_in
from ppo_anneal.runner.protocol import LeftNothing
from ppo_anneal.runner.reads import RECORDER, CommandRecord
from ppo_anneal.runner.workers.whole_run import RunResult, WholeRun
from ppo_anneal.runner.workspace import temporary_folder
from ppo_anneal.trainers.command import current
from ppo_anneal.trainers.command.placeholders import (
    arguments_of,
    as_text,
    filled,
    is_passed_on,
    logs_are_its_own,
    placeholder_values,
    unexpressed,
)
from ppo_anneal.trainers.command.supervisor import run_supervised
from ppo_anneal.trainers.function_task import collect
from ppo_anneal.trainers.run import Run

if TYPE_CHECKING:
    from ppo_anneal.trainers.logs.run_logs import RunLogs

OUTPUT_FILE = "command-output.log"  # in the run's folder, once it has ended
TAIL_LINES, TAIL_BYTES = 15, 4000  # of a command's output, for a message


@dataclass(frozen=True)
class CommandTask(WholeRun):
    config: ExternalConfig
    seed: int

    def train(self, folder: Path) -> RunResult:
        with RECORDER.importing_our_own(), temporary_folder() as top:
            attempt = _Attempt(self.config, self.seed, folder, Path(top))
            try:
                with attempt.turn_at_logs():
                    return attempt.train()
            finally:
                attempt.keep_output()


class _Attempt:
    def __init__(self, config: ExternalConfig, seed: int, folder: Path, scratch: Path) -> None:
        self.config, self.scratch = config, scratch
        self.run = Run(seed, config.hyperparams, config.scheduled(), folder)
        # New for each attempt, so that the logs of one that crashed are never read.
        identifier = f"run{uuid.uuid4().hex[:12]}"
        values = placeholder_values(config, seed, folder, identifier)
        self.arguments = arguments_of(config, values)
        escaped = {name: glob.escape(as_text(value)) for name, value in values.items()}
        self.logs_pattern = filled(config.trainer.logs, escaped)
        self.output = folder.with_suffix(".log")  # beside the folder, which starts empty

    def turn_at_logs(self) -> AbstractContextManager[object]:
        """Runs that leave their logs in one place take turns, even those of different jobs."""
        if logs_are_its_own(self.config):
            return nullcontext()
        place = Path(re.split(r"[*?\[{]", self.config.trainer.logs)[0] + "_").parent.resolve()
        if place.is_relative_to(Path.cwd()):
            return FileLock(STATE / "logs.lock")
        return FileLock(place / ".ppo-anneal.lock")

    def keep_output(self) -> None:
        if self.output.exists() and self.output.stat().st_size and self.run.folder.is_dir():
            self.output.replace(self.run.folder / OUTPUT_FILE)
        self.output.unlink(missing_ok=True)

    def train(self) -> RunResult:
        config, run = self.config, self.run
        description, times_before = self.scratch / "run.json", _times_written(self._matches())
        current.describe(run, description)
        record = CommandRecord(self.scratch / "reads.jsonl", self.arguments, config.trainer.files)
        try:
            self._execute({current.RUN_VARIABLE: str(description), **record.variables})
        finally:  # also after a crash, since later jobs must know which files it has made
            times = _times_written(self._matches())
            new_logs = [file for file in times if times[file] != times_before.get(file)]
            own_logs = self._matches() if logs_are_its_own(config) else new_logs
            own = [self.scratch, run.folder, self.output, *own_logs]
            RECORDER.child_reads = record.reads_outside(own)

        called_current_run, scores = current.replay(run, description)
        if not called_current_run:
            refuse(list(unexpressed(config)))
        for name in config.scheduled():
            if is_passed_on(config, name):
                run._note_read(name)
        logs = self._read_logs(new_logs, scores)
        if logs:
            scores = self._add_logs(logs) | scores
        finished = collect(run, scores, config.title)
        if logs:
            finished.notes += [f"warning: a run of {config.title}: {n}" for n in logs.notes]
        return finished

    def _matches(self) -> list[Path]:
        return sorted(map(Path, glob.glob(self.logs_pattern, recursive=True)))

    def _execute(self, variables: Mapping[str, str]) -> None:
        variables = {**variables, "PYTHONUNBUFFERED": "1"}  # or a crash loses its last output
        title, timeout = self.config.title, self.config.trainer.timeout
        code = run_supervised(self.arguments, variables, self.output, timeout)
        if code is None:
            problem = f"{title} did not end within trainer.timeout = {timeout:g} s."
            raise self._error(RunError, problem)
        if code:
            cause = f"exit code {code}" if code > 0 else signal.strsignal(-code)
            raise self._error(RunError, f"{title} failed ({cause}).")

    def _read_logs(self, files: list[Path], scores: Mapping[str, float]) -> "RunLogs | None":
        """Return its logs, or None if the script has told its results through `current_run`."""
        if self.run._rows and (scores or not files):
            return None
        from ppo_anneal.trainers.logs.run_logs import NoCurve, read_run  # pandas is slow to import

        trainer = self.config.trainer
        try:
            return read_run(files, trainer.curve)
        except NoCurve as error:
            if self.run._rows or (scores and not trainer.curve):
                return None
            raise self._error(
                LeftNothing,
                f"{self.config.title} left no curve in trainer.logs = {trainer.logs!r}: {error}."
                " Check trainer.logs and trainer.curve.",
            ) from None

    def _add_logs(self, logs: "RunLogs") -> dict[str, float]:
        """Give the run their curve, unless it has one. It returns their last evaluation, if any."""
        run, curve = self.run, logs.curve
        if not run._rows:
            for step, value in zip(curve.steps.tolist(), curve.values.tolist(), strict=True):
                for name, schedule in run.schedules.items():  # as planned: the logs do not say
                    run._applied[name] = schedule.at(step / max(curve.end, 1))
                run.log(max(step, 0), value)
            if logs.diverged:
                run.log(max(curve.end, 0), float("nan"))
        if not logs.evaluations:
            return {}
        if logs.evaluations.end < (1 - FINAL_SHARE) * curve.end:
            logs.notes.append("its last evaluation is well before its end: evaluate more often")
        return {"evaluation_return": float(logs.evaluations.values[-1])}

    def _error(self, kind: type[RunError], problem: str) -> RunError:
        """Return an error that ends with the end of the output, and notes the command."""
        with self.output.open("rb") as file:
            file.seek(max(0, self.output.stat().st_size - TAIL_BYTES))
            lines = file.read().decode(errors="replace").splitlines()[-TAIL_LINES:]
        said = "\n    ".join(["Its output ends:", *lines]) if lines else "It printed nothing."
        error = kind(f"{problem} {said}")
        error.add_note(f"The command was: {shlex.join(self.arguments)}")
        return error


def _times_written(places: Iterable[Path]) -> dict[Path, int]:
    """Return when each file in those places was last written."""
    files = [file for place in places for file in (files_in(place) if place.is_dir() else [place])]
    return {file: file.stat().st_mtime_ns for file in files if file.is_file()}
