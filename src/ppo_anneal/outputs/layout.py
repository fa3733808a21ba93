"""Where each arm's outputs are, and what they say of how they were made."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ppo_anneal.config.ppo import PHASES, Phase, PPOConfig
from ppo_anneal.config.project import Arm, Study
from ppo_anneal.errors import InputError
from ppo_anneal.outputs.files import read_json, write_json

MANIFEST_VERSION = 1
REPORT = Path("data/report")
VERDICT = Path("data/verdict.json")  # the configured run's, for `dvc exp show`
GUESTS = "controls"  # the folder and the stage of what is trained for the configured run's sake
OUTPUT_FOLDERS = ("models/pretrained", "models/ppo", *(f"data/{phase}" for phase in PHASES))
# No arm's name starts with an underscore.
ARM_LIST, CANDIDATES = "_arms.json", "_candidates.csv"


@dataclass(frozen=True)
class ArmFolders:
    models: Path
    data: Path

    @classmethod
    def of(cls, root: Path, arm: Arm) -> "ArmFolders":
        inner = Path("ablation", arm.label) if arm.study else Path()
        inner = Path(GUESTS, arm.name) if arm.is_guest else inner
        return cls(root / "models" / inner, root / "data" / inner)

    def checkpoints(self, phase: Phase, seed: int) -> dict[str, Path]:
        """By the names of a learner's blobs."""
        folder, name = (
            self.models / ("pretrained" if phase == "pretrain" else "ppo"),
            f"seed_{seed}.pt",
        )
        return {"checkpoint": folder / name, "best": folder / "best" / name}

    def table(self, phase: Phase) -> Path:
        return self.data / phase / ("episodes.csv" if phase == "evaluate" else "telemetry.csv")

    @property
    def metrics(self) -> Path:
        return self.data / "evaluate" / "metrics.json"

    def manifest(self, phase: Phase) -> Path:
        """Says which settings, seeds and code made the phase's outputs. It is written last."""
        return self.data / phase / "run.json"

    def read_manifest(self, phase: Phase) -> dict[str, Any]:
        manifest = read_json(self.manifest(phase))
        if manifest.get("version") != MANIFEST_VERSION:
            raise InputError(
                f"{self.manifest(phase)} was written by a newer ppo-anneal: upgrade it"
            )
        return manifest


def stored_arm(root: Path, arm: Arm) -> tuple[Arm, list[Phase]]:
    """The arm as its files describe it, which params.yaml may no longer do, and its phases."""
    folders = ArmFolders.of(root, arm)
    trained = folders.read_manifest("train")
    settings = trained["settings"] | {"evaluate": arm.config.evaluate}
    phases: list[Phase] = ["pretrain", "train"]
    if folders.manifest("evaluate").exists():
        evaluated = folders.read_manifest("evaluate")
        if evaluated["fingerprint"] == trained["fingerprint"]:
            settings["evaluate"] = evaluated["settings"]["evaluate"]
            phases.append("evaluate")
    config, seeds = PPOConfig.model_validate(settings), tuple(trained["seeds"])
    return replace(arm, config=config, seeds=seeds, fingerprint=trained["fingerprint"]), phases


def study_folder(root: Path, study: Study | None) -> Path:
    """With no study, that of the configured run's controls."""
    return root / "data" / (Path("ablation", study.name) if study else GUESTS)


def write_added_arms(root: Path, study: Study | None, arms: list[Arm]) -> None:
    """Note the arms that params.yaml does not name: controls, and what a search found."""
    listed = [{"name": a.name, "task": a.task, "control_of": a.control_of} for a in arms]
    write_json(study_folder(root, study) / ARM_LIST, listed)


def added_arms(root: Path, study: Study, guests: bool = False) -> list[Arm]:
    """They are listed rather than looked for, since DVC leaves a removed arm's files on disk."""
    path, options = study_folder(root, None if guests else study) / ARM_LIST, study.options
    if not (options.controls or options.search or options.max_seeds) or not path.exists():
        return []
    first = study.arms[0]
    return [replace(first, **listed, is_guest=guests) for listed in read_json(path)]
