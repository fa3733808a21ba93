"""What a job needs from its workers, wherever they run."""

import io
import pickle
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from ppo_anneal.errors import InputError, RunError
from ppo_anneal.runner.pickled_code import Sender
from ppo_anneal.runner.reads import RECORDER
from ppo_anneal.runner.workers import user_envs
from ppo_anneal.runner.workers.context import Context
from ppo_anneal.runner.workers.user_imports import UserModuleLoader
from ppo_anneal.runner.workers.watchdog import POLL_SECONDS


class Call(NamedTuple):
    """A call for a worker. The user's objects stay pickled until it can import their modules."""

    identity: str  # of its context. A process that has served another must not take it.
    about: Context  # without the user's objects
    package: Path | bytes  # the project's src/user_envs, or its archive
    context: bytes
    function: bytes  # with its arguments
    notes_globals: bool = False


class Workers:
    """Each worker is one process, and takes one call at a time."""

    count = 1
    gpus: Sequence[int] | None = None  # `compute.gpus`
    package: Path | bytes

    def send(self, worker: int, call: Call) -> Future[Any]:
        """Have that worker run `run_call(call)`."""
        raise NotImplementedError

    def check(self) -> None:
        """Raise an error if waiting longer is useless. Whoever waits for a call asks this often."""

    def close(self) -> None:
        """End whatever is still running."""

    def keep_for(self, context: Context) -> None:
        """Let the process of the last `call_afresh` serve the context that it has found."""

    def submit(
        self, worker: int, context: Context, function: Callable[..., Any], *args: Any
    ) -> Future[Any]:
        return self.send(worker, self._pack(context, function, args))

    def call(self, context: Context, function: Callable[..., Any], *args: Any) -> Any:
        return self._await(self.submit(0, context, function, *args))

    def call_afresh(
        self, context: Context, notes_globals: bool, function: Callable[..., Any], *args: Any
    ) -> Any:
        """Make the call in a process that has done nothing else."""
        call = self._pack(context, function, args)
        return self._await(self.send(0, call._replace(identity="", notes_globals=notes_globals)))

    def _pack(self, context: Context, function: Callable[..., Any], args: Any) -> Call:
        about = replace(context, main_objects={}, set_globals={}, recheck=None)
        return Call(
            context.identity, about, self.package, pickled(context), pickled((function, args))
        )

    def _await(self, future: Future[Any]) -> Any:
        while not wait([future], POLL_SECONDS).done:
            self.check()
        return result_of(future)


def pickled(value: Any) -> bytes:
    file = io.BytesIO()
    try:
        Sender(file).dump(value)
    except Exception as error:
        raise InputError(
            f"it cannot be sent to a worker process ({error}). Make locks, files and connections"
            " inside the code that uses them, not outside it"
        ) from None
    return file.getvalue()


def run_call(call: Call, is_first: bool) -> Any:
    """Make the call, in a worker. The job pickled it just now, and it was never on disk."""
    if RECORDER.record:
        RECORDER.record.ignore_listed(call.about.files)
    if call.notes_globals:
        UserModuleLoader.globals_at_import = {}
    user_envs.install(call.package)
    pickle.loads(call.context).enter(is_first)
    function, args = pickle.loads(call.function)
    return function(*args)


def result_of(future: Future[Any]) -> Any:
    try:
        return future.result()
    except (InputError, RunError):
        raise
    except (Exception, SystemExit) as error:
        raise RunError(f"a worker failed: {type(error).__name__}: {error}") from error
