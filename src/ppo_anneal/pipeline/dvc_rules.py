"""What is different under DVC: more rules for the settings, and the command to recommend."""

import os
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ppo_anneal.cli import released
from ppo_anneal.config.dotted import has_key
from ppo_anneal.config.overrides import write_overrides
from ppo_anneal.config.ppo import READS
from ppo_anneal.config.project import Arm, Project
from ppo_anneal.outputs.layout import GUESTS, OUTPUT_FOLDERS
from ppo_anneal.pipeline.run import Caller

DATASETS = Path("data/datasets")


def dvc_caller(data: Mapping[str, Any], root: Path = Path()) -> Caller:
    def problems(project: Project) -> list[str]:
        too_new = released.needs_upgrade(project) if released.is_released(root) else []
        return dvc_problems(data, project, root) + too_new

    def command(arm: Arm, changes: Mapping[str, Any]) -> str:
        # Any other change would rerun every study, so then it stops at the configured run.
        target = ["evaluate"] if any(not key.startswith("schedule.") for key in changes) else []
        return shlex.join(["dvc", "exp", "run", *write_overrides(changes, data), *target])

    return Caller(problems=problems, command=command)


def dvc_problems(data: Mapping[str, Any], project: Project, root: Path) -> list[str]:
    """What DVC would reject with a less helpful message, or would silently get wrong."""
    listed = dict.fromkeys(
        [*(k for keys in READS.values() for k in keys), "seeds", "compute.device"]
    )
    found = [
        f"{key} is missing from params.yaml, and dvc.yaml lists it"
        for key in (*listed, "ablation.studies")
        if not has_key(data, key)
    ]
    studies = data["ablation"]["studies"] if has_key(data, "ablation.studies") else {}
    if studies is None:
        found.append("ablation.studies = null: DVC needs {} for no studies")
    for name, study in studies.items() if isinstance(studies, dict) else ():
        for kind in ("arms", "tasks"):
            names = study.get(kind) if isinstance(study, dict) else None
            found += [
                f"ablation.studies.{name}.{kind}: put the name {each} in quotes, for DVC"
                for each in (names if isinstance(names, dict) else ())
                if not isinstance(each, str)
            ]

    def within(path: str, *folders: str | Path) -> bool:
        place = Path(os.path.normpath((root / path).absolute()))
        return any(place.is_relative_to(os.path.normpath((root / f).absolute())) for f in folders)

    for arm in project.arms:
        dataset, checkpoint = (
            arm.config.pretrain.dataset_in_use,
            arm.config.pretrain.checkpoint_in_use,
        )
        if dataset and not within(dataset, DATASETS):
            found.append(
                f"pretrain.dataset = {dataset!r}: keep it under {DATASETS}/, where DVC notices when"
                " it changes"
            )
        if checkpoint and within(
            checkpoint, *OUTPUT_FOLDERS, "models/ablation", f"models/{GUESTS}"
        ):
            found.append(
                f"pretrain.checkpoint = {checkpoint!r} is an output of this pipeline, which DVC"
                " deletes before it reruns: copy it elsewhere, such as to models/start"
            )
    return found
