"""Runs without DVC. Each has its own folder, in the pipeline's layout, and overwrites no other."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from ppo_anneal.config.dotted import merge
from ppo_anneal.config.params_file import read_params
from ppo_anneal.config.parsing import parse
from ppo_anneal.config.project import Arm, Params, Project
from ppo_anneal.errors import InputError, without_credentials
from ppo_anneal.outputs.files import write_json, write_text
from ppo_anneal.outputs.layout import OUTPUT_FOLDERS, REPORT, ArmFolders
from ppo_anneal.runner.digests import digest
from ppo_anneal.runner.job import Job, without_extension
from ppo_anneal.runner.learners import Requests
from ppo_anneal.runner.workspace import STATE

SETTINGS = "settings.json"
LATEST = STATE / "latest"  # names the folder of the run that was started last


class OutputFolder:
    """It may hold the same run, or one that this run only adds to: seeds, arms or steps."""

    def __init__(
        self, path: Path | None, from_python: bool = False, remember: bool = False
    ) -> None:
        """With no `path`, it is named after settings and code, so the same command finds it."""
        self._given, self._from_python, self._remember = path, from_python, remember

    def claim(self, job: Job) -> Path:
        project = job.project
        self.path = self._given or _default_folder(job)
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file: give a folder for the results")
        if (self.path / SETTINGS).exists():
            self._require_extension(parse(stored_settings(self.path))[0], job)
        elif self._from_python and self.path.exists() and any(self.path.iterdir()):
            raise InputError(f"out = {str(self.path)!r} is not empty, and nothing is overwritten")
        elif taken := [
            name
            for name in (*OUTPUT_FOLDERS, "models/ablation", str(REPORT))
            if (self.path / name).exists()
        ]:
            raise InputError(f"{self.path} already has {', '.join(taken)}: choose another --out")
        write_json(self.path / SETTINGS, _storable(project.params))
        if self._remember:
            write_text(LATEST, str(self.path))
        return self.path

    def _require_extension(self, stored: Project, job: Job) -> None:
        elsewhere = f"choose another {'out' if self._from_python else '--out'}, or remove it"
        arms = {arm.label: arm for arm in job.project.arms}
        for old in stored.arms:
            new, folders = arms.get(old.label), ArmFolders.of(self.path, old)
            if not new or not _adds_to(old, new):
                raise InputError(
                    f"{self.path} is not empty: it holds a run with other settings; {elsewhere}"
                )
            if folders.manifest("train").exists():
                manifest = folders.read_manifest("train")
                steps = manifest["settings"]["ppo"].get("extra_steps", 0)
                config = new.config.with_settings({"ppo.extra_steps": steps})
                again = replace(new, config=config, seeds=tuple(manifest["seeds"]))
                if manifest["fingerprint"] != job.catalog.fingerprint(again):
                    raise InputError(
                        f"{self.path} holds a run that other code or data made: {elsewhere}. To"
                        " go on from its weights, use pretrain.method = checkpoint"
                    )
            elif old.study is None and not self._from_python and not _has_begun(new, job):
                job.say(
                    f"the store holds nothing of {self.path} for this code, data and device:"
                    " starting from the beginning"
                )


def _adds_to(old: Arm, new: Arm) -> bool:
    same = not without_extension(new.config).changes_from(without_extension(old.config))
    return same and set(old.seeds) <= set(new.seeds) and old.config.updates <= new.config.updates


def _has_begun(arm: Arm, job: Job) -> bool:
    seed = arm.seeds[0]
    start: Callable[[], Any] = lambda: job.catalog.starting_blobs(arm.config, seed)  # noqa: E731
    return bool(
        job.learners.store.get(Requests(job.catalog, arm.config, "pretrain").of(seed, start).key)
    )


def _default_folder(job: Job) -> Path:
    project = job.project
    trainings = [job.catalog.fingerprint(arm) for arm in project.arms]
    key = digest(
        trainings, project.params.model_dump(mode="json", include={"evaluate", "ablation"})
    )
    name = re.sub(r"[^\w.-]", "_", project.configured.config.env.id)
    return Path("runs", f"{name}-{key[:8]}")


def earlier_run(resume: str, out: Path | None) -> tuple[Path, dict[str, Any]]:
    """The folder and settings that `--resume` means."""
    if resume != "latest":
        out = Path(resume)
    elif out is None and LATEST.exists():
        out = Path(LATEST.read_text(encoding="utf-8"))
    if out is None or not (out / SETTINGS).exists():
        raise InputError(
            f"--resume {resume}: no run of `ppo-anneal train` was started"
            f" {f'in {out}' if out else 'here'}"
        )
    return out, stored_settings(out)


def as_extension(settings: dict[str, Any], earlier: dict[str, Any]) -> dict[str, Any]:
    """More `total_steps` for an earlier run are `extra_steps`, since its schedules have ended."""
    (new, problems), old = parse(settings), parse(earlier)[0].configured.config
    wanted, scheduled = (
        new.configured.config.ppo.total_steps,
        old.scheduled_updates * old.steps_per_update,
    )
    if problems or wanted <= old.ppo.total_steps:
        return settings
    extension = {"total_steps": old.ppo.total_steps, "extra_steps": max(0, wanted - scheduled)}
    return merge(settings, {"ppo": extension})


def stored_settings(out: Path) -> dict[str, Any]:
    """Empty for a folder that we did not make."""
    return read_params(out / SETTINGS) if (out / SETTINGS).exists() else {}


def _storable(params: Params) -> dict[str, Any]:
    """An address that holds credentials is left for the next command to give again."""
    stored = params.model_dump(mode="json")
    for section, key in (("tracking", "uri"), ("compute", "scheduler")):
        if (address := stored[section][key]) is None or address != without_credentials(address):
            del stored[section][key]
    return stored
