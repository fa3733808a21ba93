"""What a job needs from its workers, wherever they run."""

import pickle
import sys
from collections.abc import Callable
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Any

import cloudpickle

from ppo_anneal.config.ppo import Env
from ppo_anneal.envs.make_env import main_objects
from ppo_anneal.errors import InputError, RunError
from ppo_anneal.runner.workers import user_envs
from ppo_anneal.runner.workers.watchdog import POLL_SECONDS


class Workers:
    """Each worker is one process, and takes one call at a time."""

    count = 1
    user_envs: Path | bytes  # the project's folder, or its archive

    def submit(
        self, worker: int, env: Env, function: Callable[..., Any], *args: Any
    ) -> Future[Any]:
        """`env` is the environment that the call will step, whose `timeout` holds for it."""
        call = cloudpickle.dumps((function, args, main_objects(env)))
        return self.send(worker, env, (self.user_envs, call))

    def send(self, worker: int, env: Env, packed: tuple[Path | bytes, bytes]) -> Future[Any]:
        """Have that worker call `run_packed(*packed)`."""
        raise NotImplementedError

    def check(self) -> None:
        """Call it while waiting. It raises if waiting longer is useless."""

    def close(self) -> None:
        """End whatever is still running."""

    def call(self, env: Env, function: Callable[..., Any], *args: Any) -> Any:
        future = self.submit(0, env, function, *args)
        while not wait([future], POLL_SECONDS).done:
            self.check()
        return result_of(future)


def run_packed(package: Path | bytes, call: bytes) -> Any:
    """The call is unpickled only once the project's own modules can be imported."""
    folder = package if isinstance(package, Path) else Path(user_envs.unpack(package).name)
    user_envs.install(folder)
    function, args, wrappers = pickle.loads(call)  # made by the job just now, never read from disk
    vars(sys.modules["__main__"]).update(wrappers)
    return function(*args)


def result_of(future: Future[Any]) -> Any:
    try:
        return future.result()
    except (InputError, RunError):
        raise
    except (Exception, SystemExit) as error:
        raise RunError(f"a worker failed: {type(error).__name__}: {error}") from error
