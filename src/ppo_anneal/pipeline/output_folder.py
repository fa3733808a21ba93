"""Runs without DVC. Each has its own folder, in the pipeline's layout, and overwrites no other."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from ppo_anneal.config.dotted import merge
from ppo_anneal.config.params_file import read_params
from ppo_anneal.config.parsing import parse
from ppo_anneal.config.ppo import PPOConfig
from ppo_anneal.config.project import Arm, Params, Project
from ppo_anneal.errors import InputError, without_credentials
from ppo_anneal.outputs.files import write_json, write_text
from ppo_anneal.outputs.layout import OUTPUTS, ArmFolders
from ppo_anneal.outputs.reader import stored_arm
from ppo_anneal.runner.digests import digest
from ppo_anneal.runner.job import Job
from ppo_anneal.runner.workspace import STATE

ONLY_STUDIES = ".only-studies"  # marks a folder in which the user's settings join no study
SETTINGS = "settings.json"
# Ours has all of these, which marks it: an editor's settings.json does not.
SETTINGS_KEYS = {"schedule", "ablation", "tracking", "compute"}
LATEST = STATE / "latest"  # names the folder of the run that was started last
LATEST_STUDY = STATE / "latest-study"  # and that of the last `compare` or `search`


class OutputFolder:
    """A run's folder. It may already hold that run, or one with fewer seeds, arms or steps."""

    def __init__(
        self, path: Path | None, from_python: bool = False, remember: Path | None = None
    ) -> None:
        """With no `path`, it is named after settings and code, so the same command finds it.

        Its path is written to the file `remember`.
        """
        self._given, self._from_python, self._remember = path, from_python, remember

    def claim(self, project: Project, job: Job) -> Path:
        self.path = self._given or _default_folder(project, job)
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file: give a folder for the results")
        taken = [name for name in (SETTINGS, *OUTPUTS) if (self.path / name).exists()]
        if stored := stored_settings(self.path):
            self._require_extension(self._stored_project(stored, project, job), project, job)
        elif self._from_python and self.path.exists() and any(self.path.iterdir()):
            raise InputError(f"out = {str(self.path)!r} is not empty, and nothing is overwritten")
        elif taken:
            raise InputError(f"{self.path} already has {', '.join(taken)}: choose another --out")
        write_json(self.path / SETTINGS, _storable(project.params))
        if not project.judges_configured:
            write_text(self.path / ONLY_STUDIES, "")
        if self._remember:
            write_text(self._remember, str(self.path))
        return self.path

    def _stored_project(self, stored: dict[str, Any], project: Project, job: Job) -> Project:
        if type(parse(stored)[0].configured.config) is not type(project.configured.config):
            return parse(stored)[0]  # another trainer's, which is refused below
        return parse(stored, job.trainer.resolve)[0]

    def _require_extension(self, stored: Project, project: Project, job: Job) -> None:
        elsewhere = f"choose another {'out' if self._from_python else '--out'}, or remove it"
        arms = {arm.label: arm for arm in project.arms}
        for old in stored.arms:
            new, folders = arms.get(old.label), ArmFolders.of(self.path, old)
            if not new or not _adds_to(old, new) or _ranges(stored, old) != _ranges(project, new):
                raise InputError(
                    f"{self.path} is not empty: it holds a run with other settings; {elsewhere}"
                )
            if folders.manifest("train").exists():
                made = stored_arm(folders, new)[0]
                again = replace(
                    new, config=new.config.with_length_of(made.config), seeds=made.seeds
                )
                late_reads = folders.read_manifest("train").get("late_reads", {})
                changes = job.reuse.changes_since_outputs(again, made.fingerprint, late_reads)
                if changes is None or changes:
                    keep = " If the change does not affect its runs, run `ppo-anneal keep`."
                    raise InputError(
                        f"{self.path} holds a run that other code or data made: {elsewhere}."
                        f"{keep if changes else ''} To go on from its weights, use"
                        " pretrain.method = checkpoint"
                    )
            elif old.study is None and project.judges_configured and not self._from_python:
                first_step = job.store.get(job.runs_of(new)[0].key())
                if not first_step:
                    job.say(
                        f"the store holds nothing of {self.path} for this code, data and device:"
                        " starting from the beginning"
                    )


def _adds_to(old: Arm, new: Arm) -> bool:
    if type(old.config) is not type(new.config) or not set(old.seeds) <= set(new.seeds):
        return False
    is_no_shorter = len(old.config.progress_points()) <= len(new.config.progress_points())
    return is_no_shorter and not new.config.with_length_of(old.config).changes_from(old.config)


def _ranges(project: Project, arm: Arm) -> Any:
    """Return the ranges that the arm's study searches, if it has a search."""
    search = arm.study and project.studies[arm.study].options.search
    return search and search.ranges


def _default_folder(project: Project, job: Job) -> Path:
    config = project.configured.config
    trainings = [job.fingerprint(arm) for arm in project.arms]
    key = digest(
        trainings, config.read_by("evaluate"), project.params.ablation.model_dump(mode="json")
    )
    name = re.sub(r"[^\w.-]", "_", config.title)
    return Path("runs", f"{name}-{key[:8]}")


def earlier_run(resume: str, out: Path | None) -> tuple[Path, dict[str, Any]]:
    """Return the folder and the settings that `--resume` means."""
    if resume != "latest":
        out = Path(resume)
    elif out is None and LATEST.exists():
        out = Path(LATEST.read_text(encoding="utf-8"))
    if out is None or not stored_settings(out):
        raise InputError(
            f"--resume {resume}: no run of `ppo-anneal train` was started"
            f" {f'in {out}' if out else 'here'}"
        )
    return out, stored_settings(out)


def as_extension(settings: dict[str, Any], earlier: dict[str, Any]) -> dict[str, Any]:
    """Turn more `total_steps` for an earlier run into `extra_steps`, as its schedules are over."""
    (new, problems), old = parse(settings), parse(earlier)[0].configured.config
    if not isinstance(old, PPOConfig) or not isinstance(new.configured.config, PPOConfig):
        return settings
    wanted, scheduled = (
        new.configured.config.ppo.total_steps,
        old.scheduled_updates * old.steps_per_update,
    )
    if problems or wanted <= old.ppo.total_steps:
        return settings
    extension = {"total_steps": old.ppo.total_steps, "extra_steps": max(0, wanted - scheduled)}
    return merge(settings, {"ppo": extension})


def stored_settings(out: Path) -> dict[str, Any]:
    """Return the settings of the run in that folder, or none if we did not make the folder."""
    try:
        stored = read_params(out / SETTINGS)
    except InputError:
        return {}
    if not stored.keys() >= SETTINGS_KEYS or not isinstance(stored["compute"], dict):
        return {}
    stored["compute"].pop("compile", None)  # 0.2 stored it, and it did nothing
    return stored


def _storable(params: Params) -> dict[str, Any]:
    """Return the settings as plain data, without any address that holds credentials."""
    stored = params.model_dump(mode="json")
    # Whether a study adds seeds depends on which keys were given.
    stored["ablation"]["studies"] = {
        name: study.model_dump(mode="json", exclude_unset=True)
        for name, study in params.ablation.studies.items()
    }
    if "seeds" not in params.model_fields_set:
        del stored["seeds"]
    for section, key in (("tracking", "uri"), ("compute", "scheduler")):
        if (address := stored[section][key]) is None or address != without_credentials(address):
            del stored[section][key]
    return stored
