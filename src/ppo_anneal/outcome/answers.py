"""The answer to each question that the user asked, in a plain sentence. An arm is a question."""

from collections.abc import Iterator

import numpy as np

from ppo_anneal.analysis.formatting import chance, listed, number, sentences
from ppo_anneal.analysis.results import ArmResult, mean
from ppo_anneal.analysis.statistics import mean_interval
from ppo_anneal.analysis.study_scores import RULE_PREFIX
from ppo_anneal.config.project import FINAL_POLICY
from ppo_anneal.outcome.contest import Contest, Direction
from ppo_anneal.outcome.names import is_plural, opening, verb

MOST_ALONE = 3  # with more arms than this, those that have the same answer share a sentence
WITHOUT_CONTROLS = (
    "A fixed value might do as well as the schedule. To find out,"
    ' set "controls: true" in the study.'
)
ADVICE = {
    "better": "It {surely} helps to {action}.",
    "worse": "It {surely} hurts to {action}.",
    "level": "There is {surely} no need to {action}.",
    "open": "It is too early to say whether it helps to {action}.",
}


def answers(contest: Contest) -> list[str]:
    """Any doubt comes first. Then come the user's settings, their rule, and the study's arms."""
    if contest.pick is None:
        return []
    yours, rule = contest.study.named("yours"), contest.study.named("rule")
    found, asked = list(_doubts(contest)), [contest.baseline, str(rule)]
    if yours in contest.comparisons and not contest.says_nothing:
        found.append(_about_yours(contest, str(yours)))
        asked += contest.names_of(str(yours))
    if rule in contest.scores.results and not contest.is_overall:
        found.append(_about_the_rule(contest, str(rule)))
    if not contest.says_nothing and contest.baseline in contest.table.samples:
        arms = [arm for arm in contest.comparisons if arm not in asked]
        found += _about_arms(contest, [arm for arm in arms if arm in contest.table.ranked])
        if (tuned := contest.study.named("tuned_schedule")) in contest.controls:
            found.append(whether_the_schedule_is_needed(contest, str(tuned)))
        elif contest.pick not in contest.controls:  # or else `why` answers it for the pick
            found.append(_about_the_best_schedule(contest, arms))
    return [answer for answer in found if answer]


def _doubts(contest: Contest) -> Iterator[str]:
    for reading, (arm, wins) in contest.doubts.items():
        what = "the pick would be" if wins else "the pick would lose most of its lead over"
        yield f"The pick is in doubt: {reading}, {what} {contest.title(arm)}."
    if any("crashed" in reading for reading in contest.doubts):
        yield "The figures below count those runs as failures. A new job tries them again."
    elif contest.doubts:
        yield "The figures and chances below do not allow for that doubt."


def _speed(contest: Contest, arm: str, other: str) -> bool | None:
    """Say whether the arm wins the tiebreak. It is None unless one of the two is shown to."""
    if contest.race.is_slower(other, arm):
        return True
    return False if contest.race.is_slower(arm, other) else None


def _predicate(contest: Contest, arm: str, other: str, verdict: str, plural: bool) -> str:
    """Such as "is very likely better than constant"."""
    direction, surely = contest.relation(arm, other, verdict)
    be, rival = "are" if plural else "is", contest.title(other)
    if direction == "open":
        return f"cannot be told apart from {rival} yet"
    if direction != "level":
        return sentences(be, surely, direction, "than", rival)
    level = sentences(surely, "tie" if plural else "ties", "with", rival)
    if (is_faster := _speed(contest, arm, other)) is None:
        return level
    return f"{level}, but {contest.on_tiebreak(is_faster, 'your settings' if plural else 'it')}"


