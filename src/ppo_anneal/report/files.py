"""The report's files, and its short form for a terminal."""

from pathlib import Path

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ppo_anneal.config.project import CONFIGURED
from ppo_anneal.outputs.files import write_csv, write_json, write_text
from ppo_anneal.outputs.layout import REPORT, VERDICT
from ppo_anneal.report import advice, pages, sentences, tables
from ppo_anneal.report.report import Report, Row


def write_report(report: Report, root: Path) -> None:
    write_csv(root / REPORT / "scores.csv", report.score_rows())
    write_json(root / REPORT / "summary.json", report.summary())
    write_text(root / REPORT / "index.html", pages.html(report))
    write_text(root / REPORT / "report.md", pages.markdown(report))


def write_verdict(report: Report, root: Path) -> None:
    """The configured run's, as a DVC metric."""
    summary = report.summary()
    comparison, control = (
        next((row for row in summary[kind] if row["arm"] == CONFIGURED), Row())
        for kind in ("comparisons", "controls")
    )
    verdict = {name: comparison.get(name) for name in ("difference", "verdict")}
    write_json(root / VERDICT, verdict | {"against_constant": control.get("verdict")})


def print_report(report: Report) -> None:
    console = Console(highlight=False, markup=False, emoji=False)
    if not console.is_terminal:
        console.width = 140
    for study in report.studies:
        if not study.comparisons:
            continue
        for task in study.table.tasks:
            header, *rows = tables.verdict_table(study, task)
            where = sentences.place(study, task)
            title = Text(f"{study.name}{where}: {study.metric} against {study.arms[0]}")
            table = Table(*header, title=title, title_justify="left", box=None, pad_edge=False)
            for row in rows:
                table.add_row(*map(Text, row))
            console.print(table, "")
    for arms, message in tables.grouped_warnings(report):
        console.print(f"diagnosis, {arms}: {message}", soft_wrap=True)
    if any(study.comparisons for study in report.studies):
        console.print(*advice.answer(report), sep="\n", soft_wrap=True)
