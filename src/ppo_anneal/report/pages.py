"""The report as one self-contained HTML page, and as Markdown for a pull request."""

import re
from typing import Any

import jinja2
from markupsafe import Markup

from ppo_anneal.analysis.formatting import listed, number
from ppo_anneal.report import (
    curves,
    first_screen,
    names,
    phrases,
    search,
    search_charts,
    svg,
    tables,
    verdicts,
)
from ppo_anneal.report.paste import Snippet
from ppo_anneal.report.report import Report

# What the templates may call.
MODULES = {
    "curves": curves,
    "first_screen": first_screen,
    "names": names,
    "phrases": phrases,
    "search": search,
    "search_charts": search_charts,
    "svg": svg,
    "tables": tables,
    "verdicts": verdicts,
}


def html(report: Report) -> str:
    return _render("index.html.jinja", report, autoescape=True)


def markdown(report: Report) -> str:
    return _render("report.md.jinja", report, finalize=_escape_markdown)


def _render(template: str, report: Report, **escaping: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ppo_anneal.report"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        **escaping,
    )
    environment.filters |= {"fenced": _fenced, "number": number}
    environment.globals |= MODULES | {"report": report, "listed": listed}
    scores = {name: score for study in report.studies for name, score in study.score_kinds.items()}
    scores.pop("diverged", None)
    return environment.get_template(template).render(glossary=scores)


def _fenced(snippet: Snippet) -> Markup:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", snippet.text)), default=0))
    return Markup(f"{fence}{snippet.language}\n{snippet.text}\n{fence}")


def _escape_markdown(value: Any) -> str:
    return value if hasattr(value, "__html__") else _escaped(" ".join(str(value).split()))


def _escaped(text: str) -> str:
    """An underscore inside a word means nothing to Markdown, so it is left readable."""
    return re.sub(r"[\\`*\[\]<>|&~#!$@]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)
