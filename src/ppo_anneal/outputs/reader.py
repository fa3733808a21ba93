"""Read an arm's outputs for the analysis."""

import io
from pathlib import Path

import pandas as pd

from ppo_anneal.analysis.results import ArmResult
from ppo_anneal.config.ppo import PHASES
from ppo_anneal.config.project import Arm
from ppo_anneal.outputs.files import read_output
from ppo_anneal.outputs.layout import ArmFolders, stored_arm


def read_result(root: Path, arm: Arm) -> ArmResult:
    folders = ArmFolders.of(root, arm)
    manifest = folders.read_manifest("train")
    pretraining, telemetry, episodes = (
        pd.read_csv(io.BytesIO(read_output(folders.table(phase))), dtype={"diverged": str})
        for phase in PHASES
    )
    return ArmResult(
        stored_arm(root, arm)[0],
        pretraining,
        telemetry,
        episodes,
        reward_threshold=manifest["reward_threshold"],
        continuous_actions=manifest["continuous_actions"],
        remarks=tuple(manifest.get("remarks", ())),
    )
