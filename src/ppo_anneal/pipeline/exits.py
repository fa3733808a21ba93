"""How a stage or a command ends: with a message and an honest exit code."""

import atexit
import gc
import io
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from ppo_anneal.errors import InputError, RunError


def warn(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def collect_garbage_rarely() -> None:
    """Importing MLflow or torch makes millions of objects that live to the end.

    Scanning them again and again, and once more at exit, takes over a third of the import's time.
    """
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def stop_with_dvc() -> None:
    """End this stage when its DVC ends, since DVC passes on neither SIGTERM nor SIGKILL."""
    if not (stage := os.environ.get("DVC_STAGE")):
        return
    child = psutil.Process()  # the one that DVC started: this process, or a shell between
    with suppress(psutil.Error):
        while (parent := child.parent()) and parent.environ().get("DVC_STAGE") == stage:
            child = parent
    threading.Thread(target=_stop_when_orphaned, args=(child, child.ppid()), daemon=True).start()


def _stop_when_orphaned(child: psutil.Process, parent: int) -> None:
    def adopted() -> bool:
        """A process leads a session, or is in that of the parent that started it."""
        return os.name == "posix" and os.getsid(child.pid) not in (child.pid, os.getsid(parent))

    with suppress(psutil.NoSuchProcess, ProcessLookupError):
        while child.ppid() == parent and not adopted():
            time.sleep(0.2)
    os.kill(os.getpid(), signal.SIGTERM)


def _interrupt_once(*_: object) -> None:
    """A SIGTERM to the whole group arrives twice: once directly, and once because DVC died."""
    signal.signal(signal.SIGTERM, lambda *_: None)
    raise KeyboardInterrupt


@contextmanager
def plain_errors() -> Iterator[None]:
    """Exit with 2 for bad input, 1 for a failure and 130 for an interruption, with no traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # not every terminal has α and →
        sys.stdout.reconfigure(errors="replace")
    previous = signal.signal(signal.SIGTERM, _interrupt_once)
    try:
        yield
    except (InputError, RunError, OSError) as error:
        if os.environ.get("PPO_ANNEAL_TRACEBACK"):
            raise
        warn(f"error: {error}")
        sys.exit(2 if isinstance(error, InputError) else 1)
    except KeyboardInterrupt:
        warn("interrupted: run the same command again to resume")
        sys.exit(130)
    finally:
        signal.signal(signal.SIGTERM, previous)
