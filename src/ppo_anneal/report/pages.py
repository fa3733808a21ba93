"""The report as one self-contained HTML page, and as Markdown for a pull request."""

import re
from typing import Any

import jinja2
from markupsafe import Markup, escape

from ppo_anneal.report import advice, charts, phrases, sentences, tables
from ppo_anneal.report.report import Report


def html(report: Report) -> str:
    return _render("index.html.jinja", report, _html_prose, autoescape=True)


def markdown(report: Report) -> str:
    return _render("report.md.jinja", report, _markdown_prose, finalize=_escape_markdown)


def _render(template: str, report: Report, prose: Any, **escaping: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ppo_anneal.report"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        **escaping,
    )
    environment.filters |= {"prose": prose, "fenced": _fenced}
    scores = {name: score for study in report.studies for name, score in study.score_kinds.items()}
    return environment.get_template(template).render(
        report=report,
        glossary={name: score for name, score in scores.items() if name != "diverged"},
        advice=advice,
        charts=charts,
        tables=tables,
        sentences=sentences,
        phrases=phrases,
    )


CODE = re.compile(r"`([\w .:-]+)`")  # in our sentences, such as `controls: true`


def _html_prose(text: str) -> Markup:
    return Markup(CODE.sub(r"<code>\1</code>", str(escape(text))))


def _markdown_prose(text: str) -> Markup:
    parts = CODE.split(" ".join(text.split()))
    return Markup(
        "".join(f"`{part}`" if index % 2 else _escaped(part) for index, part in enumerate(parts))
    )


def _fenced(command: str) -> Markup:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", command)), default=0))
    return Markup(f"{fence}sh\n{command}\n{fence}")


def _escape_markdown(value: Any) -> str:
    return value if hasattr(value, "__html__") else _escaped(" ".join(str(value).split()))


def _escaped(text: str) -> str:
    """An underscore inside a word means nothing to Markdown, so it is left readable."""
    return re.sub(r"[\\`*\[\]<>|&~#!$@]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)
