"""How a stage or a command ends: with a message and an honest exit code."""

import io
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from ppo_anneal.settings.errors import InputError, RunError


def warn(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@contextmanager
def plain_errors() -> Iterator[None]:
    """Exit with 2 for bad input, 1 for a failure and 130 for an interruption, with no traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # not every terminal has α and →
        sys.stdout.reconfigure(errors="replace")
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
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
