"""The report's rows and tables, as plain text."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ppo_anneal.analysis.formatting import number
from ppo_anneal.analysis.results import mean
from ppo_anneal.analysis.score_table import Key
from ppo_anneal.analysis.scores import SCORES, reached_threshold
from ppo_anneal.analysis.statistics import interquartile_mean
from ppo_anneal.analysis.study_result import StudyResult
from ppo_anneal.config.project import CONFIGURED
from ppo_anneal.report import sentences
from ppo_anneal.report.phrases import assignments, confidence, interval, listed
from ppo_anneal.report.report import Report

Table = list[list[str]]  # the header, then the rows


class ShownArm(NamedTuple):
    """An arm, together with any that have exactly its results."""

    name: str
    label: str
    is_yours: bool


def shown_arms(study: StudyResult, task: str | None) -> Iterator[ShownArm]:
    table = study.table
    originals = {
        arm: arm if (task, arm) in table.not_comparable else table.original((task, arm))[1]
        for arm in study.arms
    }
    for arm in dict.fromkeys(originals.values()):
        names = [name for name, original in originals.items() if original == arm]
        label = " = ".join(name for name in names if name != CONFIGURED) or CONFIGURED
        yield ShownArm(arm, label, CONFIGURED in names)


def marked(arm: ShownArm) -> str:
    return f"{arm.label} (your run)" if arm.is_yours else arm.label


def verdict_table(study: StudyResult, task: str | None) -> Table:
    has_controls, overall = (
        any(on == task for on, _ in study.controls),
        sentences.is_overall(study, task),
    )
    header = [
        "arm",
        "verdict",
        "difference",
        f"{confidence(study.study.alpha)} interval",
        "adjusted p",
        "seeds",
    ]
    header[2:2] = ["probability of improvement" if overall else study.metric]
    if has_controls:
        header.append("against a constant")
    rows = [header]
    for arm in shown_arms(study, task):
        key, scores = (task, arm.name), study.table.scores[task, arm.name]
        cells = ["baseline", "" if overall else number(scores.mean()), "", "", "", str(len(scores))]
        if each := study.comparisons.get(key):
            score = number(
                each.probability_of_improvement if overall else scores[: each.seeds].mean()
            )
            cells = [
                each.verdict,
                score,
                number(each.difference, "+"),
                interval(each),
                f"{each.p_adjusted:.2g}",
                str(each.seeds),
            ]
        if has_controls:
            cells.append(study.controls[key].verdict if key in study.controls else "")
        rows.append([marked(arm), *cells])
    return rows


def exploratory_table(study: StudyResult, task: str | None) -> Table:
    scores, rows = study.all_scores, []
    extra = [name for name in scores if name not in (*SCORES, *study.diagnostics.stability_scores)]
    for arm in shown_arms(study, task):
        key = (task, arm.name)
        result, final, comparison = (
            study.results[key],
            scores["final_return"][key],
            study.comparisons.get(key),
        )
        row = {
            "arm": marked(arm),
            "final_return": number(final.mean()),
            "its interquartile mean": number(interquartile_mean(final)),
            "its worst seed": number(final.min()),
            **{name: number(mean(scores[name][key])) for name in ("evaluation_return", *extra)},
            f"seeds with a better {study.metric} than {study.arms[0]}": (
                f"{comparison.share_improved * comparison.seeds:.0f} of {comparison.seeds}"
                if comparison
                and comparison.verdict != "not_comparable"
                and comparison.share_improved >= 0
                else ""
            ),
        }
        if (threshold := study.baseline(task).reward_threshold) is not None:
            row["steps_to_threshold"] = number(scores["steps_to_threshold"][key].mean())
            reached = reached_threshold(result).any(1).sum()
            row[f"seeds that reached {number(threshold)}"] = f"{reached} of {len(final)}"
        rows.append(row | {"seeds that diverged": str(result.diverged.sum())})
    return [list(rows[0]), *(list(row.values()) for row in rows)]


def stability_table(study: StudyResult, task: str | None) -> Table:
    return [
        ["arm", *study.diagnostics.stability_scores],
        *(
            [
                marked(arm),
                *(
                    number(study.all_scores[name][task, arm.name].mean())
                    for name in study.diagnostics.stability_scores
                ),
            ]
            for arm in shown_arms(study, task)
        ),
    ]


def base_settings(report: Report, study: StudyResult, task: str | None) -> str:
    """What the baseline changes in the user's settings."""
    plain = report.yours.without_schedules()
    changes = study.baseline(task).config.changes_from(plain)
    return assignments(changes, 9)


def settings_table(study: StudyResult, task: str | None) -> Table:
    baseline = study.baseline(task)
    return [
        ["arm", f"what it changes in {baseline.name}"],
        *(
            [each.name, assignments(each.config.changes_from(baseline.config), 9) or "nothing"]
            for each in study.on(task)[1:]
        ),
    ]


def grouped_warnings(report: Report) -> list[tuple[str, str]]:
    """(arms, message). Messages that differ only in their numbers are said once, for the first."""
    groups: dict[str, list[tuple[str, str]]] = {}
    for study, (task, arm, message) in report.warnings:
        twin = study.table.original((task, arm))[1]
        twin = twin if (study, (task, twin, message)) in report.warnings else arm
        name = "/".join(filter(None, (study.name if len(report.studies) > 1 else None, task, twin)))
        groups.setdefault(re.sub(r"[-−+]?\d[\d,.e+-]*", "", message), []).append((name, message))
    found = []
    for (first, message), *others in groups.values():
        names = list(dict.fromkeys([first, *(name for name, _ in others)]))
        if all(text == message for _, text in others):
            found.append((listed(names), message))
        else:
            found.append(
                (first, message + (f" The same goes for {listed(names[1:])}." if names[1:] else ""))
            )
    return found


def on_task(found: Mapping[Key, Any], task: str | None) -> list[Any]:
    return [each for (on, _), each in found.items() if on == task]


def drawn_arms(study: StudyResult, task: str | None) -> list[ShownArm]:
    """A plain baseline is in every other arm's charts, and needs none of its own."""
    baseline, *others = shown_arms(study, task)
    return others if others and not study.baseline(task).config.scheduled() else [baseline, *others]


def uncontrolled(study: StudyResult, task: str | None) -> list[str]:
    """The scheduled arms that were not compared with a constant."""
    if study.study.options.search or sentences.is_overall(study, task) or not study.comparisons:
        return []
    return [
        arm.label
        for arm in shown_arms(study, task)
        if study.results[task, arm.name].config.scheduled()
        and (task, arm.name) not in study.controls
    ]


def setting(report: Report, study: StudyResult, task: str | None) -> str:
    """What every arm of a study shares."""
    baseline, margin = study.baseline(task), study.margin(task)
    most = max(len(each.seeds) for each in study.on(task))
    seeds = f"{study.first_seeds} to {most}" if most > study.first_seeds else most
    base = base_settings(report, study, task)
    return (
        f"{baseline.config.title}, {seeds} paired seeds, {number(baseline.steps[-1])} steps each."
        f" Declared score: {study.metric} ({'higher' if study.table.higher_is_better else 'lower'}"
        f" is better){f', with a margin of {number(margin)}' if margin else ''}."
        + (f" The baseline sets {base}, as does each arm unless it changes that." if base else "")
    )
