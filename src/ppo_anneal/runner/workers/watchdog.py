"""Notice a call of the user's code that does not return."""

import time
from collections.abc import Callable

from ppo_anneal.errors import RunError
from ppo_anneal.runner.workers.activity import Activity
from ppo_anneal.runner.workers.context import Context

FIRST_WARNING_SECONDS = 20.0  # and again whenever the wait has tripled
POLL_SECONDS = 0.2


class Watchdog:
    """A watchdog reads the cells of one process's `Activity`, and warns or raises."""

    def __init__(self, activity: Activity, context: Context, say: Callable[[str], None]) -> None:
        self._activity, self._context, self._say = activity, context, say
        self._seen: tuple[int, ...] = ()

    def check(self) -> None:
        context = self._context
        title, timeout, setting = context.title, context.timeout, context.timeout_setting
        call, _ = state = tuple(self._activity.cells)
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
                advice = context.slow_start_advice
            self._say(f"warning: {what} for {waited:.0f} seconds. {advice}".strip())
