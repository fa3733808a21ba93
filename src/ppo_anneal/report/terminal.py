"""The first screen as plain text, for a terminal and for `Comparison.answer`."""

import textwrap

from ppo_anneal.report import search, tables
from ppo_anneal.report.first_screen import Answer, answers
from ppo_anneal.report.phrases import sentences
from ppo_anneal.report.report import Report

MOST_LINES = 6  # of diagnoses or remarks; the report has them all


def answer(report: Report) -> str:
    """The first study in full, and the others without their rankings."""
    first, *others = answers(report)
    blocks = [_opening(first), *_details(first)]
    for each in others:
        opening = _opening(each)
        blocks.append(opening if each.is_lone_run else f"Study {each.title}: {opening}")
    return "\n\n".join(blocks)


def print_report(report: Report) -> None:
    print(f"\n{answer(report)}\n")
    diagnoses = tables.grouped_warnings(report)
    for arms, message in diagnoses[:MOST_LINES]:
        print(f"diagnosis, {arms}: {message}")
    if len(diagnoses) > MOST_LINES:
        print(f"diagnosis: the report has {len(diagnoses) - MOST_LINES} more.")


def _opening(each: Answer) -> str:
    lines = [
        sentences(each.headline, each.bound),
        each.why,
        each.lengths,
        *each.notices,
        each.your_run,
    ]
    if each.tasks:
        lines.append(_aligned(each.task_table))
    return "\n".join(filter(None, lines))


def _details(each: Answer) -> list[str]:
    blocks, remarks = [], [*each.not_ranked, *each.report.remarks]
    if len(each.ranking.rows) > 1:
        rows = tables.ranking_table(each.ranking, each.ranking.first_rows)
        lines = [each.score_in_words, _aligned(rows)]
        if hidden := each.ranking.other_rows:
            lines.append(f"  and {len(hidden)} more, in the report")
        blocks.append("\n".join(lines))
    if each.study.candidates and not each.is_overall:
        remarks.append(search.what_mattered(each.study, each.task))
    if len(remarks) > MOST_LINES:
        remarks[MOST_LINES:] = [f"The report has {len(remarks) - MOST_LINES} more remarks."]
    if remarks:
        blocks.append("\n".join(remarks))
    for snippet in each.snippets:
        separator = " " if snippet.language == "sh" else "\n"
        blocks.append(f"{snippet.title}:{separator}{snippet.text}")
    return blocks


def _aligned(rows: tables.Table) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return textwrap.indent("\n".join(lines), "  ")
