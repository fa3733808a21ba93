"""Notice a call of the user's code that does not return."""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ppo_anneal.errors import RunError
from ppo_anneal.runner.workers.activity import Activity

FIRST_WARNING_SECONDS = 20.0  # and again whenever the wait has tripled
POLL_SECONDS = 0.2


class Patience(NamedTuple):
    """How long the user's code may take, and the words for that, as `Context` has them."""

    title: str
    timeout: float | None
    timeout_setting: str
    slow_start_advice: str


class Watchdog:
    """A watchdog reads the cells of one process's `Activity`, and warns or raises."""

    def __init__(
        self, cells: Sequence[int], patience: Patience, say: Callable[[str], None]
    ) -> None:
        self._cells, self._patience, self._say = cells, patience, say
        self._seen: tuple[int, ...] = ()

    def check(self) -> None:
        title, timeout, setting, slow_start_advice = self._patience
        call, _ = state = tuple(self._cells)
        if state != self._seen or call == Activity.IDLE:
            self._seen, self._since, self._warn_at = state, time.monotonic(), FIRST_WARNING_SECONDS
        waited = time.monotonic() - self._since
        if call == Activity.RUN:  # the job's progress lines say that it is still running
            if timeout and waited > timeout:
                raise RunError(f"{title} did not end within {setting} = {timeout:g} s")
            return
        what = f"{title} has not returned from its {Activity.CALLS[call]}"
        if timeout and waited > timeout and call in (Activity.RESET, Activity.STEP):
            raise RunError(
                f"{what} within {setting} = {timeout:g} seconds. Run the same command again to"
                f" resume, or raise {setting}"
            )
        if waited > self._warn_at:
            self._warn_at *= 3
            advice = "" if timeout else f"Set {setting} to end such a run"
            if call == Activity.CONSTRUCTOR:
                advice = slow_start_advice
            self._say(f"warning: {what} for {waited:.0f} seconds. {advice}".strip())
