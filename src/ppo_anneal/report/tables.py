"""The report's tables and captions, as plain text."""

import math
import re
from collections.abc import Sequence

from ppo_anneal.analysis.formatting import (
    assignments,
    chance,
    confidence,
    listed,
    number,
    sentences,
)
from ppo_anneal.analysis.results import mean
from ppo_anneal.analysis.scores import reached_threshold
from ppo_anneal.outcome.outcome import Effect, Outcome, Standing
from ppo_anneal.report.report import Report

Table = list[list[str]]  # the header, then the rows
FIRST_ROWS = 10  # the first screen has so many, and always the pick, the baseline and the user's
RARE_LUCK = "A verdict holds unless an arm has rare luck, good or bad, that no run has shown."


def _table(rows: Sequence[dict[str, str]]) -> Table:
    return [list(rows[0]), *(list(row.values()) for row in rows)] if rows else []


def split_ranking(outcome: Outcome) -> tuple[list[Standing], list[Standing]]:
    """Return the rows of the first screen, and the others."""
    rows = list(outcome.standings)
    if len(rows) <= FIRST_ROWS + 2:  # "and 1 more" would take as much room
        return rows, []
    unmarked = [row.arm for row in rows if not is_marked(outcome, row)]
    hidden = set(unmarked[FIRST_ROWS - (len(rows) - len(unmarked)) :])
    return [r for r in rows if r.arm not in hidden], [r for r in rows if r.arm in hidden]


def is_marked(outcome: Outcome, row: Standing) -> bool:
    return bool(row.marks) or row.arm == outcome.pick or outcome.study.role(row.arm) != "other"


def score_text(outcome: Outcome, score: float) -> str:
    """Over all tasks only differences mean something, so a score is given beside the pick's."""
    return outcome.gap(round(score, 9), "+") if outcome.is_overall else number(score)


def introduction(outcome: Outcome) -> str:
    """Explain the words of the answer, for a reader who has met none of them."""
    meaning = outcome.kinds[outcome.metric].meaning
    if outcome.is_overall:
        meaning += ", beside the pick's, as a share of each task's range from untrained to best"
    if not outcome.higher_is_better:
        meaning += ", and lower is better"
    elif not outcome.kinds[outcome.metric].is_return:
        meaning += f", and higher is better (if lower is, set the metric to -{outcome.metric})"
    return (
        "An arm is one choice of settings, and a run is one training of it from its own seed."
        f" The score is {meaning}."
    )


def figures(outcome: Outcome, row: Standing) -> dict[str, str]:
    """Return a row's figures by their headings, with those that decided the pick."""
    found = {"score": score_text(outcome, row.mean), "runs": str(len(row.runs))}
    if outcome.tiebreak and not outcome.is_overall:
        found[_tiebreak_heading(outcome)] = number(row.tiebreak)
    if _shows_chances(outcome):
        found["chance best"] = chance(row.chance_best or 0)
    return found


def figure_widths(outcome: Outcome) -> str:
    """Return the CSS widths at which the columns of `figures` break no word or number."""
    rows, widths = [figures(outcome, row) for row in outcome.standings], []
    for heading in rows[0]:
        longest = max(len(word) for row in rows for word in row[heading].split())
        widths.append(max(0.65 * longest, 0.5 * max(map(len, heading.split()))) + 0.3)
    return " ".join(f"{width:.1f}rem" for width in widths)


def _shows_chances(outcome: Outcome) -> bool:
    """Once the pick is shown to be as good as any, it no longer matters which is the very best."""
    return outcome.chance_best is not None and not outcome.settled


def _tiebreak_heading(outcome: Outcome) -> str:
    return "in training" if outcome.tiebreak == "return_auc" else str(outcome.tiebreak)


def ranking_caption(outcome: Outcome) -> str:
    said = []
    if outcome.tiebreak and not outcome.is_overall:
        heading, meaning = _tiebreak_heading(outcome), outcome.kinds[outcome.tiebreak].meaning
        said.append(f'"{heading}" is {meaning}, which decides among close scores.')
    if _shows_chances(outcome):
        said.append(
            '"chance best" is the chance that an arm would lead after endless runs. Each is on the'
            " safe side, so they may add up to under 100%."
        )
    if outcome.margin:
        said.append(f"A gap under {outcome.gap(outcome.margin)} is taken not to matter.")
    return sentences(*said)


def ranking_table(outcome: Outcome, shown: Sequence[Standing]) -> Table:
    rows, worst = [], min if outcome.higher_is_better else max
    for each in shown:
        title = outcome.titles[each.arm]
        row = {
            "arm": f"{title} ({', '.join(each.marks)})" if each.marks else title,
            "score": score_text(outcome, each.mean),
            "worst run": score_text(outcome, worst(run.score for run in each.runs)),
        }
        row |= figures(outcome, each)
        rows.append(row | {"standing": each.status, "settings": outcome.settings[each.arm]})
    return _table(rows)


