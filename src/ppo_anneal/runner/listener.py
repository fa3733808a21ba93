"""What a job tells the outside while it runs. Listeners never affect results."""

from collections.abc import Sequence

from ppo_anneal.config.ppo import Phase
from ppo_anneal.config.project import Arm
from ppo_anneal.ppo.run_spec import Row


class Listener:
    def begin(self, arms: Sequence[Arm], phase: Phase) -> None:
        """The phase starts or resumes."""

    def rows(self, arm: Arm, phase: Phase, rows: list[Row]) -> None:
        """Rows of one seed, each with its `seed`, in order. They have been saved."""

    def finish(self, arms: Sequence[Arm], phase: Phase, reused: int) -> None:
        """The phase's outputs are written. So many of its learners needed no work."""
