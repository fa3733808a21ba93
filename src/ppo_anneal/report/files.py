"""The report's files."""

from pathlib import Path

from ppo_anneal.config.project import CONFIGURED
from ppo_anneal.outputs.files import write_csv, write_json, write_text
from ppo_anneal.outputs.layout import REPORT, VERDICT
from ppo_anneal.report import pages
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
