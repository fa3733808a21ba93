"""What DVC must know to rerun a stage: the settings, code and data that each one reads.

The first stage writes it to small files, on which the others depend. So dvc.yaml serves any
trainer, names none of our modules, and notices a change in the user's code anywhere.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ppo_anneal.config.project import Arm, Study
from ppo_anneal.config.run_config import PHASES, Phase
from ppo_anneal.outputs.files import read_json, write_json
from ppo_anneal.outputs.layout import CONTROLS, ArmFolders
from ppo_anneal.outputs.reader import controls_outputs, study_outputs
from ppo_anneal.pipeline.open_project import OpenProject
from ppo_anneal.runner.digests import code_digest, digest
from ppo_anneal.runner.keys import inputs_digest

INPUTS = Path("data/inputs")
RUN_CODE = ("study", "outputs")  # it picks the runs, and writes their files
ANALYSIS_CODE = ("analysis", "ppo/scores.py", "ppo/diagnostics.py")
REPORT_CODE = (
    *ANALYSIS_CODE,
    "ppo/diagnoses.py",
    "ppo/score_remarks.py",
    "trainers/sb3_settings.py",
    "report",
)


def write_inputs(opened: OpenProject) -> None:
    project, root = opened.project, Path()
    configured, host = project.configured, project.host
    own_outputs = [(configured, ArmFolders.of(root, configured))]

    def common(
        arms: Iterable[Arm], outputs: list[tuple[Arm, ArmFolders]], phases: Sequence[Phase] = PHASES
    ) -> dict[str, Any]:
        stale = _stale_reads(opened, outputs, phases)
        inputs = {
            inputs_digest(opened.trainer, opened.history, arm.config, phases[-1]) for arm in arms
        }
        return {
            "seeds": project.params.seeds,
            "code": code_digest(*RUN_CODE),
            "inputs": sorted(inputs),
            "stale": stale,
        }

    for phase in PHASES:
        settings = {"settings": configured.config.read_by(phase)}
        write_json(INPUTS / f"{phase}.json", settings | common([configured], own_outputs, [phase]))
    for name, study in project.studies.items():
        arms = [[arm.label, digest(arm.config.effective())] for arm in study.arms]
        inputs = {"arms": arms, "rules": _rules(study)} | common(
            study.arms, study_outputs(root, study)
        )
        write_json(INPUTS / "studies" / f"{name}.json", inputs)
    inputs = common([configured], controls_outputs(root, host) if host else [])
    write_json(INPUTS / f"{CONTROLS}.json", inputs | {"rules": host and [host.name, _rules(host)]})
    ablation = project.params.ablation.model_dump(mode="json")
    write_json(INPUTS / "report.json", {"code": code_digest(*REPORT_CODE), "ablation": ablation})


def _rules(study: Study) -> dict[str, Any]:
    """How it is judged matters to its stage only where that decides what is trained."""
    options = study.options
    if not options.max_seeds and not options.search:
        return {"controls": options.controls}
    rules = options.model_dump(mode="json", exclude={"base", "arms", "tasks"})
    return rules | {
        "metric": study.metric,
        "tiebreak": study.tiebreak,
        "alpha": study.alpha,
        "code": code_digest(*ANALYSIS_CODE),
    }


def _stale_reads(
    opened: OpenProject, outputs: list[tuple[Arm, ArmFolders]], phases: Iterable[Phase]
) -> dict[str, str]:
    """Today's digest of whatever these outputs read late and has changed since.

    The project's history knows that too, unless the outputs were pulled from elsewhere.
    """
    stale: dict[str, str] = {}
    for arm, folders in outputs:
        for path in map(folders.manifest, phases):
            if path.exists() and (reads := read_json(path).get("late_reads")):
                unknown = opened.history.unknown_to(opened.trainer.inputs(arm.config), reads)
                stale |= {name: opened.history.current(name) for name in unknown}
    return stale
