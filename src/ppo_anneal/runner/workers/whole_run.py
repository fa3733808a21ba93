"""A run of another trainer, which a worker carries out in one call, in the run's own folder.

A worker that cannot see that folder uses a temporary one, and sends its files a piece at a time.
"""

import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ppo_anneal.analysis.table import Row
from ppo_anneal.outputs.layout import Blobs
from ppo_anneal.runner.reads import RECORDER
from ppo_anneal.runner.run_files import files_under
from ppo_anneal.runner.workspace import temporary_folder

PIECE_BYTES = 16 << 20


@dataclass
class RunResult:
    """What a run has given. Until it is `finished`, its blob is the next piece of a file."""

    rows: list[Row]
    scores: bytes  # as JSON
    deterministic: bool = True
    notes: list[str] = field(default_factory=list)
    piece: Blobs | None = None
    unsent: Iterator[Blobs] | None = None
    temporary: tempfile.TemporaryDirectory[str] | None = None

    @property
    def finished(self) -> bool:
        return self.piece is None

    def blobs(self) -> Blobs:
        return self.piece or {"scores": self.scores}

    def close(self) -> None:
        if self.temporary:
            self.temporary.cleanup()


@dataclass(frozen=True)
class WholeRun(ABC):
    """The `Task` of a trainer that cannot pause, and so starts again if it is interrupted."""

    # An empty file that the job has left in the run's folder, to show that it is the same folder.
    mark: Path | None = field(default=None, kw_only=True)

    @abstractmethod
    def train(self, folder: Path) -> RunResult:
        """Carry out the run in that empty folder."""

    def start(self, parent: Blobs, saved: Blobs) -> RunResult:
        with RECORDER.paused():
            if self.mark and self.mark.exists():
                self.mark.unlink()
                folder, temporary = self.mark.parent, None
            else:
                temporary = temporary_folder()
                folder = Path(temporary.name, "run")
                folder.mkdir()
        result = self.train(folder)
        result.temporary = temporary
        if self.mark and temporary:
            result.unsent = _pieces(folder)
        return result

    def advance(self, result: RunResult, seconds: float) -> list[Row]:
        with RECORDER.paused():
            result.piece = next(result.unsent, None) if result.unsent else None
        return result.rows if result.finished else []


def _pieces(folder: Path) -> Iterator[Blobs]:
    for name, path in files_under(folder).items():
        with path.open("rb") as file:
            yield {name: file.read(PIECE_BYTES)}  # also if it is empty
            while piece := file.read(PIECE_BYTES):
                yield {name: piece}