def statement(contest: Contest, arm: str, other: str, verdict: str, subject: str = "") -> str:
    """Say how the arm stands to the other, with the figures and the chance."""
    title = contest.title(arm)
    predicate = _predicate(contest, arm, other, verdict, is_plural(title))
    direction, _ = contest.relation(arm, other, verdict)
    said = f"{opening(subject or title)} {predicate}"
    if direction == "level" and _speed(contest, arm, other) is not None:
        return f"{said}: {contest.tiebreak_figures(arm, other)}."
    said += f": {verb(title, 'it scores', 'they score')} {contest.versus(arm, other)}."
    samples, ahead = contest.table.samples, contest.chance_ahead(arm, other)
    if direction == "level" or ahead is None:
        return said
    margin = contest.table.margin
    if direction != "open" and margin and abs(samples[arm].mean - samples[other].mean) < margin:
        return f"{said} That gap is too small to matter."
    if verdict in ("better", "worse") or max(ahead, 1 - ahead) > 0.99:
        return said
    if direction == "worse":
        return f"{said} The chance that it is worse is {chance(1 - ahead)}."
    return f"{said} The chance that it is better is {chance(ahead)}."


def _about_arms(contest: Contest, arms: list[str]) -> Iterator[str]:
    groups: dict[str, list[str]] = {}
    for arm in contest.race.best_first:
        if arm not in arms or (verdict := contest.comparisons[arm].verdict) == "identical":
            continue
        if arm == contest.pick:
            yield statement(contest, arm, contest.baseline, verdict)
        else:
            predicate = _predicate(contest, arm, contest.baseline, verdict, plural=True)
            groups.setdefault(predicate, []).append(arm)
    for predicate, group in groups.items():
        if len(arms) > MOST_ALONE and len(group) > 1:
            yield f"{opening(listed(map(contest.title, group)))} {predicate}."
            continue
        for arm in group:
            yield statement(contest, arm, contest.baseline, contest.comparisons[arm].verdict)


def _about_the_best_schedule(contest: Contest, arms: list[str]) -> str:
    """Say whether it takes the schedule, for the best arm that has controls and that helps."""
    for arm in contest.race.best_first:
        if arm in arms and arm in contest.controls:
            verdict = contest.comparisons[arm].verdict
            if contest.relation(arm, contest.baseline, verdict)[0] == "better":
                return whether_the_schedule_is_needed(contest, arm)
    return ""


def whether_the_schedule_is_needed(contest: Contest, arm: str) -> str:
    control = contest.controls[arm]
    verdict = {"schedule_better": "better", "constant_better": "worse"}.get(
        control.verdict, control.verdict
    )
    direction, surely = contest.relation(arm, control.constant, verdict)
    needed = {
        "better": sentences("The schedule is", surely, "needed."),
        "open": "It is too early to say whether the schedule is needed.",
    }.get(direction, sentences("The schedule is", surely, "not needed for a better result."))
    if control.constant == contest.baseline and contest.study.options.search:  # said already
        return needed
    return f"{needed} {statement(contest, arm, control.constant, verdict)}"


def _about_yours(contest: Contest, yours: str) -> str:
    baseline, verdict = contest.baseline, contest.comparisons[yours].verdict
    if verdict == "identical":
        return ""
    if yours not in contest.table.samples or baseline not in contest.table.samples:
        why = contest.scores.not_ranked.get(yours) or contest.scores.not_ranked[baseline]
        return f"Your settings cannot be compared with {contest.title(baseline)}, because {why}."
    direction, surely = contest.relation(yours, baseline, verdict)
    said = statement(contest, yours, baseline, verdict, contest.with_settings(yours))
    if not contest.scores.is_trained(baseline):  # its settings are not known
        return said
    if direction == "level" and (is_faster := _speed(contest, yours, baseline)) is not None:
        direction, surely = "better" if is_faster else "worse", ""
    said = f"{_advice(contest, yours, direction, surely)} {said}"
    if direction != "better" or not contest.scores.results[yours].config.scheduled():
        return said
    if yours not in contest.controls:
        return f"{said} {WITHOUT_CONTROLS}"
    return f"{said} {whether_the_schedule_is_needed(contest, yours)}"


