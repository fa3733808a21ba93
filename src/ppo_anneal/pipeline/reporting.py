"""From the stages' outputs to the report's files."""

import io
from pathlib import Path

import pandas as pd
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ppo_anneal.analysis import pages
from ppo_anneal.analysis.results import ArmResult
from ppo_anneal.analysis.studies import Report, analyse
from ppo_anneal.analysis.wording import answer, verdict_table
from ppo_anneal.pipeline.runs.outputs import Places, atomic, read_output, write_csv, write_json
from ppo_anneal.pipeline.tracking.sync import stored_subject
from ppo_anneal.settings.errors import InputError
from ppo_anneal.settings.project import Arm, Project
from ppo_anneal.settings.run import STEPS

REPORT = Path("data/report")


def read_result(root: Path, arm: Arm) -> ArmResult:
    places = Places.of(root, arm)
    subject, _ = stored_subject(arm, places)
    pretraining, telemetry, episodes = (
        pd.read_csv(
            io.BytesIO(read_output(places.table(step))),
            dtype={"diverged": str},
        )
        for step in STEPS
    )
    manifest = places.read_manifest("train")
    return ArmResult(
        arm.name,
        subject.arm.run,
        subject.seeds,
        pretraining,
        telemetry,
        episodes,
        manifest["reward_threshold"],
        manifest["continuous_actions"],
        subject.fingerprint,
    )


def write_report(project: Project, root: Path) -> Report:
    """The arms come from the settings: DVC leaves a removed arm's files on disk."""
    studies = {
        name: [read_result(root, arm) for arm in arms] for name, arms in project.studies.items()
    }
    first = next(iter(studies), project.configured.name)
    studies.setdefault(first, []).append(read_result(root, project.configured))
    for name, results in studies.items():
        if any(set(result.seeds) != set(results[0].seeds) for result in results):
            raise InputError(f"the arms of {name} were trained on different seeds: run `dvc repro`")
    report = analyse(studies, project.params.ablation.metric, project.params.ablation.alpha)
    write_csv(root / REPORT / "scores.csv", report.score_rows())
    write_json(root / REPORT / "summary.json", report.summary())
    for name, text in (("index.html", pages.html(report)), ("report.md", pages.markdown(report))):
        with atomic(root / REPORT / name) as file:
            file.write(text)
    return report


def print_verdicts(report: Report) -> None:
    console = Console(highlight=False, markup=False)
    if not console.is_terminal:
        console.width = 120
    for study in report.studies:
        if study.comparisons:
            header, *rows = verdict_table(study)
            title = Text(f"{study.name}: {report.metric} against {study.baseline.name}")
            table = Table(*header, title=title, title_justify="left", box=None, pad_edge=False)
            for row in rows:
                table.add_row(*map(Text, row))
            console.print(table, "")
    console.print(" ".join(answer(report)), soft_wrap=True)
