"""Write one stage's outputs. Only this knows which stage owns a file."""

import shutil
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ppo_anneal.analysis.results import ArmResult
from ppo_anneal.config.project import Arm, Study
from ppo_anneal.config.run_config import Phase
from ppo_anneal.outputs.files import atomic, write_csv, write_json, write_text
from ppo_anneal.outputs.layout import (
    ARM_LIST,
    CONTROLS,
    MANIFEST_VERSION,
    STATE,
    ArmFolders,
    Blobs,
    study_folder,
)
from ppo_anneal.outputs.reader import read_arm
from ppo_anneal.outputs.summaries import EvaluationMetrics, mean_rows

FIRST_COLUMNS = {
    "pretrain": ("update", "step"),
    "train": ("update", "step"),
    "evaluate": ("episode", "return"),
}


class StageWriter:
    """Checkpoints go to disk as their runs finish, under a hidden name. They take their place
    with the arm's tables, so an interrupted stage leaves earlier outputs whole."""

    def __init__(
        self, root: Path, folders_of: Callable[[Path, Arm], ArmFolders] = ArmFolders.of
    ) -> None:
        self._root, self._folders_of = root, folders_of
        self._pending: dict[str, dict[Path, int]] = {}  # each file's seed, by the arm's label
        # What is no result goes beside the outputs, but in a DVC project where git ignores it.
        self._notes = STATE if root == Path() else root
        self.log_file = self._notes / "progress.log"

    def folders(self, arm: Arm) -> ArmFolders:
        return self._folders_of(self._root, arm)

    def empty_run_folder(self, folder: Path) -> None:
        """Make the folder, and move what an earlier attempt has left in it to `attempts`."""
        if folder.is_dir() and any(folder.iterdir()):
            aside = self._notes / "attempts" / folder.relative_to(self._root / "models")
            shutil.rmtree(aside, ignore_errors=True)
            aside.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(folder, aside)
        folder.mkdir(parents=True, exist_ok=True)

    def add_blobs(self, arm: Arm, phase: Phase, seed: int, blobs: Blobs) -> None:
        for name, content in blobs.items():
            if path := self.folders(arm).blob_file(phase, seed, name):
                with atomic(_hidden(path), "wb") as file:
                    file.write(content)
                self._pending.setdefault(arm.label, {})[path] = seed

    def write(self, result: ArmResult, phases: Sequence[Phase]) -> Arm:
        """Write the arm's tables, and return it with the fingerprint that its files have."""
        folders, trained = self.folders(result.arm), result
        if phases[0] == "evaluate":  # it belongs to whichever training made the checkpoints
            trained = read_arm(folders, result.arm)
        arm = replace(result.arm, fingerprint=trained.arm.fingerprint)
        pending, seeds = self._pending.get(arm.label, {}), set(arm.seeds)
        for path in [path for path, seed in pending.items() if seed in seeds]:
            _hidden(path).replace(path)
            del pending[path]
        for phase in phases:
            columns = result.column_names(phase) or FIRST_COLUMNS[phase]
            write_csv(folders.table(phase), result.rows(phase), ["seed", *columns])
            manifest = {
                "version": MANIFEST_VERSION,
                "seeds": arm.seeds,
                "settings": arm.config.read_by(phase),
            }
            if unfinished := [run.seed for run in result.unscored if run.state == "unfinished"]:
                manifest["unfinished_seeds"] = unfinished
            if phase == "train":
                means = mean_rows(result, phase) if result.runs else []
                write_csv(folders.data / phase / "curves.csv", means)
                manifest |= result.facts
            if phase == "evaluate":
                metrics = EvaluationMetrics(result.rows(phase)).read()
                write_json(folders.metrics, metrics | {"diverged": int(trained.diverged.sum())})
            if phase != "pretrain":  # pretraining serves many trainings, so it has no fingerprint
                manifest["fingerprint"] = arm.fingerprint
            if late_reads := _late_reads(result):
                manifest["late_reads"] = late_reads
            write_json(folders.manifest(phase), manifest)
        return arm

    def discard(self) -> None:
        for paths in self._pending.values():
            for path in paths:
                with suppress(OSError):
                    _hidden(path).unlink()


def _hidden(path: Path) -> Path:
    return path.with_name(f".{path.name}.pending")


def _late_reads(result: ArmResult) -> dict[str, str]:
    """Packages are left out, since equal runs may differ in which their workers have imported."""
    reads = {name: value for run in result.runs for name, value in run.late_reads.items()}
    return {name: reads[name] for name in sorted(reads) if not name.startswith("package:")}


def write_arm_list(root: Path, study: Study | None, arms: Iterable[Arm]) -> None:
    """Note the arms that params.yaml does not name. With no study, those of the controls stage."""
    listed = [{"name": arm.name, "task": arm.task, "control_of": arm.control_of} for arm in arms]
    write_json(study_folder(root, study) / ARM_LIST, listed)
    if study is None:  # DVC warns of an empty output
        names = "".join(f"{each['name']}\n" for each in listed)
        write_text(root / "models" / CONTROLS / "_arms.txt", names)


def write_unused_phase(folders: ArmFolders, phase: Phase) -> None:
    """DVC needs a stage's outputs, also where the trainer has no such phase."""
    for folder in (folders.models_of(phase), folders.data / phase):
        write_text(folder / "_unused.txt", f"This trainer has no phase {phase}.\n")
