"""The seam between the study engine and whatever turns settings and a seed into a policy."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

if TYPE_CHECKING:
    from ppo_anneal.analysis.diagnostics import Diagnostics
    from ppo_anneal.config.project import Arm, Project, Study
    from ppo_anneal.config.run_config import Phase
    from ppo_anneal.runner.inputs import Inputs

Row = dict[str, Any]  # one line of telemetry. In training it has `update`, `step` and `diverged`.
Blobs = dict[str, bytes]  # what a phase leaves besides its rows, such as its "checkpoint"


class PhaseRun(Protocol):
    """One phase of one learner, under way in a worker."""

    @property
    def finished(self) -> bool: ...

    @property
    def deterministic(self) -> bool:
        """False if running it again could give other results."""

    @property
    def notes(self) -> list[str]:
        """What to tell the user."""

    def blobs(self) -> Blobs:
        """The result once it is finished, and until then a snapshot to resume from."""

    def close(self) -> None: ...


class Task(Protocol):
    """All that a worker needs to run one phase of one learner. It is pickled."""

    def start(self, parent: Blobs, saved: Blobs) -> PhaseRun:
        """`parent` is what the phase before left, and `saved` is a snapshot of this one."""

    def advance(self, runs: Sequence[Any], seconds: float) -> list[list[Row]]:
        """Go on with the runs of one batch for about so long. It returns the new rows of each."""


class Batching(NamedTuple):
    """Up to `size` learners with the same `key` can advance together."""

    key: str = ""
    size: int = 1


class Cost(NamedTuple):
    """Of one learner, roughly."""

    seconds: float | None = None  # None if it is not known
    memory_bytes: float = 0.0
    most_at_once: int | None = None  # over all workers, if something limits that
    uses_gpu: bool = False
    setup_seconds: float = 0.0  # once, before the first of all learners


class Trainer(Protocol):
    """It lasts for one job. Each `config` is of its own kind of `RunConfig`.

    That class names the trainer's phases, and what may be scheduled.
    """

    @property
    def diagnostics(self) -> "Diagnostics": ...

    def resolve(self, config: Any, task: Any) -> Any:
        """An arm's settings, with values for whatever is `auto`. They are chosen for `task`, which
        holds the settings below the arm's own, so that all its arms get the same."""

    def project_problems(self, project: "Project") -> Iterable[str]:
        """Why the project as a whole cannot run here."""

    def problems(self, arm: "Arm", study: "Study | None") -> Iterable[str]:
        """Why that arm cannot be trained here. It may also raise an `InputError`."""

    def remarks(self, arm: "Arm", study: "Study | None") -> Iterable[str]:
        """What the user should know before it is trained."""

    def load_data(self, config: Any) -> None:
        """Read what its first phase learns from, so that bad data is refused before any work."""

    def inputs(self, config: Any) -> "Inputs":
        """The code and data behind its results."""

    def data_digest(self, config: Any) -> str | None:
        """Of what only its first phase reads. Later ones know it by what that phase left."""

    def first_blobs(self, config: Any, seed: int) -> Blobs:
        """What its first phase starts from."""

    def task(self, config: Any, phase: "Phase", seed: int) -> Task: ...

    def batching(self, config: Any, phase: "Phase") -> Batching: ...

    def cost(self, config: Any) -> Cost: ...

    def facts(self, config: Any) -> dict[str, Any]:
        """Plain data for the analysis, such as a `reward_threshold`. `run.json` keeps it."""

    def rewards_differ(self, config: Any, baseline: Any) -> bool:
        """Whether the same behaviour would earn other returns under the baseline's settings."""