def _advice(contest: Contest, yours: str, direction: Direction, surely: str) -> str:
    results, control = contest.scores.results, contest.controls.get(yours)
    if direction == "better" and control and control.verdict == "constant_better":
        return "Hold one value throughout, rather than a schedule."
    action = _action(contest, results[yours])
    if direction == "level" and contest.has_role(str(contest.pick), "yours"):
        return sentences("It", surely, f"makes no difference whether you {action}.")
    if direction == "worse" and not surely:
        return f"Don't {action}."
    return " ".join(ADVICE[direction].format(surely=surely, action=action).split())


def _action(contest: Contest, arm: ArmResult) -> str:
    """Say what the arm does that the baseline does not, as a verb phrase."""
    baseline = contest.scores.results[contest.baseline].config
    actions, theirs = [], baseline.schedules()
    for name, schedule in arm.config.scheduled().items():
        if schedule == theirs.get(name):
            continue
        words = contest.scores.diagnostics.words_for(name, arm.config)
        start, end = schedule.at(schedule.warmup) or 0, schedule.at(1) or 0
        if schedule.target_kl:
            to_do = "adapt"
        elif schedule.forms == ["warmup"]:
            to_do = "warm up"
        elif end == start:
            to_do = "schedule"
        else:
            to_do = words.to_lower if end < start else words.to_raise
        actions.append(f"{to_do} {words.noun}")
    changes = arm.config.changes_from(baseline)
    if others := [key for key in changes if not key.startswith("schedule.")]:
        actions.append(f"change {listed(others)}")
    return listed(actions or ["drop the baseline's schedule"])


def best_policy(contest: Contest) -> str | None:
    """Return the pick, or if that is the user's rule, the best of the arms that were trained."""
    ranked = [str(contest.pick), *contest.race.best_first]
    return next((arm for arm in ranked if contest.study.role(arm) != "rule"), None)


def _about_the_rule(contest: Contest, rule: str) -> str:
    """Set the best policy against the rule on the same episodes.

    Several seeds give an interval for the settings. One seed gives one for that policy alone.
    """
    arm = best_policy(contest)
    if arm is None:
        return ""
    result = contest.scores.results[contest.scores.originals[arm]]
    tables = [run.table("evaluate") for run in result.runs]
    by_seed = [table["return"] - table[f"{RULE_PREFIX}return"] for table in tables]
    by_seed = [leads for leads in by_seed if len(leads) and np.isfinite(leads).all()]
    if not by_seed:
        return ""
    leads = by_seed[0] if len(by_seed) == 1 else np.array([each.mean() for each in by_seed])
    low, high = mean_interval(leads, contest.study.alpha)
    policy = "the policy" + (" of " if len(by_seed) == 1 else " trained with ") + contest.title(arm)
    winner, loser = (policy, "your rule") if leads.mean() > 0 else ("your rule", policy)
    beats = "beats" if low * high > 0 else "may beat"
    is_ranked = contest.scores.metric == FINAL_POLICY and rule in contest.table.ranked
    if len(by_seed) > 1 and is_ranked and contest.odds:  # then it must agree with the chances
        low, high = contest.odds.likely_lead(arm, rule)
        direction, surely = contest.relation(arm, rule, "inconclusive")
        beats = f"{surely} beats" if direction in ("better", "worse") else "may beat"
    low, high = sorted(np.array([low, high]) * (1 if leads.mean() > 0 else -1))
    interval = f" (very likely {number(low)} to {number(high)})" if np.isfinite(low) else ""
    said = (
        f"On the same episodes, {winner} {beats} {loser} by {number(abs(leads.mean()))} in"
        f" return{interval}."
    )
    for column in result.column_names("evaluate"):
        if f"{RULE_PREFIX}{column}" in result.column_names("evaluate") and column != "return":
            ours, rules = (result.per_seed("evaluate", c) for c in (column, RULE_PREFIX + column))
            said += (
                f" The mean {column.removeprefix('info/')} is {number(mean(ours))} with the policy,"
                f" and {number(mean(rules))} with your rule."
            )
    return said
