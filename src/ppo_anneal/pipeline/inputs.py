"""What DVC must know to rerun a stage: the settings, code and data that each one reads.

The first stage writes it to small files, on which the others depend. So dvc.yaml serves any
trainer, names none of our modules, and notices a change in the user's code anywhere.
"""

import hashlib
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ppo_anneal.config.params_file import read_params
from ppo_anneal.config.project import Arm, Study
from ppo_anneal.config.run_config import PHASES, Phase
from ppo_anneal.outputs.files import read_json, write_json
from ppo_anneal.outputs.layout import CONTROLS, ArmFolders
from ppo_anneal.outputs.reader import controls_outputs, study_outputs
from ppo_anneal.pipeline.open_project import OpenProject
from ppo_anneal.runner.digests import code_digest, path_digest, settings_digest
from ppo_anneal.runner.keys import inputs_digest
from ppo_anneal.runner.workspace import temporary_folder

INPUTS = Path("data/inputs")
RUN_CODE = ("study", "outputs")  # it picks the runs, and writes their files
REPORT_CODE = ("outcome", "report")


def write_inputs(opened: OpenProject, folder: Path = INPUTS) -> None:
    project, trainer, root = opened.project, opened.trainer, Path()
    configured, host = project.configured, project.host
    own_outputs = [(configured, ArmFolders.of(root, configured))]
    analysis_code = ("analysis", *trainer.diagnostics.score_code)

    def common(
        arms: Sequence[Arm], outputs: list[tuple[Arm, ArmFolders]], phases: Sequence[Phase] = PHASES
    ) -> dict[str, Any]:
        inputs = set()
        for arm in arms:
            state = opened.history.present(trainer.inputs(arm.config))
            inputs.add(inputs_digest(trainer, state, arm.config, phases[-1]))
        return {
            "seeds": arms[0].seeds if arms else [],
            "code": code_digest(*RUN_CODE),
            "inputs": sorted(inputs),
            "stale": _stale_reads(opened, outputs, phases),
        }

    for phase in PHASES:
        settings = json.loads(json.dumps(configured.config.read_by(phase), sort_keys=True))
        inputs = {"settings": settings} | common([configured], own_outputs, [phase])
        write_json(folder / f"{phase}.json", inputs)
    for name, study in project.studies.items():
        arms = [[arm.label, settings_digest(arm.config.effective())] for arm in study.arms]
        inputs = {"arms": arms, "rules": _rules(study, analysis_code)}
        inputs |= common(study.arms, study_outputs(root, study))
        write_json(folder / "studies" / f"{name}.json", inputs)
    inputs = common([configured], controls_outputs(root, host) if host else [])
    inputs["rules"] = host and [host.name, _rules(host, analysis_code)]
    write_json(folder / f"{CONTROLS}.json", inputs)
    code = code_digest(*analysis_code, *REPORT_CODE, *trainer.diagnostics.report_code)
    ablation = project.params.ablation.model_dump(mode="json")
    logs = {name: _logs(study) for name, study in project.studies.items()}
    write_json(folder / "report.json", {"code": code, "ablation": ablation, "logs": logs})


def stages_up_to_date(opened: OpenProject) -> set[str]:
    """Name the stages that `dvc repro` would skip, whether or not the store holds their runs."""
    if not Path("dvc.lock").exists():
        return set()
    locked: dict[str, Any] = read_params(Path("dvc.lock")).get("stages") or {}
    with temporary_folder() as scratch:
        write_inputs(opened, Path(scratch, INPUTS))

        def is_unchanged(dependency: dict[str, Any]) -> bool:
            path = Path(dependency["path"])
            file = scratch / path if path.is_relative_to(INPUTS) else path
            if file.is_dir():  # another stage's output, or the datasets, which the inputs cover
                return True
            content = file.read_bytes() if file.exists() else b""
            return hashlib.md5(content, usedforsecurity=False).hexdigest() == dependency.get("md5")

        skipped = {
            name
            for name, stage in locked.items()
            if all(map(is_unchanged, stage.get("deps", ())))
            and all(Path(output["path"]).exists() for output in stage.get("outs", ()))
        }
    if "pretrain" not in skipped:
        skipped.discard("train")
    if not skipped >= {*PHASES, *(f"ablate@{name}" for name in opened.project.studies)}:
        skipped.discard(CONTROLS)
    return skipped


def _rules(study: Study, analysis_code: Sequence[str]) -> dict[str, Any]:
    """Return the rules of judging that decide what the study trains, and so rerun its stage."""
    options = study.options
    if not (options.max_seeds or study.has_budget or options.search):
        return {"controls": options.controls}
    rules = options.model_dump(mode="json", exclude={"base", "arms", "tasks", "pinned"})
    return rules | {
        "metric": study.metric,
        "tiebreak": study.tiebreak,
        "alpha": study.alpha,
        "code": code_digest(*analysis_code),
        "logs": _logs(study),
    }


def _logs(study: Study) -> dict[str, list[tuple[str, str]]]:
    """Return a digest of each file or folder that the arms' `logs` match."""
    if not study.logs:
        return {}
    from ppo_anneal.trainers.logs.arms import expand  # pandas is slow to import

    return {
        arm: [(path.as_posix(), path_digest(path)) for each in patterns for path in expand(each)[0]]
        for arm, patterns in study.logs.items()
    }


def _stale_reads(
    opened: OpenProject, outputs: list[tuple[Arm, ArmFolders]], phases: Iterable[Phase]
) -> dict[str, str]:
    """Return today's digest of whatever these outputs read late and has changed since.

    The project's history knows that too, unless the outputs were pulled from elsewhere.
    """
    stale: dict[str, str] = {}
    for arm, folders in outputs:
        for path in map(folders.manifest, phases):
            if path.exists() and (reads := read_json(path).get("late_reads")):
                inputs = opened.trainer.inputs(arm.config)
                known = opened.history.present(inputs).late
                changes = opened.history.changed(reads, inputs.context.files)
                stale |= {each.name: each.new for each in changes if each.name not in known}
    return dict(sorted(stale.items()))
