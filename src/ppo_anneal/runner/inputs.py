"""The code and data behind a run, found by trying its user's code in a fresh process."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from ppo_anneal.errors import InputError
from ppo_anneal.runner import caller_globals
from ppo_anneal.runner.digests import digest
from ppo_anneal.runner.input_names import PROJECT, current_digest, path_of
from ppo_anneal.runner.pickled_code import pickled_digest
from ppo_anneal.runner.project_files import written
from ppo_anneal.runner.reads import RECORDER
from ppo_anneal.runner.workers.context import Context
from ppo_anneal.runner.workers.pool import Workers
from ppo_anneal.runner.workers.user_imports import UserModuleLoader

Value = TypeVar("Value")
PROBE = "what it does in its first steps"  # the name of a probe's own digest


@dataclass(frozen=True)
class Inputs:
    """What is known before a run starts, and so is part of its key.

    What it reads only later, such as a level far into training, is kept with its entry instead.
    """

    subject: str  # stays the same when they change, so that the change can be named
    digests: Mapping[str, str]
    context: Context
    deterministic: bool = True  # False if the same seed is known to give other results
    evaluation_digests: Mapping[str, str] = field(default_factory=dict)  # for that phase alone

    def of_phase(self, phase: str) -> list[tuple[str, str]]:
        """Return all the digests that the key of that phase holds."""
        more = self.evaluation_digests if phase == "evaluate" else {}
        return sorted({**self.digests, **more}.items())

    def with_digests(self, digests: Mapping[str, str]) -> "Inputs":
        return replace(self, digests={**self.digests, **digests})

    def with_sent_code(self, name: str, value: Any) -> "Inputs":
        return self.with_digests({name: sent_digest(name, value)})

    def together_with(self, other: "Inputs") -> "Inputs":
        """Return the inputs of a run that runs the code of both."""
        ours, theirs = self.context, other.context
        context = replace(
            ours,
            imports=(*ours.imports, *theirs.imports),
            set_globals={**ours.set_globals, **theirs.set_globals},
            reads={**ours.reads, **theirs.reads},
            globals_digest=ours.globals_digest + theirs.globals_digest,
        )
        return replace(
            self,
            subject=self.subject + other.subject,
            digests={**self.digests, **other.digests},
            context=context,
            evaluation_digests={**self.evaluation_digests, **other.evaluation_digests},
        )


class Prober:
    """A prober tries the user's code in a worker, where a crash or a hang cannot end the job."""

    def __init__(self, workers: Workers, from_python: bool, say: Callable[[str], None]) -> None:
        """With `from_python`, it also looks for globals that the caller has set at run time."""
        self.workers, self._from_python, self._say = workers, from_python, say

    def run(
        self, context: Context, function: Callable[..., Value], *arguments: Any
    ) -> tuple[Value, Inputs]:
        """Call the function in a new process. Return its result, and all that it read."""
        listed = self.listed(context)
        result, reads, at_import = self._call(context, function, arguments)
        set_globals = caller_globals.set_at_run_time(at_import)
        digests: dict[str, str] = {}
        if set_globals:
            for place, value in set_globals.items():
                digests[place] = sent_digest(_dotted(place), value)
            imports = tuple(
                name for name in at_import if name in set(caller_globals.user_modules())
            )
            context = replace(context, imports=(*context.imports, *imports))
            # What differs from one import to the next, such as a time, was set by nobody.
            again = self._call(context, int, ())[2]
            for place in list(set_globals):
                module, _, name = place.partition(":")
                if again.get(module, {}).get(name) != at_import[module].get(name):
                    del set_globals[place], digests[place]
        if set_globals:
            self._say(f"workers get your values of {', '.join(map(_dotted, set_globals))}")
            context = replace(context, set_globals=set_globals, globals_digest=digest(digests))
            result, reads, _ = self._call(context, function, arguments)
        context = replace(context, reads=reads | listed)
        self.workers.keep_for(context)
        digests = {_dotted(place): value for place, value in digests.items()}
        return result, Inputs(context.title, {**context.reads, **digests}, context)

    def listed(self, context: Context) -> dict[str, str]:
        """Return digests of what the user has listed, because nothing can see it being read."""
        digests = {}
        for text in context.files:
            if text.startswith("$"):
                digests[f"variable:{text[1:]}"] = current_digest(f"variable:{text[1:]}")
            elif not text.startswith("!"):
                if not Path(text).exists():
                    raise InputError(f"`files` lists {text!r}, which does not exist")
                digests[f"tree:{text}"] = current_digest(f"tree:{text}")
        return digests

    def _call(self, context: Context, function: Callable[..., Any], arguments: Any) -> Any:
        return self.workers.call_afresh(context, self._from_python, _recorded, function, *arguments)


def _recorded(function: Callable[..., Any], *arguments: Any) -> tuple[Any, Any, Any]:
    result = function(*arguments)
    at_import, UserModuleLoader.globals_at_import = UserModuleLoader.globals_at_import, None
    # What runs may change must stay out of their keys. The worker reports it again with each run.
    with RECORDER.paused():
        by_runs = written().files
    reads = {
        name: value
        for name, value in RECORDER.reads().items()
        if not name.startswith(("unseen:", PROJECT)) and path_of(name).absolute() not in by_runs
    }
    return result, reads, at_import or {}


def _dotted(place: str) -> str:
    return place.replace(":", ".")


def sent_digest(name: str, value: Any) -> str:
    try:
        return pickled_digest(value)
    except Exception as error:
        raise InputError(
            f"{name} cannot be sent to a worker process ({error}). Make locks, files and"
            " connections inside the code that uses them, not outside it"
        ) from None
