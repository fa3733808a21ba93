"""What is different under DVC: more rules for the settings."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ppo_anneal.config.dotted import has_key
from ppo_anneal.config.params_file import read_params
from ppo_anneal.config.ppo import PPOConfig
from ppo_anneal.config.project import Project
from ppo_anneal.errors import FROM_FIRST_RELEASE, InputError
from ppo_anneal.outputs.layout import OUTPUTS
from ppo_anneal.pipeline.run import RunOptions

DATASETS = Path("data/datasets")


def require_current_pipeline() -> None:
    pipeline = Path("dvc.yaml").read_bytes() if Path("dvc.yaml").exists() else b""
    if b"stages/ablate.py" in pipeline and b"data/inputs" not in pipeline:
        raise InputError(FROM_FIRST_RELEASE)


def dvc_options(data: Mapping[str, Any]) -> RunOptions:
    return RunOptions(more_problems=lambda project: dvc_problems(data, project))


def _listed_keys() -> list[str]:
    """List the keys of params.yaml that the project's dvc.yaml names."""
    keys = ["ablation.studies"]
    with suppress(InputError):  # DVC says what is wrong with that file
        for stage in (read_params(Path("dvc.yaml")).get("stages") or {}).values():
            listed = stage.get("do", stage).get("params", ())
            keys += [key for key in listed if isinstance(key, str) and "${" not in key]
    return list(dict.fromkeys(keys))


def dvc_problems(data: Mapping[str, Any], project: Project) -> list[str]:
    """List what DVC would reject with a less helpful message, or would silently get wrong."""
    found = []
    for key in _listed_keys():
        if not has_key(data, key):
            advice = (
                ": run `ppo-anneal upgrade`"
                if "trainer" in data and key != "ablation.studies"
                else ""
            )
            found.append(f"{key} is missing from params.yaml, and dvc.yaml lists it{advice}")
    studies = data["ablation"]["studies"] if has_key(data, "ablation.studies") else {}
    if studies is None:
        found.append("ablation.studies = null: DVC needs {} for no studies")
    if isinstance(studies, dict):
        for name, study in studies.items():
            found += _unquoted_names(name, study)

    def within(path: str, *folders: str | Path) -> bool:
        place = Path(os.path.normpath(Path(path).absolute()))
        return any(place.is_relative_to(os.path.normpath(Path(f).absolute())) for f in folders)

    for arm in project.arms:
        if not isinstance(arm.config, PPOConfig):
            continue
        dataset, checkpoint = (
            arm.config.pretrain.dataset_in_use,
            arm.config.pretrain.checkpoint_in_use,
        )
        if dataset and not within(dataset, DATASETS):
            found.append(
                f"pretrain.dataset = {dataset!r}: keep it under {DATASETS}/, where DVC notices when"
                " it changes"
            )
        if checkpoint and within(checkpoint, *OUTPUTS):
            found.append(
                f"pretrain.checkpoint = {checkpoint!r} is an output of this pipeline, which DVC"
                " deletes before it reruns: copy it elsewhere, such as to models/start"
            )
    return found


def _unquoted_names(name: str, study: Any) -> Iterator[str]:
    for kind in ("arms", "tasks"):
        if isinstance(study, dict) and isinstance(study.get(kind), dict):
            for each in study[kind]:
                if not isinstance(each, str):
                    yield f"ablation.studies.{name}.{kind}: put the name {each} in quotes, for DVC"
