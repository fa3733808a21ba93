"""How a stage or a command ends: with a message and an honest exit code."""

import io
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from ppo_anneal.pipeline.runs.orphans import when_orphaned
from ppo_anneal.settings.errors import InputError, RunError


def warn(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def stop_with_dvc() -> None:
    """DVC does not pass on a SIGTERM, and cannot pass on a SIGKILL.

    Some shells, such as dash, stay between it and the stage. They too have $DVC_STAGE.
    """
    if stage := os.environ.get("DVC_STAGE"):
        child = psutil.Process()
        with suppress(psutil.Error):
            while (parent := child.parent()) and parent.environ().get("DVC_STAGE") == stage:
                child = parent
        when_orphaned(child, child.ppid(), lambda: os.kill(os.getpid(), signal.SIGTERM))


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
