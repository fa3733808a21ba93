"""Notice that a parent process is gone. It cannot tell us if it got `kill -9`."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import psutil


def when_orphaned(child: psutil.Process, parent: int, action: Callable[[], None]) -> None:
    """Call `action` from a thread, once `child` has lost the parent that started it."""

    def watch() -> None:
        with suppress(psutil.NoSuchProcess, ProcessLookupError):
            while child.ppid() == parent and not _adopted(child.pid, parent):
                time.sleep(0.2)
        action()

    threading.Thread(target=watch, daemon=True).start()


def _adopted(child: int, parent: int) -> bool:
    """A process leads a session, or is in that of the parent that started it."""
    return os.name == "posix" and os.getsid(child) not in (child, os.getsid(parent))
