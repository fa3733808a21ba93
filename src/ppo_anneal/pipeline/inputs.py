"""What DVC must know to rerun a stage, beyond the settings and folders that dvc.yaml lists.

The first stage writes it to small files, on which the others depend. So dvc.yaml names none of our
modules, and notices a change in the user's code wherever that lives.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ppo_anneal.config.ppo import PHASES
from ppo_anneal.config.project import Arm, Project, Study
from ppo_anneal.outputs.files import write_json
from ppo_anneal.outputs.layout import GUESTS
from ppo_anneal.ppo.catalog import Catalog
from ppo_anneal.runner.digests import code_digest, digest, result_code_digest

INPUTS = Path("data/inputs")
RUN_CODE = ("study", "outputs")  # it picks the learners, and writes their files
REPORT_CODE = ("analysis", "report")


def user_inputs(arms: Iterable[Arm], catalog: Catalog) -> list[str]:
    """Digests of the user's code and data that these arms depend on."""
    return sorted({digest(catalog.user_code(a.config), catalog.user_data(a.config)) for a in arms})


def write_inputs(project: Project, catalog: Catalog) -> None:
    code = digest(result_code_digest(), code_digest(*RUN_CODE))
    analysis, configured = code_digest("analysis"), project.configured.config

    def common(arms: Iterable[Arm]) -> dict[str, Any]:
        return {
            "code": code,
            "user": user_inputs(arms, catalog),
            "backend": catalog.compute.backend,
        }

    def rules(study: Study) -> list[Any]:
        order = [arm.label for arm in study.arms]  # DVC ignores the order of keys
        return [analysis, study.metric, study.alpha, study.hosts_configured, order]

    for phase in PHASES:
        inputs = common([project.configured])
        if phase == "train" and configured.ppo.evaluate_every:
            inputs["evaluate"] = configured.evaluate.model_dump()
        write_json(INPUTS / f"{phase}.json", inputs)
    for name, study in project.studies.items():
        inputs = common(study.arms)
        if study.options.tasks:  # a task may start from a preset
            inputs["presets"] = code_digest("presets")
        if study.options.max_seeds or study.options.search:
            inputs["rules"] = rules(study)
        write_json(INPUTS / "studies" / f"{name}.json", inputs)
    host = project.host
    guests = host and [
        host.options.controls,
        host.options.max_seeds,
        host.options.max_seeds and rules(host),
    ]
    write_json(INPUTS / f"{GUESTS}.json", common([project.configured]) | {"rules": guests})
    order = [arm.label for arm in project.arms]
    write_json(
        INPUTS / "report.json", {"code": digest(code, code_digest(*REPORT_CODE)), "order": order}
    )
