"""The report as one self-contained HTML page, and as Markdown for a pull request."""

import base64
import re
from collections.abc import Callable
from typing import Any

import jinja2

from ppo_anneal.analysis import figures, wording
from ppo_anneal.analysis.scores import SCORES
from ppo_anneal.analysis.studies import Report, Study


def html(report: Report) -> str:
    return _render("index.html.jinja", report, autoescape=True)


def markdown(report: Report) -> str:
    return _render("report.md.jinja", report, finalize=_escape_markdown)


def _render(template: str, report: Report, **escaping: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ppo_anneal.analysis"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        **escaping,
    )
    return environment.get_template(template).render(
        report=report, score=SCORES[report.metric], wording=wording, figures=figures, image=_image
    )


def _image(draw: Callable[[Study], Any], study: Study) -> str | None:
    svg = figures.render(draw, study)
    return f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}" if svg else None


def _escape_markdown(value: Any) -> str:
    """An underscore inside a word means nothing to Markdown, so it is left readable."""
    if hasattr(value, "__html__"):  # marked safe: a table whose cells are already escaped
        return value
    return re.sub(
        r"[\\`*\[\]<>|&~#!$@]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(str(value).split())
    )
