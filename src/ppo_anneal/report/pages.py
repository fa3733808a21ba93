"""The report's files: one self-contained page, Markdown for a pull request, and the data."""

import math
import re
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from ppo_anneal.analysis import formatting
from ppo_anneal.outputs.files import write_csv, write_json, write_text
from ppo_anneal.outputs.layout import REPORT, VERDICT
from ppo_anneal.report import curves, paste, search, svg, tables
from ppo_anneal.report.paste import Snippet
from ppo_anneal.report.report import Report

MODULES = (curves, formatting, paste, search, svg, tables)  # that the templates may call


def write_report(report: Report, root: Path) -> None:
    write_csv(root / REPORT / "scores.csv", report.score_rows())
    write_json(root / REPORT / "summary.json", report.summary())
    write_text(root / REPORT / "index.html", html(report))
    write_text(root / REPORT / "report.md", markdown(report))


def write_verdict(report: Report, root: Path) -> None:
    """Write the verdict on the user's settings, as a DVC metric."""
    outcome = report.with_yours
    verdict: dict[str, Any] = dict.fromkeys(
        ("difference", "verdict", "against_constant", "chance_better")
    )
    if outcome and (effect := outcome.comparisons.get(str(outcome.yours))):
        control, difference = outcome.controls.get(effect.arm), effect.test.difference
        verdict = {
            "difference": None if math.isnan(difference) else difference,
            "verdict": effect.test.verdict,
            "against_constant": control and control.test.verdict,
            "chance_better": effect.chance_better,
        }
    write_json(root / VERDICT, verdict)


def html(report: Report) -> str:
    scores = {name: score for study in report.studies for name, score in study.kinds.items()}
    scores.pop("diverged", None)
    return _template("index.html.jinja", autoescape=True).render(report=report, glossary=scores)


def markdown(report: Report) -> str:
    return _template("report.md.jinja", finalize=_escape_markdown).render(report=report)


@cache
def _template(name: str, **escaping: Any) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ppo_anneal.report"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        **escaping,
    )
    environment.filters |= {"fenced": _fenced, "unbroken": _unbroken}
    environment.globals |= {module.__name__.rpartition(".")[2]: module for module in MODULES}
    return environment.get_template(name)


def _fenced(snippet: Snippet) -> Markup:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", snippet.text)), default=0))
    return Markup(f"{fence}{snippet.language}\n{snippet.text}\n{fence}")


def _unbroken(text: str) -> Markup:
    """Keep each flag, and each number such as 1e-05, on one line. A browser breaks at hyphens."""
    parts = re.split(r"(?<!\S)(-S \S+|-\S+|\S*\de-\d\S*)", text)
    parts[1::2] = map(Markup('<span class="word">{}</span>').format, parts[1::2])
    return Markup().join(parts)


def _escape_markdown(value: Any) -> str:
    """An underscore inside a word means nothing to Markdown, so it is left readable."""
    if hasattr(value, "__html__"):
        return value
    text = " ".join(str(value).split())
    return re.sub(r"[\\`*\[\]<>|&~#!$@]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)
