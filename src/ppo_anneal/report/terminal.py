"""The first screen as plain text, for a terminal and for `Comparison.answer`."""

import textwrap

from ppo_anneal.analysis.formatting import sentences
from ppo_anneal.outcome.outcome import Outcome
from ppo_anneal.report import tables
from ppo_anneal.report.paste import snippets
from ppo_anneal.report.report import Report

MOST_LINES = 6  # of diagnoses or remarks; the report has them all


def answer(report: Report, with_diagnoses: bool = False) -> str:
    """Give the first study in full, and the others without their rankings."""
    blocks: list[str] = []
    for outcome in report.in_order:
        is_first = not blocks
        title = "" if is_first or outcome.is_alone else f"Study {outcome.title}:\n"
        blocks.append(title + _opening(outcome))
        if is_first:
            blocks += _details(report, outcome)
        if with_diagnoses:
            lines = [f"diagnosis, {arms}: {text}" for arms, text in tables.diagnoses(outcome)]
            blocks.append(_first_of(lines, "diagnoses"))
    return "\n\n".join(filter(None, blocks))


def print_report(report: Report) -> None:
    print(f"\n{answer(report, with_diagnoses=True)}\n", flush=True)


def _opening(outcome: Outcome) -> str:
    lines = [*outcome.answers, sentences(outcome.headline, outcome.risk), outcome.why]
    return "\n".join(filter(None, [*lines, *outcome.notices]))


def _details(report: Report, outcome: Outcome) -> list[str]:
    blocks = []
    if len(outcome.standings) > 1:
        shown, hidden = tables.split_ranking(outcome)
        lines = [_aligned(tables.ranking_table(outcome, shown))]
        if hidden:
            lines.append(f"  and {len(hidden)} more, in the report")
        caption = sentences(tables.introduction(outcome), tables.ranking_caption(outcome))
        blocks.append("\n".join([*lines, caption]))
    blocks.append(_first_of([*outcome.remarks], "remarks"))
    for snippet in snippets(report, outcome):
        separator = " " if snippet.language == "sh" else "\n"
        blocks.append(f"{snippet.title}:{separator}{snippet.text}")
    if outcome.tasks:
        blocks.append(_aligned(tables.task_table(outcome)))
    return blocks


def _first_of(lines: list[str], what: str) -> str:
    if len(lines) > MOST_LINES + 1:  # to say that there is one more would save nothing
        lines[MOST_LINES:] = [f"The report has {len(lines) - MOST_LINES} more {what}."]
    return "\n".join(lines)


def _aligned(rows: tables.Table) -> str:
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    widths = [max(map(len, column)) for column in columns]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in zip(*columns, strict=True)]
    return textwrap.indent("\n".join(lines), "  ")
