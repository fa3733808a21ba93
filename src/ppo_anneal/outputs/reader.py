"""Read results back from the output files, for the report, for MLflow and for a later stage."""

import csv
import io
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from ppo_anneal.analysis.results import ArmResult, Run
from ppo_anneal.analysis.table import Row, Table
from ppo_anneal.config.params_models import split_by_trainer
from ppo_anneal.config.project import Arm, Project, Study, UnknownSettings
from ppo_anneal.config.run_config import Phase
from ppo_anneal.errors import InputError
from ppo_anneal.outputs.files import read_csv, read_json, read_output
from ppo_anneal.outputs.layout import (
    ARM_LIST,
    BLOB_FILES,
    CANDIDATES,
    ArmFolders,
    Blobs,
    study_folder,
)

STOPPED = "_stopped.txt"  # in the folder of a stage that did not end as planned, with the reason
NOT_FACTS = ("unfinished_seeds", "version", "seeds", "settings", "fingerprint", "late_reads")


def stored_arm(folders: ArmFolders, arm: Arm) -> tuple[Arm, list[Phase]]:
    """The arm as its files describe it, which params.yaml may no longer do, and its phases."""
    trained = folders.read_manifest("train")
    kind, settings, _ = split_by_trainer(trained["settings"])
    phases: list[Phase] = [phase for phase in kind.phases if phase != "evaluate"]
    if isinstance(arm.config, kind):
        settings = arm.config.read_by("evaluate") | settings
    if folders.manifest("evaluate").exists():
        evaluated = folders.read_manifest("evaluate")
        if evaluated["fingerprint"] == trained["fingerprint"]:
            settings |= evaluated["settings"]
            phases.append("evaluate")
    config, seeds = kind.model_validate(settings), tuple(trained["seeds"])
    return replace(arm, config=config, seeds=seeds, fingerprint=trained["fingerprint"]), phases


def read_arm(folders: ArmFolders, arm: Arm) -> ArmResult:
    """Read every phase that the arm's files hold."""
    stored, phases = stored_arm(folders, arm)
    manifest = folders.read_manifest("train")
    facts = {name: value for name, value in manifest.items() if name not in NOT_FACTS}
    unfinished = tuple(
        Run(seed, {}, state="unfinished", note="it was started, and has not ended")
        for seed in manifest.get("unfinished_seeds", ())
    )
    return replace(read_phases(folders, stored, phases), facts=facts, unscored=unfinished)


def read_phases(folders: ArmFolders, arm: Arm, phases: list[Phase]) -> ArmResult:
    tables = {phase: dict(_tables_by_seed(folders.table(phase))) for phase in phases}
    runs = (
        Run(seed, {phase: tables[phase].get(seed, Table()) for phase in phases})
        for seed in arm.seeds
    )
    return ArmResult(arm, tuple(runs))


def _tables_by_seed(path: Path) -> Iterator[tuple[int, Table]]:
    lines = csv.reader(io.TextIOWrapper(io.BytesIO(read_output(path)), "utf-8", newline=""))
    try:
        names = [name.removeprefix("'") for name in next(lines)[1:]]
        for seed, rows in groupby(lines, key=lambda row: row[0]):
            columns, kinds = {}, {}
            for name, texts in zip(names, list(zip(*rows, strict=True))[1:], strict=True):
                columns[name], kinds[name] = _parse_column(name, texts)
            yield int(seed), Table(columns, kinds)
    except (StopIteration, ValueError, IndexError):
        raise InputError(f"{path} is damaged: run `dvc checkout` or `dvc repro`") from None


def _parse_column(name: str, texts: tuple[str, ...]) -> tuple[np.ndarray, type]:
    if name == "diverged":
        return np.array([text or None for text in texts], object), str
    if texts[0] in ("True", "False"):
        return np.array([text == "True" for text in texts], float), bool
    is_whole = "".join(texts).replace("-", "").isdecimal()
    return np.array([text or "nan" for text in texts], float), int if is_whole else float


def read_blobs(folders: ArmFolders, phase: Phase, seed: int) -> Blobs:
    """What that phase left of one run, as far as a later phase needs it."""
    blobs = {}
    for name in BLOB_FILES:
        path = folders.blob_file(phase, seed, name)
        if path and path.exists():
            blobs[name] = path.read_bytes()
    if not blobs:
        raise InputError(
            f"{folders.models_of(phase)} lacks seed {seed}: run `dvc repro`, or `dvc pull`"
        )
    return blobs


def study_outputs(root: Path, study: Study) -> list[tuple[Arm, ArmFolders]]:
    """The study's arms, with its controls and what its search found."""
    arms = list(study.arms)
    if study.options.controls or study.options.search:
        arms += _listed_arms(study_folder(root, study), study)
    return [(arm, ArmFolders.of(root, arm)) for arm in arms]


def controls_outputs(root: Path, host: Study) -> list[tuple[Arm, ArmFolders]]:
    """What the controls stage has added to the study that judges the configured run."""
    arms = _listed_arms(study_folder(root, None), host)
    return [(arm, ArmFolders.in_controls_stage(root, arm)) for arm in arms]


def _listed_arms(folder: Path, study: Study) -> list[Arm]:
    """They are listed rather than looked for, since DVC leaves a removed arm's files on disk."""
    if not (folder / ARM_LIST).exists():
        return []
    like = study.arms[0] if study.arms else Arm(study.name, "", UnknownSettings(), ())
    return [replace(like, **listed) for listed in read_json(folder / ARM_LIST)]


def read_study(
    root: Path, project: Project, study: Study, with_controls_stage: bool = True
) -> list[ArmResult]:
    """Each arm with all its seeds, whichever stage wrote them."""
    outputs = study_outputs(root, study)
    if study is project.host:
        outputs.append((project.configured, ArmFolders.of(root, project.configured)))
        if with_controls_stage:
            outputs += controls_outputs(root, study)
    may_lack_arms = study.logs or study.has_budget or why_stopped(root, project, study)
    results: dict[Any, ArmResult] = {}
    for arm, folders in outputs:
        if may_lack_arms and not folders.manifest("train").exists():
            continue
        result, key = read_arm(folders, arm), (arm.task, arm.name)
        if result.runs and "evaluate" not in result.runs[0].tables:
            raise InputError(f"{folders.table('evaluate')} is missing or old: run `dvc repro`")
        results[key] = results[key].with_more_seeds(result) if key in results else result
    return list(results.values())


def why_stopped(root: Path, project: Project, study: Study) -> str:
    """Return a sentence if one of the study's stages did not end as planned."""
    stages = [study, None] if study is project.host else [study]
    notes = [study_folder(root, stage) / STOPPED for stage in stages]
    return next((note.read_text("utf-8") for note in notes if note.exists()), "")


def read_candidates(root: Path, study: Study) -> list[Row]:
    """A search that was stopped, or that had too little time, may have no candidates."""
    path = study_folder(root, study) / CANDIDATES
    may_have_none = study.options.max_hours or path.with_name(STOPPED).exists()
    if not study.options.search or (may_have_none and not path.exists()):
        return []
    return list(read_csv(path))
