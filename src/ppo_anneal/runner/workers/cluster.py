"""Workers on a Dask cluster. If one is lost, Dask runs its call on another."""

import logging
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

from ppo_anneal.config.ppo import Env
from ppo_anneal.envs.vec_env import ACTIVITY
from ppo_anneal.errors import RunError, without_credentials
from ppo_anneal.runner.workers import user_envs
from ppo_anneal.runner.workers.pool import Workers, run_packed
from ppo_anneal.runner.workers.watchdog import POLL_SECONDS, Watchdog

PATIENCE_SECONDS = 120  # how long to wait for a cluster that has no worker


class ClusterWorkers(Workers):
    def __init__(self, address: str, package: Path) -> None:
        from distributed import Client

        self.user_envs = user_envs.pack(package)
        self._where = f"the Dask scheduler at {without_credentials(address)}"
        logging.getLogger("distributed").setLevel(logging.ERROR)
        scheme, _, rest = address.partition("://")
        try:
            self._client = Client(f"{scheme.lower()}://{rest}", timeout=10, set_as_default=False)
        except (OSError, TypeError, ValueError, RuntimeError):
            advice = ": for tls://, Dask's configuration must name the certificates"
            raise RunError(
                f"cannot reach {self._where}{advice * (scheme.lower() == 'tls')}"
            ) from None
        self._last_seen = self._last_asked = time.monotonic()
        while not (names := sorted(self._client.nthreads())):
            self.check()
            time.sleep(0.5)
        self._executors = [
            self._client.get_executor(workers=[name], allow_other_workers=True, pure=False)
            for name in names
        ]
        self.count = len(names)

    def send(self, worker: int, env: Env, packed: tuple[Path | bytes, bytes]) -> Future[Any]:
        return self._executors[worker].submit(_run_watched, env.model_dump_json(), packed)

    def check(self) -> None:
        if self._client.status != "running":
            raise RunError(f"lost {self._where}")
        if time.monotonic() - self._last_asked > 2:
            self._last_asked = time.monotonic()
            if self._client.nthreads():
                self._last_seen = self._last_asked
        if self._last_asked - self._last_seen > PATIENCE_SECONDS:
            raise RunError(f"{self._where} has had no worker for {PATIENCE_SECONDS} seconds")

    def close(self) -> None:
        self._client.close()


def _run_watched(env_json: str, packed: tuple[Path | bytes, bytes]) -> Any:
    """On a Dask worker. A thread that hangs cannot be ended, so that worker needs a restart."""
    import distributed

    watchdog = Watchdog(ACTIVITY.cells, Env.model_validate_json(env_json), distributed.print)
    thread = ThreadPoolExecutor(1)
    future = thread.submit(run_packed, *packed)
    thread.shutdown(wait=False)
    while not wait([future], POLL_SECONDS).done:
        watchdog.check()
    return future.result()
