"""Make a short-lived process start and end sooner."""

import atexit
import gc


def collect_garbage_rarely() -> None:
    """Importing MLflow or torch makes millions of objects that live to the end.

    Scanning them again and again, and once more at exit, takes over a third of the import's time.
    """
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
