"""The seam between the study engine and what lies outside it: trainers and listeners."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from ppo_anneal.analysis.diagnostics import Diagnostics
from ppo_anneal.analysis.table import Row
from ppo_anneal.errors import InputError, RunError
from ppo_anneal.outputs.layout import ArmFolders, Blobs

if TYPE_CHECKING:
    from ppo_anneal.config.project import Arm, Project, Study
    from ppo_anneal.config.run_config import Phase
    from ppo_anneal.runner.inputs import Inputs


class LeftNothing(RunError):
    """A run ended well, but its results were not found. Trying it again would not help."""


class UnreadSchedule(InputError):
    """A run did not read a schedule that it was given. A search goes on without that one."""


class PhaseRun(Protocol):
    """One phase of one run, under way in a worker."""

    @property
    def finished(self) -> bool: ...

    @property
    def deterministic(self) -> bool:
        """Say whether running it again would give the same results."""

    @property
    def notes(self) -> list[str]:
        """Return what to tell the user."""

    def blobs(self) -> Blobs:
        """Return the result once it is finished, and until then a snapshot to resume from."""

    def close(self) -> None: ...


class Task(Protocol):
    """All that a worker needs to run one phase of one run. It is pickled."""

    def start(self, parent: Blobs, saved: Blobs) -> PhaseRun:
        """Begin the phase from what the one before left, or resume it from a `saved` snapshot."""

    def advance(self, phase: Any, seconds: float) -> list[Row]:
        """Go on for about so long with the phase that `start` gave. It returns the new rows."""


class Cost(NamedTuple):
    """A rough estimate of what one run takes."""

    seconds: float | None = None  # None if it is not known
    memory_bytes: float = 0.0
    most_at_once: int | None = None  # over all workers, if something limits that
    uses_gpu: bool = False
    setup_seconds: float = 0.0  # once, before the first of all runs
    remark: str = ""  # a sentence on where the time goes, which `check` prints


class Trainer(ABC):
    """A trainer turns an arm's settings and a seed into a run. It lasts for one job.

    Every trainer gives `inputs` and `task`. The other methods have defaults, which suit a trainer
    that we know nothing about. Each `config` is of the trainer's own kind of `RunConfig`.
    """

    diagnostics = Diagnostics()

    @abstractmethod
    def inputs(self, config: Any) -> "Inputs":
        """Return the code and data behind the results of these settings."""

    @abstractmethod
    def task(self, config: Any, phase: "Phase", seed: int) -> Task:
        """Return what a worker needs to carry out one phase of one run."""

    def resolve(self, config: Any, task: Any) -> Any:
        """Return an arm's settings with a value for whatever is `auto`.

        The values are chosen for `task`, the settings below the arm's own, so that all the arms of
        a task get the same.
        """
        return config

    def project_problems(self, project: "Project") -> Iterable[str]:
        """Say why the project as a whole cannot run here."""
        return []

    def problems(self, arm: "Arm", study: "Study | None") -> Iterable[str]:
        """Say why that arm cannot be trained here. It may also raise an `InputError`."""
        return []

    def remarks(self, arm: "Arm", study: "Study | None") -> Iterable[str]:
        """Say what the user should know before that arm is trained."""
        return []

    def data_digest(self, config: Any) -> str | None:
        """Return a digest of the data that only the first phase reads, such as a dataset."""
        return None

    def load_data(self, config: Any) -> object:
        """Read that data, so that bad data is refused before any work."""
        return None

    def first_blobs(self, config: Any, seed: int) -> Blobs:
        """Return what the first phase starts from, such as a checkpoint."""
        return {}

    def cost(self, config: Any) -> Cost:
        """Estimate the time and memory of one run."""
        return Cost()

    def facts(self, config: Any) -> dict[str, Any]:
        """Return plain data for the analysis, such as a `reward_threshold`. `run.json` keeps it."""
        return {}

    def rewards_differ(self, config: Any, baseline: Any) -> bool:
        """Say whether the same behaviour would earn other returns under the baseline's settings."""
        return False


class Listener:
    """A listener is told what a job does while it runs. It never affects results."""

    def begin(self, arms: Sequence["Arm"], phases: Sequence["Phase"]) -> None:
        """The runs of these arms start or resume."""

    def rows(self, arm: "Arm", seed: int, phase: "Phase", rows: list[Row]) -> None:
        """A run has given these rows, and they have been saved."""

    def written(self, arm: "Arm", folders: ArmFolders, phases: Sequence["Phase"]) -> None:
        """The arm's outputs are on disk."""