def task_table(outcome: Outcome) -> Table:
    rows = []
    for each in outcome.every_task:
        top = next((row for row in each.standings if row.arm == each.pick), None)
        rows.append(
            {
                "task": str(each.task),
                "its own pick": each.with_settings(top.arm) if top else "nothing",
                "score": number(top.mean) if top else "",
                "chance best": "" if each.chance_best is None else chance(each.chance_best),
                "proven": "yes" if each.settled else "no",
            }
        )
    return _table(rows)


def shown_effects(outcome: Outcome, effects: Sequence[Effect]) -> list[Effect]:
    """The user's settings have no row of their own if an arm has the very same."""
    twins = next((row.names for row in outcome.standings if outcome.yours in row.names), ())
    return [each for each in effects if each.arm != outcome.yours or len(twins) < 2]


def verdict_table(outcome: Outcome) -> Table:
    rows = []
    for effect in shown_effects(outcome, list(outcome.comparisons.values())):
        test, interval = effect.test, "unbounded"
        if math.isfinite(test.ci_low + test.ci_high):
            interval = f"{outcome.gap(test.ci_low, '+')} to {outcome.gap(test.ci_high, '+')}"
        row = {
            "arm": outcome.titles[effect.arm],
            f"against {outcome.titles[outcome.baseline]}": effect.word,
            "difference": outcome.gap(test.difference, "+"),
            f"{confidence(outcome.study.alpha)} interval": interval,
            "chance better": "" if effect.chance_better is None else chance(effect.chance_better),
            "adjusted p": f"{test.p_adjusted:.2g}",  # type: ignore[union-attr]
            "runs": effect.runs,
            "probability of improvement": number(test.probability_of_improvement),  # type: ignore[union-attr]
        }
        if outcome.controls:
            control = outcome.controls.get(effect.arm)
            row["against one value"] = control.word if control else ""
        rows.append(row)
    return _table(rows)


def other_scores_table(outcome: Outcome) -> Table:
    """Give the mean of every score that is defined, for each arm with runs of its own."""
    scores = {
        name: by_arm
        for name, by_arm in outcome.scores.items()
        if name != "diverged" and number(mean(by_arm[outcome.baseline])) != "–"
    }
    rows, threshold = [], outcome.results[outcome.baseline].reward_threshold
    for arm, result in outcome.results.items():
        if outcome.originals[arm] != arm:
            continue
        row = {"arm": outcome.titles[arm]}
        for name, by_arm in scores.items():
            row[name] = number(mean(by_arm[arm]))
            if name == "final_return":
                ordered, cut = sorted(by_arm[arm]), len(by_arm[arm]) // 4
                middle = ordered[cut : len(ordered) - cut]
                row["its interquartile mean"] = number(sum(middle) / len(middle))
                row["its worst run"] = number(by_arm[arm].min())
        if threshold is not None:
            reached = f"{reached_threshold(result).any(1).sum()} of {len(result.runs)}"
            row[f"runs that reached {number(threshold)}"] = reached if result.has_curves else ""
        rows.append(row | {"runs that failed": str(result.diverged.sum())})
    return _table(rows)


def settings_table(outcome: Outcome) -> Table:
    trained = [arm for arm in outcome.results if arm not in outcome.study.logs]
    trained = [arm for arm in trained if outcome.study.role(arm) != "rule"]
    rows = []
    for arm in trained[1:]:
        changes = outcome.results[arm].config.changes_from(outcome.results[trained[0]].config)
        what = ", ".join(assignments(changes, 9)) or "nothing"
        rows.append({"arm": arm, f"what it changes in {outcome.titles[trained[0]]}": what})
    return _table(rows)


def diagnoses(outcome: Outcome) -> list[tuple[str, str]]:
    """Return (arms, message). Messages that differ only in their numbers are given once."""
    groups: dict[str, dict[str, str]] = {}
    for each in outcome.every_task:
        for arm, message in each.warnings:
            twin = each.originals[arm]
            name = each.titles[twin if (twin, message) in each.warnings else arm]
            name += f" on {each.task}" if each.task else ""
            groups.setdefault(re.sub(r"[-−+]?\d[\d,.e+-]*", "", message), {})[name] = message
    found = []
    for group in groups.values():
        (first, message), *others = group.items()
        if all(text == message for _, text in others):
            found.append((listed(group), message))
        else:
            found.append((first, f"{message} The same goes for {listed(n for n, _ in others)}."))
    return found


def setup(report: Report, outcome: Outcome) -> str:
    """Say what every arm of a study shares."""
    baseline, said = outcome.results[outcome.baseline], []
    is_trained = report.written is not None and outcome.baseline not in outcome.study.logs
    if baseline.has_curves:
        steps = f"{number(baseline.steps[-1])} {outcome.diagnostics.step_name}"
        said.append(f"A run{f' of {baseline.config.title}' if is_trained else ''} has {steps}.")
    written = report.written.without_schedules() if is_trained and report.written else None
    if written and (base := baseline.config.changes_from(written)):
        settings = ", ".join(assignments(base, 9))
        said.append(f"The baseline sets {settings}.")
    return sentences(*said)
