"""The `Run` of a script that `trainer.command` has started, and the files that carry it."""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ppo_anneal.errors import InputError
from ppo_anneal.trainers.run import Run, as_float

if TYPE_CHECKING:
    from ppo_anneal.config.schedules import Schedule

RUN_VARIABLE = "PPO_ANNEAL_RUN"  # names the file that describes the run
REPLIES = "replies.jsonl"  # beside it: what the script has done with the run, a line at a time


class CommandRun(Run):
    """A script's run. It passes everything on at once, since a script may end in any way."""

    def __init__(self, file: Path) -> None:
        given = json.loads(file.read_text(encoding="utf-8"))
        schedules = {name: _schedule(fields) for name, fields in given["schedules"].items()}
        super().__init__(given["seed"], given["hyperparams"], schedules, Path(given["folder"]))
        self._replies = file.with_name(REPLIES)
        self._reply("opened", None)

    def finish(self, scores: float | Mapping[str, float]) -> None:
        """Give the run's score, as a training function would return it.

        Args:
            scores: The final policy's `evaluation_return`, or a mapping of named scores.
        """
        if not isinstance(scores, Mapping):
            scores = {"evaluation_return": scores}
        numbers = {
            str(name): as_float(value, f"the {name} given to run.finish")
            for name, value in scores.items()
        }
        self._reply("scores", numbers)

    def _add_row(self, row: dict[str, Any]) -> None:
        self._reply("row", row)

    def _note_read(self, name: str) -> None:
        super()._note_read(name)
        self._reply("read", name)

    def _reply(self, kind: str, content: Any) -> None:
        with self._replies.open("a", encoding="utf-8") as file:
            file.write(json.dumps([kind, content]) + "\n")


@cache
def current_run() -> CommandRun:
    """Return the `Run` that this script trains, in a script that `trainer.command` has started.

    Example:
        run = ppo_anneal.current_run()
        run.log(step=2048, episode_return=21.5)
        run.finish(200.0)
    """
    if RUN_VARIABLE not in os.environ:
        raise InputError(
            "current_run() is for a script that ppo-anneal has started: name it in trainer.command,"
            " and run `ppo-anneal train`"
        )
    return CommandRun(Path(os.environ[RUN_VARIABLE]))


def describe(run: Run, file: Path) -> None:
    """Write the file from which `current_run` makes the same run."""
    given = {
        "seed": run.seed,
        "hyperparams": dict(run.hyperparams),
        "schedules": {name: asdict(each) for name, each in run.schedules.items()},
        "folder": str(run.folder),
    }
    file.write_text(json.dumps(given), encoding="utf-8")


def replay(run: Run, file: Path) -> tuple[bool, dict[str, float]]:
    """Do to `run` what the script did to its own. It returns whether the script called
    `current_run`, and the scores that it gave."""
    replies, scores = file.with_name(REPLIES), {}
    if not replies.exists():
        return False, {}
    for line in replies.read_text(encoding="utf-8").splitlines():
        kind, content = json.loads(line)
        if kind == "row":
            run._add_row(content)
        elif kind == "read":
            run._note_read(content)
        elif kind == "scores":
            scores = content
    return True, scores


def _schedule(fields: dict[str, Any]) -> "Schedule":
    from ppo_anneal.config.schedules import Schedule  # pydantic is slow to import

    fields["points"] = fields["points"] and tuple(map(tuple, fields["points"]))
    return Schedule(**fields)
