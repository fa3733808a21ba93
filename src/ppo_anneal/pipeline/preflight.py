"""Check the settings whole, and against this machine, before any work starts."""

import importlib.util
from collections.abc import Iterator

from ppo_anneal.config.project import Arm, Project, Study
from ppo_anneal.errors import InputError, ProbeFailed, install_hint, refuse
from ppo_anneal.runner.protocol import Trainer
from ppo_anneal.study.logged_arms import read_logged_arms
from ppo_anneal.study.seed_needs import distinct_arms, seed_needs


def check_project(project: Project, trainer: Trainer, problems: list[str]) -> list[str]:
    """Raise one error that lists `problems` and all others. It returns remarks for the user."""
    problems, remarks, seen = list(problems), [], set[str]()
    if project.params.compute.scheduler and importlib.util.find_spec("distributed") is None:
        problems.append(f"compute.scheduler needs Dask: {install_hint('cluster')}")
    problems += trainer.project_problems(project)
    if project.unused_sections:
        remarks.append(
            f"a trainer of your own ignores {', '.join(project.unused_sections)}: delete them"
        )
    probe_failed = False
    for arm in project.arms:
        study, found = project.studies.get(arm.study or "", project.host), list[str]()
        try:
            found += trainer.problems(arm, study)
            if arm.study or project.judges_configured:
                found += _metric_problems(arm, study, project, trainer)
            remarks += trainer.remarks(arm, study)
        except InputError as error:
            found.append(str(error))
            probe_failed |= isinstance(error, ProbeFailed)
        where = f"ablation.studies.{arm.study}.arms.{arm.name}: " if arm.study else ""
        problems += [where + problem for problem in found if problem not in seen]
        remarks += arm.config.remarks()
        seen.update(found)
    for study in project.studies.values():
        if not problems:
            problems += _study_problems(project, study)
        if study.options.search:  # too few seeds would make its whole budget a waste
            needs = seed_needs(project.as_judged(study))
            remarks += [sentence for enough, sentence in needs if not enough]
        if study.options.search and not problems:
            from ppo_anneal.study.search import search_problems  # it takes a second to import

            problems += search_problems(study, trainer)
    try:
        refuse(problems)
    except InputError as error:
        raise (ProbeFailed(str(error)) if probe_failed else error) from None
    return [f"warning: {remark}" for remark in remarks]


def _study_problems(project: Project, study: Study) -> list[str]:
    """List the problems if its logs cannot be read, or its budget gives some arm no run."""
    key, problems = f"ablation.studies.{study.name}", []
    if max_runs := study.options.max_runs:
        least, yours = distinct_arms(study), ""
        if study is project.host:
            least += len(project.configured.seeds)
            yours = f", with {len(project.configured.seeds)} for your settings"
        if max_runs < least:
            problems.append(
                f"{key}.max_runs = {max_runs} is too few: its arms and controls take {least} runs"
                f" at least{yours}. Raise it, or lower `seeds`"
            )
    try:
        read_logged_arms(study)
    except InputError as error:
        problems.append(f"{key}.arms: {error}")
    return problems


def _metric_problems(
    arm: Arm, study: Study | None, project: Project, trainer: Trainer
) -> Iterator[str]:
    for name in ("metric", "tiebreak"):
        score = getattr(study or project.params.ablation, name)
        key = "ablation"
        if study and getattr(study.options, name):
            key = f"ablation.studies.{study.name}"
        facts = trainer.facts(arm.config)
        if score and (problem := trainer.diagnostics.metric_problem(score, arm.config, facts)):
            yield f"{key}.{name} = {score!r}: {problem}"
