"""The report's tables, as plain text."""

import re
from collections.abc import Sequence

from ppo_anneal.analysis.formatting import listed, number
from ppo_anneal.analysis.results import mean
from ppo_anneal.analysis.scores import reached_threshold
from ppo_anneal.analysis.statistics import interquartile_mean
from ppo_anneal.analysis.study_result import StudyResult
from ppo_anneal.config.project import CONFIGURED
from ppo_anneal.report import verdicts
from ppo_anneal.report.names import label
from ppo_anneal.report.notices import has_curves
from ppo_anneal.report.phrases import assignments, confidence, gap, is_overall, sentences
from ppo_anneal.report.ranking import RankedArm, Ranking
from ppo_anneal.report.report import Report

Table = list[list[str]]  # the header, then the rows


def _table(rows: Sequence[dict[str, str]]) -> Table:
    return [list(rows[0]), *(list(row.values()) for row in rows)]


def ranking_table(ranking: Ranking, shown: Sequence[RankedArm]) -> Table:
    study, rows = ranking.study, []
    for each in shown:
        marks = [mark for mark in each.marks if mark not in ("pick", each.label)]
        scores = [seed.score for seed in each.seeds]
        row = {
            "arm": f"{each.label} ({', '.join(marks)})" if marks else each.label,
            "mean": ranking.text(each.mean),
            "worst seed": ranking.text(min(scores, key=lambda score: study.table.sign * score)),
            "seeds": str(len(scores)),
        }
        if ranking.shows_tiebreak and not is_overall(study, ranking.task):
            row[str(study.tiebreak)] = number(each.tiebreak)
        rows.append(row | {"standing": each.status, "settings": each.settings})
    return _table(rows)


def verdict_table(study: StudyResult, task: str | None) -> Table:
    rows = []
    for effect in verdicts.against_baseline(study, task):
        key = (task, effect.arm)
        each = study.comparisons[key]
        row = {
            "arm": label(study, effect.arm),
            f"against {label(study, study.arms[0])}": effect.word,
            "difference": gap(study, task, each.difference, "+"),
            f"{confidence(study.study.alpha)} interval": verdicts.interval(study, task, each),
            "adjusted p": f"{each.p_adjusted:.2g}",
            "seeds": str(each.seeds),
            "probability of improvement": number(each.probability_of_improvement),
        }
        if any(on == task for on, _ in study.controls):
            control = study.controls.get(key)
            row["against one value"] = verdicts.in_words(control.verdict) if control else ""
        rows.append(row)
    return _table(rows) if rows else []


def other_scores_table(study: StudyResult, task: str | None) -> Table:
    """The mean of every score that is defined, for each arm and control with results of its own."""
    scores = {
        name: by_arm
        for name, by_arm in study.all_scores.items()
        if name != "diverged" and number(mean(by_arm[task, study.arms[0]])) != "–"
    }
    rows = []
    for result in study.on(task):
        key = (task, result.name)
        if key in study.table.same_as:
            continue
        row = {"arm": label(study, result.name)}
        for name, by_arm in scores.items():
            row[name] = number(mean(by_arm[key]))
            if name == "final_return":
                row["its interquartile mean"] = number(interquartile_mean(by_arm[key]))
                row["its worst seed"] = number(by_arm[key].min())
        if (threshold := study.baseline(task).reward_threshold) is not None:
            reached = reached_threshold(result).any(1).sum()
            row[f"seeds that reached {number(threshold)}"] = f"{reached} of {len(result.seeds)}"
        rows.append(row | {"seeds that diverged": str(result.diverged.sum())})
    return _table(rows)


def settings_table(report: Report, study: StudyResult, task: str | None) -> Table:
    baseline, *others = study.on(task)
    if report.yours is None or not others:
        return []
    rows = [["arm", f"what it changes in {label(study, baseline.name)}"]]
    for each in others:
        changes = each.config.changes_from(baseline.config)
        rows.append([label(study, each.name), assignments(changes, 9) or "nothing"])
    return rows


def grouped_warnings(report: Report) -> list[tuple[str, str]]:
    """(arms, message). Messages that differ only in their numbers are said once, for the first."""
    groups: dict[str, list[tuple[str, str]]] = {}
    for study, (task, arm, message) in report.warnings:
        twin = study.table.original((task, arm))[1]
        if (study, (task, twin, message)) in report.warnings:
            arm = twin
        name = label(study, arm) if arm != CONFIGURED else arm
        if task:
            name = f"{task}/{name}"
        if len(report.studies) > 1 and study.name != CONFIGURED:
            name = f"{study.name}/{name}"
        groups.setdefault(re.sub(r"[-−+]?\d[\d,.e+-]*", "", message), []).append((name, message))
    found = []
    for (first, message), *others in groups.values():
        names = list(dict.fromkeys([first, *(name for name, _ in others)]))
        if len(names) == 1 or all(text == message for _, text in others):
            found.append((listed(names), message))
        else:
            found.append((first, f"{message} The same goes for {listed(names[1:])}."))
    return found


def setup(report: Report, study: StudyResult, task: str | None) -> str:
    """What every arm of a study shares."""
    baseline, parts = study.baseline(task), []
    if has_curves(baseline):
        steps = f"{number(baseline.steps[-1])} {study.diagnostics.step_name}"
        run = "A run" if report.yours is None else f"A run of {baseline.config.title}"
        parts.append(f"{run} has {steps}.")
    if margin := study.margin(task):
        parts.append(f"The margin is {number(margin)}: a smaller gap is taken not to matter.")
    if report.yours is not None:
        base = baseline.config.changes_from(report.yours.without_schedules())
        if base:
            parts.append(f"The baseline sets {assignments(base, 9)}, and the arms build on that.")
    return sentences(*parts)
