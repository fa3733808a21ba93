"""What a job tells the outside while it runs. Listeners never affect results."""

from dataclasses import dataclass

from ppo_anneal.pipeline.runs.outputs import Row
from ppo_anneal.settings.project import Arm
from ppo_anneal.settings.run import Step


@dataclass(frozen=True)
class Subject:
    arm: Arm
    seeds: tuple[int, ...]
    fingerprint: str  # of the settings, seeds, data and code that train it


class Listener:
    def begin(self, subjects: list[Subject], step: Step) -> None:
        """The step starts or resumes."""

    def rows(self, subject: Subject, step: Step, rows: list[Row]) -> None:
        """New rows, each with its seed, in order for each seed. They have been saved."""

    def finish(self, subject: Subject, step: Step) -> None:
        """The step's outputs are written."""
