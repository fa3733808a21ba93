"""What a job tells the outside while it runs. Listeners never affect results."""

from collections.abc import Sequence

from ppo_anneal.analysis.table import Row
from ppo_anneal.config.project import Arm
from ppo_anneal.config.run_config import Phase
from ppo_anneal.outputs.layout import ArmFolders


class Listener:
    def begin(self, arms: Sequence[Arm], phases: Sequence[Phase]) -> None:
        """Their runs start or resume."""

    def rows(self, arm: Arm, seed: int, phase: Phase, rows: list[Row]) -> None:
        """One run's next rows. They have been saved."""

    def written(self, arm: Arm, folders: ArmFolders, phases: Sequence[Phase]) -> None:
        """The arm's outputs are on disk."""
