"""Where each arm's outputs are, and what they say of how they were made."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ppo_anneal.config.project import Arm, Study
from ppo_anneal.config.run_config import PHASES, Phase
from ppo_anneal.errors import InputError
from ppo_anneal.outputs.files import read_json

Blobs = dict[str, bytes]  # what a phase leaves besides its rows, such as its "checkpoint"
MANIFEST_VERSION = 1
STATE = Path(".ppo-anneal")  # in the project, and ignored by git
REPORT = Path("data/report")
VERDICT = Path("data/verdict.json")  # the configured run's, for `dvc exp show`
CONTROLS = "controls"  # the stage, and the folder, of what is trained to judge the configured run
# All that the pipeline may write.
OUTPUTS = (
    *(f"models/{name}" for name in ("pretrained", "ppo", "ablation", CONTROLS)),
    *(f"data/{name}" for name in (*PHASES, "ablation", CONTROLS, "inputs")),
    REPORT.as_posix(),
    VERDICT.as_posix(),
)
# No arm's name starts with an underscore.
ARM_LIST, CANDIDATES = "_arms.json", "_candidates.csv"
# The file of each of a run's blobs.
BLOB_FILES = {"checkpoint": "seed_{}.pt", "best": "best/seed_{}.pt", "scores": "seed_{}.json"}


@dataclass(frozen=True)
class ArmFolders:
    models: Path
    data: Path

    @classmethod
    def of(cls, root: Path, arm: Arm) -> "ArmFolders":
        """Return the folders of the arm's own stage."""
        inner = Path("ablation", arm.label) if arm.study else Path()
        return cls(root / "models" / inner, root / "data" / inner)

    @classmethod
    def in_controls_stage(cls, root: Path, arm: Arm) -> "ArmFolders":
        """Return the folders for the controls of your settings, and for seeds added beside them."""
        return cls(root / "models" / CONTROLS / arm.name, root / "data" / CONTROLS / arm.name)

    def models_of(self, phase: Phase) -> Path:
        return self.models / ("pretrained" if phase == "pretrain" else "ppo")

    def blob_file(self, phase: Phase, seed: int, name: str = "checkpoint") -> Path | None:
        """Return the blob's file, or None if it is no output."""
        if name in BLOB_FILES:
            return self.models_of(phase) / BLOB_FILES[name].format(seed)
        return None

    def run_folder(self, seed: int, candidate: str = "") -> Path:
        """Return where a run of another trainer works. A search's `candidate` has its own."""
        place = self.models / "candidates" / candidate if candidate else self.models_of("train")
        return place / f"seed_{seed}"

    def table(self, phase: Phase) -> Path:
        return self.data / phase / ("episodes.csv" if phase == "evaluate" else "telemetry.csv")

    @property
    def metrics(self) -> Path:
        return self.data / "evaluate" / "metrics.json"

    def manifest(self, phase: Phase) -> Path:
        """Return the file that says what made the phase's outputs. It is written last."""
        return self.data / phase / "run.json"

    def read_manifest(self, phase: Phase) -> dict[str, Any]:
        manifest = read_json(self.manifest(phase))
        if manifest.get("version") != MANIFEST_VERSION:
            raise InputError(
                f"{self.manifest(phase)} was written by a newer ppo-anneal: upgrade it"
            )
        return manifest


def study_folder(root: Path, study: Study | None) -> Path:
    """Return the study's folder, or with no study that of the controls stage."""
    return root / "data" / (Path("ablation", study.name) if study else CONTROLS)
