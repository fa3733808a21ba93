"""Keep working the projects that the first release's `init` made, until they are upgraded.

Their dvc.yaml depends on paths of that release's source, in a copy that `ppo-anneal mirror` makes.
Each such path now holds a digest of the code that has taken its place.
"""

import contextlib
import shutil
from pathlib import Path

from ppo_anneal.config.params_file import read_params
from ppo_anneal.config.parsing import parse
from ppo_anneal.config.project import CONFIGURED, Project
from ppo_anneal.errors import InputError
from ppo_anneal.outputs.files import read_json, write_text
from ppo_anneal.outputs.layout import REPORT
from ppo_anneal.pipeline.exits import warn
from ppo_anneal.pipeline.inputs import REPORT_CODE, RUN_CODE, user_inputs
from ppo_anneal.pipeline.run import opened_catalog
from ppo_anneal.runner.digests import PACKAGE, code_digest, digest, result_code_digest

UPGRADE = (
    "run `ppo-anneal upgrade`, which brings dvc.yaml and stages/ up to date and keeps your edits"
)


def is_released(root: Path) -> bool:
    pipeline = root / "dvc.yaml"
    return (
        pipeline.exists()
        and b"data/inputs" not in pipeline.read_bytes()
        and b"stages/ablate.py" in pipeline.read_bytes()
    )


def mirror() -> None:
    """It runs in the project's `src`."""
    copy = Path(PACKAGE.name).absolute()
    shutil.copytree(PACKAGE, copy, ignore=shutil.ignore_patterns("__pycache__", "template"))
    user = None
    # The stages themselves will say what is wrong with the settings.
    with contextlib.chdir(".."), contextlib.suppress(InputError):
        project = parse(read_params(Path("params.yaml")))[0]
        with opened_catalog(project, Path(), None, warn) as catalog:
            user = user_inputs(project.arms, catalog)
    digests = {
        "networks/digest": result_code_digest(),
        "learning/digest": digest(user),
        "pipeline/runs/outputs.py": code_digest(*RUN_CODE, "presets"),
        "pipeline/reporting.py": code_digest(*REPORT_CODE),
    }
    for name, text in digests.items():
        write_text(copy / name, f"# {text}\n")


def needs_upgrade(project: Project) -> list[str]:
    """Keys that make a stage read what the released dvc.yaml does not track."""
    used = {"compute.backend": project.params.compute.backend != "auto"}
    for name, study in project.studies.items():
        used[f"ablation.studies.{name}.max_seeds"] = study.options.max_seeds is not None
        used[f"ablation.studies.{name}.search"] = study.options.search is not None
    used["ppo.evaluate_every"] = any(arm.config.ppo.evaluate_every for arm in project.arms)
    used["pretrain.checkpoint"] = any(arm.config.pretrain.checkpoint for arm in project.arms)
    return [
        f"{key} needs newer pipeline files: {UPGRADE}" for key, is_used in used.items() if is_used
    ]


def remarks(project: Project, root: Path) -> list[str]:
    found = []
    if project.host and project.host.options.controls:
        found.append(
            f"The configured run gets no controls under this dvc.yaml. For them, {UPGRADE}."
        )
    summary, first = root / REPORT / "summary.json", project.host and project.host.name
    for row in read_json(summary)["comparisons"] if summary.exists() else ():
        study = project.studies.get(row["study"])
        moved = row["arm"] == CONFIGURED and row["study"] != first
        if study and (moved or row["baseline"] != study.arms[0].name):
            return [
                *found,
                "The report has other baselines than params.yaml. If you only reordered arms or"
                " studies, DVC cannot tell: run `dvc repro -f -s report`.",
            ]
    return found
