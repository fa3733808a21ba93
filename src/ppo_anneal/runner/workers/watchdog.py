"""Notice an environment whose `reset` or `step` does not return."""

import time
from collections.abc import Callable, Sequence

from ppo_anneal.errors import RunError
from ppo_anneal.runner.workers.activity import Activity

FIRST_WARNING_SECONDS = 20.0  # and again whenever the wait has tripled
POLL_SECONDS = 0.2


class Watchdog:
    """Watches the cells of one process's `Activity`."""

    def __init__(
        self, cells: Sequence[int], title: str, timeout: float | None, say: Callable[[str], None]
    ) -> None:
        self._cells, self._title, self._timeout, self._say = cells, title, timeout, say
        self._seen: tuple[int, ...] = ()

    def check(self) -> None:
        call, _ = state = tuple(self._cells)
        if state != self._seen or call == Activity.IDLE:
            self._seen, self._since, self._warn_at = state, time.monotonic(), FIRST_WARNING_SECONDS
        waited, timeout = time.monotonic() - self._since, self._timeout
        if call == Activity.RUN:
            if timeout and waited > timeout:
                raise RunError(f"{self._title} did not end within trainer.timeout = {timeout:g} s")
            return
        what = f"the environment {self._title} has not returned from its {Activity.CALLS[call]}"
        if timeout and waited > timeout and call in (Activity.RESET, Activity.STEP):
            raise RunError(
                f"{what} within env.timeout = {timeout:g} seconds. Run the same command again to"
                " resume, or raise env.timeout"
            )
        if waited > self._warn_at:
            self._warn_at *= 3
            advice = "" if timeout else ". Set env.timeout to end such a run"
            if call == Activity.CONSTRUCTOR:
                advice = ". If it waits for another instance to close, set env.max_instances"
            self._say(f"warning: {what} for {waited:.0f} seconds{advice}")
