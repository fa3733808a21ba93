"""`ppo-anneal train`: the user's settings alone, without DVC."""

from pathlib import Path
from typing import Any

from ppo_anneal.analysis.formatting import short
from ppo_anneal.config.parsing import parse
from ppo_anneal.config.run_config import PHASES
from ppo_anneal.outputs.files import read_json
from ppo_anneal.outputs.layout import ArmFolders
from ppo_anneal.outputs.reader import stored_arm
from ppo_anneal.pipeline.output_folder import LATEST, OutputFolder, as_extension
from ppo_anneal.pipeline.run import RunOptions, run_and_print


def train(settings: dict[str, Any], out: Path | None, tracks: bool = True) -> None:
    folder = OutputFolder(out, remember=LATEST)
    options = RunOptions(claim_outputs=folder.claim, tracks=tracks)
    run_and_print(settings | {"ablation": {}}, [*PHASES, "report"], options)
    metrics = read_json(ArmFolders.of(folder.path, parse({})[0].configured).metrics)
    if "return_mean" in metrics:
        print(f"Evaluation return {short(metrics['return_mean'])}. ", end="")
    print(f"Results are in {folder.path}")


def resume(settings: dict[str, Any], earlier: dict[str, Any], out: Path, tracks: bool) -> None:
    settings = as_extension(settings, earlier)
    arm, old = (parse(each)[0].configured for each in (settings, earlier))
    folders = ArmFolders.of(out, arm)
    if arm == old and folders.manifest("train").exists():
        stored, phases = stored_arm(folders, arm)
        is_whole = arm.config.with_length_of(stored.config) == arm.config
        if is_whole and "evaluate" in phases and stored.seeds == arm.seeds:
            print(f"The run in {out} has already finished. A larger --total-steps extends it.")
            return
    train(settings, out, tracks)
