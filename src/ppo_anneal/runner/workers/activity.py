"""Note which of the user's methods a worker is in, so that a hang can be named."""

import mmap
from pathlib import Path


class Activity:
    """Two cells that say what this process is doing. A watchdog in another process reads them."""

    CALLS = ("", "constructor", "reset", "step", "close", "run")
    IDLE, CONSTRUCTOR, RESET, STEP, CLOSE, RUN = range(len(CALLS))

    def __init__(self) -> None:
        self.cells = memoryview(bytearray(16)).cast("q")  # the call, and how many there have been

    def share(self, path: Path) -> None:
        """Keep the cells in that file, which the worker and its job both map."""
        with path.open("a+b") as file:
            if not file.tell():
                file.truncate(self.cells.nbytes)
            self.cells = memoryview(mmap.mmap(file.fileno(), self.cells.nbytes)).cast("q")

    @property
    def is_stepping(self) -> bool:
        return self.cells[0] == self.STEP

    def enter(self, call: int) -> None:
        self.cells[0] = call
        self.cells[1] += 1

    def leave(self) -> None:
        self.cells[0] = self.IDLE


ACTIVITY = Activity()
