"""Call a user's training function in a worker, and collect what it logged, left and returned."""

import dis
import importlib
import json
import math
import pkgutil
import random
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ppo_anneal.config.external import ExternalConfig
from ppo_anneal.errors import InputError, RunError
from ppo_anneal.runner.protocol import UnreadSchedule
from ppo_anneal.runner.reads import RECORDER
from ppo_anneal.runner.workers.activity import ACTIVITY
from ppo_anneal.runner.workers.whole_run import RunResult, WholeRun
from ppo_anneal.trainers.run import Run, as_float

Function = Callable[[Run], Any]
KEY = "trainer.function"
COLUMNS_OF_OURS = ("seed", "episode", "arm", "study", "task", "diverged")


@dataclass(frozen=True)
class FunctionTask(WholeRun):
    function: Function | str
    config: ExternalConfig
    seed: int

    def train(self, folder: Path) -> RunResult:
        function, config = import_function(self.function, KEY), self.config
        RECORDER.ignore(str(folder))
        run = Run(self.seed, config.hyperparams, config.scheduled(), folder)
        _seed_global_generators(self.seed)
        ACTIVITY.enter(ACTIVITY.RUN)
        try:
            with RECORDER.naming(config.hyperparams, folders_too=False):
                returned = function(run)
        except InputError:
            raise
        except (Exception, SystemExit) as error:
            raise RunError(f"{config.title} {_raised(error)}") from error
        finally:
            ACTIVITY.leave()
        return collect(run, returned, config.title)


def collect(run: Run, returned: Any, title: str) -> RunResult:
    """Return the rows and the scores of a run that has ended."""
    if run._unread:
        names = sorted(run._unread)
        raise UnreadSchedule(
            f"{title} never read the schedule of {', '.join(names)}, so that had no effect: take"
            f" its value from run.at(progress)[{names[0]!r}] as training goes on"
        )
    scores, rows = _scores(returned, title), run._rows
    if not rows and not scores:
        raise InputError(f"{title} neither called run.log nor returned a score")
    if "return" in scores and scores["return"] is None:
        if not rows:
            run.log(0, None)
        rows[-1]["diverged"] = rows[-1]["diverged"] or "its evaluation_return is not finite"
    return RunResult(rows, json.dumps(scores).encode())


def _scores(returned: Any, title: str) -> dict[str, float | None]:
    """Return the scores by their columns in episodes.csv. One that is not finite is None."""
    if returned is None:
        return {}
    if not isinstance(returned, Mapping):
        returned = {"evaluation_return": returned}
    scores = {}
    for name, given in returned.items():
        if not isinstance(name, str) or name in COLUMNS_OF_OURS:
            raise InputError(f"{title} returned a score named {name!r}: give it another name")
        value = as_float(given, f"the {name} that {title} returned")
        column = "return" if name == "evaluation_return" else name
        scores[column] = value if math.isfinite(value) else None
    return scores


def import_function(function: Callable[[Any], Any] | str, key: str) -> Callable[[Any], Any]:
    """Return the function. `key` is the setting that names it, for messages."""
    if not isinstance(function, str):
        return function
    try:
        found = pkgutil.resolve_name(function)
    except (Exception, SystemExit) as error:
        raise InputError(
            f"{key} = {function!r} cannot be imported ({type(error).__name__}: {error})."
            " Write it as module:name, for a file in the project's root or in src/"
        ) from None
    if not callable(found):
        raise InputError(f"{key} = {function!r} is no function")
    return found


def probe_function(function: Function | str, key: str, imported_by_caller: Sequence[str]) -> None:
    """Import it, and those of the caller's modules that it would import once it is called."""
    code = getattr(import_function(function, key), "__code__", None)
    if code is None:
        return
    for step in dis.get_instructions(code):
        if step.opname == "IMPORT_NAME" and step.argval in imported_by_caller:
            importlib.import_module(step.argval)


def _seed_global_generators(seed: int) -> None:
    """Seed them, so that a function which seeds nothing does not depend on the run before it."""
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)


def _raised(error: BaseException) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"raised {type(error).__name__}: {error} ({frame.filename}, line {frame.lineno})"
