"""The pick in words: what to use, what that risks, why it won, and what more runs would buy."""

import math

import numpy as np

from ppo_anneal.analysis.formatting import (
    chance,
    confidence,
    counted,
    listed,
    number,
    rounded_up,
    sentences,
)
from ppo_anneal.analysis.odds import expected_mean
from ppo_anneal.analysis.results import mean
from ppo_anneal.analysis.scores import metric_for
from ppo_anneal.analysis.statistics import unseen_rate
from ppo_anneal.config.project import FINAL_POLICY
from ppo_anneal.outcome.answers import WITHOUT_CONTROLS, whether_the_schedule_is_needed
from ppo_anneal.outcome.contest import Contest
from ppo_anneal.outcome.names import YOUR_SETTINGS, opening, verb

A_FEW_RUNS = 8
SAME_TIME = 1.6  # a ratio of times within this may be the machine's noise


def is_alone(contest: Contest) -> bool:
    """Whether this is no study, but the user's settings with nothing to set them against."""
    options = contest.study.options
    return len(contest.scores.results) == 1 and not (options.arms or options.search)


def headline(contest: Contest) -> str:
    if is_alone(contest):
        result = contest.scores.results[contest.baseline]
        subject = f"Your settings ({result.config.describe_schedules() or 'no schedule'})"
        if result.diverged.all():
            return f"{subject} failed in every run."
        score = metric_for([result], FINAL_POLICY)
        value = number(mean(contest.scores.scores_by(score)[result.name]))
        return f"{subject} scored {value}, which is {contest.scores.kinds[score].meaning}."
    if contest.pick is None:
        return "There is nothing to ship."
    if contest.learned_nothing:
        return "Nothing was learned."
    if contest.says_nothing and len(contest.table.ranked) > 1:
        return "These runs cannot tell the arms apart."
    advice = f"Ship {contest.title(contest.pick)}"
    if contest.has_role(contest.pick, "rule"):
        advice = "Keep your rule"
    elif contest.has_role(contest.pick, "yours"):
        advice = "Ship your settings" if contest.study.named("rule") else "Keep your settings"
    return f"{advice}." if contest.settled else f"{advice}, for now."


def regrets(contest: Contest) -> tuple[float, float] | tuple[None, None]:
    """Return the pick's expected and likely regret. Neither is above what the bound has shown."""
    if not contest.odds or not contest.pick:
        return None, None
    odds, pick = contest.odds, contest.pick
    expected = min(odds.expected_regret(pick), contest.bound)
    return expected, max(expected, min(odds.likely_regret(pick), contest.bound))


def risk(contest: Contest) -> str:
    """The strict bound leads if it settles the study. Otherwise the odds do."""
    table, pick, arms = contest.table, contest.pick, len(contest.table.ranked)
    if is_alone(contest):
        return "To compare them with others, add a study that has no tasks and is not pinned."
    if pick is None:
        reasons = {why for part in contest.parts for why in part.not_ranked.values()}
        if not reasons:
            return "No arm has a run on every task yet."
        return f"In each arm, {' or '.join(sorted(reasons))}."
    if contest.learned_nothing:
        return (
            "No arm ends above where its learning curve began, so no arm is shown to be better"
            f" than another. Check the reward, or raise"
            f" {contest.scores.diagnostics.length_setting}."
        )
    if arms == 1:
        return "It is the only arm that can be ranked."
    if contest.says_nothing:
        return (
            f"Every run scored {number(table.sign * table.best_run)}. Either nothing was learned,"
            " or every arm reaches the most that there is. Log a learning curve to tell which."
        )
    if contest.settled:
        claim = f"It is at least as good as any of the {arms} arms that were tried"
        if contest.bound > 0:
            bound = contest.amount(rounded_up(contest.bound))
            claim = f"None of the {arms} arms that were tried is better by more than {bound}"
        return (
            f"{claim}. That is {confidence(table.alpha)} sure, unless an arm has rare luck, good or"
            " bad, that no run has shown."
        )
    expected, likely = regrets(contest)
    if expected is None or likely is None:
        return (
            f"It leads the {arms} arms, but one run of each cannot tell how another seed would end."
        )
    among = "the better of the two arms" if arms == 2 else f"the best of the {arms} arms"
    best = chance(contest.chance_best(pick) or 0)
    cost = (
        f"By choosing it you can expect to lose {contest.amount(expected)} against the best arm,"
        f" and very likely no more than {contest.gap(rounded_up(likely))}."
    )
    if likely > table.best_run - table.samples[pick].mean:  # no rival could gain that much
        cost += " The main risk is that its own runs were lucky."
    if likely <= (table.margin or 0):
        cost = f"It is very likely within {contest.amount(table.margin or 0)} of the best arm."
    return sentences(
        f"The chance that it is {among} is {best}.",
        cost,
        _what_more_would_buy(contest, pick, expected),
        _what_may_be_missed(contest, pick),
    )


def _what_more_would_buy(contest: Contest, pick: str, expected: float) -> str:
    assert contest.odds
    if expected <= (contest.table.margin or 0) / 2:
        return ""
    count = max(A_FEW_RUNS, len(contest.table.samples[pick]))
    rivals = [arm for arm in contest.table.ranked if arm != pick]
    preferred = None if contest.race.pick.reason == "ahead" else pick
    after = contest.odds.regret_after(contest.odds.next_runs(pick, rivals, count), preferred)
    if after >= 0.9 * expected:
        return f"Another {count} runs would change that little."
    return f"Another {count} runs would cut the expected loss to about {contest.gap(after)}."


def _what_may_be_missed(contest: Contest, pick: str) -> str:
    sample = contest.table.samples[pick]
    if not sample.can_fail or sample.has_failures:
        return ""
    if contest.table.sees_failures(len(sample), contest.race.claims):
        return ""
    one_in = round(1 / unseen_rate(len(sample), 0.5))
    runs = counted(len(sample), "run")
    return f"Its {runs} would miss a failure that strikes one run in {one_in} half of the time."


def why(contest: Contest) -> str:
    """Say what the pick is, and what it won by."""
    pick = contest.pick
    if pick is None or is_alone(contest) or contest.says_nothing:
        return ""
    if contest.has_role(pick, "rule"):
        return (
            "To beat it, train for longer, or start from it: the command ppo-anneal record"
            " --reference makes a dataset for pretrain.method = imitation."
        )
    settings, what = contest.settings(pick), ""
    if contest.has_role(pick, "yours") and contest.study.role(pick) != "yours":
        what = f"The pick is the arm {contest.with_settings(pick)}."
    elif settings:
        what = f"The pick has {settings}."
    return sentences(
        what,
        _why_among_ties(contest, pick),
        _why_not_the_fastest(contest, pick),
        _whether_it_needs_its_schedule(contest, pick),
        _time_beside_yours(contest, pick),
    )


def _why_among_ties(contest: Contest, pick: str) -> str:
    race, choice = contest.race, contest.race.pick
    slower = [arm for arm in choice.close if race.is_slower(arm, pick)]
    others = [arm for arm in choice.close if arm != pick and arm not in slower]
    if choice.reason == "simplest" and others:
        simple = "is at least as simple" if contest.scores.is_trained(pick) else "comes first"
        if race.mean(pick) > max(map(race.mean, others)):
            simple = "is a little ahead"
        if contest.has_role(pick, "yours"):
            simple = "needs no change"
        tied = listed(map(contest.title, others))
        return f"It scores about the same as {tied}, and it {simple}."
    if slower:
        return (
            f"It scores about the same as {contest.title(slower[0])}, but it"
            f" {contest.on_tiebreak(True)}: {contest.tiebreak_figures(pick, slower[0])}."
        )
    top = race.best_first[0]
    is_safer = expected_mean(contest.table, pick) > expected_mean(contest.table, top)
    if is_safer and race.mean(top) > race.mean(pick):
        return (
            f"{opening(contest.title(top))} scored more, but on so few runs that a failure could"
            " undo it."
        )
    return ""


def _why_not_the_fastest(contest: Contest, pick: str) -> str:
    """If the pick won on the tiebreak and another arm does better still, say why that one lost."""
    race, tiebreak = contest.race, contest.table.tiebreak
    faster = [arm for arm in race.arms if race.is_slower(pick, arm)]
    if not faster or not tiebreak or race.pick.reason != "tiebreak":
        return ""
    arm = max(faster, key=lambda each: tiebreak.samples[each].mean)
    title, gains = contest.title(arm), np.sort(contest.table.samples[arm].gains)
    said = (
        f"{opening(title)} {contest.on_tiebreak(True, title)} still, but"
        f" {verb(title, 'ends', 'end')} worse: {contest.versus(arm, pick)}"
    )
    if gains[1:].mean() >= race.mean(pick) - race.margin:
        return f"{said}. One bad run makes that gap."
    return f"{said}."


def _whether_it_needs_its_schedule(contest: Contest, pick: str) -> str:
    """A search and the user's own settings have had their answers already."""
    if contest.study.options.search or contest.has_role(pick, "yours") or pick == contest.baseline:
        return ""
    if pick in contest.controls:
        return whether_the_schedule_is_needed(contest, pick)
    return WITHOUT_CONTROLS if contest.scores.results[pick].config.scheduled() else ""


def _seconds(contest: Contest, arm: str) -> float | None:
    return (contest.circumstances.run_seconds or {}).get(contest.scores.results[arm].arm.label)


def _time_beside_yours(contest: Contest, pick: str) -> str:
    if not contest.study.options.search or contest.is_overall or pick == contest.baseline:
        return ""
    ours, yours = _seconds(contest, pick), _seconds(contest, contest.baseline)
    if not ours or not yours:
        return ""
    if 1 / SAME_TIME < ours / yours < SAME_TIME:
        return "It takes about as long to train as your settings."
    return f"It takes about {float(f'{ours / yours:.2g}'):g}× as long to train as your settings."


def to_settle(contest: Contest) -> str:
    """Say what the strict bound is, and what it would take to bring it within the margin.

    Seeds that are added by hand would be tested twice, so this points to `max_seeds`.
    """
    if not contest.pick or contest.doubts:
        return ""
    if not math.isfinite(contest.bound) or contest.bound <= contest.race.margin:
        return ""
    race, study = contest.race, contest.study
    state = (
        "The pick is not proven yet. A proof must hold even if the runs so far were very unusual,"
        " so it shows only that no arm is better by more than"
        f" {contest.amount(rounded_up(contest.bound))}."
    )
    needs = race.runs_to_settle(contest.pick) or race.runs_to_settle(race.best_first[0])
    if not needs:
        return f"{state} The arms are too close for more runs to prove it: set a wider margin."
    seeds = max(needs.values())
    logged = [arm for arm in needs if arm in study.logs and not contest.scores.is_trained(arm)]
    if not study.arms or any(needs[arm] > race.runs(arm) for arm in logged):
        return f"{state} About {seeds:,} runs of each of the leading arms would prove it."
    runs = sum(
        max(0, count - len(part.table.samples[arm]))
        for arm, count in needs.items()
        for part in contest.parts
        if part.is_trained(arm)
    )
    cost = f"about {counted(runs, 'more run')}"
    if known := [seconds for arm in needs if (seconds := _seconds(contest, arm))]:
        minutes = runs * float(np.mean(known)) / contest.circumstances.workers / 60
        cost += f", or {counted(max(1, round(float(f'{minutes:.1g}'))), 'minute')}"
    flag = f" (--max-seeds {seeds} in ppo-anneal search)" if study.options.search else ""
    steps = []
    if not study.has_budget or seeds > (study.options.max_seeds or 0):
        steps.append(f'set "max_seeds: {seeds}" in the study{flag}')
    if study.has_budget:
        steps.append(f"raise {'max_runs' if study.options.max_runs else 'max_hours'}")
    return f"{state} To prove it, {' and '.join(steps)}. That takes {cost}."


def status(contest: Contest, arm: str) -> str:
    """Say in a few words how an arm stands beside the pick."""
    pick, race = str(contest.pick), contest.race
    if arm == pick:
        return "pick"
    if contest.says_nothing:
        return "no better"
    is_close = race.mean(arm) >= race.mean(pick) - race.margin
    if is_close and race.is_slower(arm, pick):
        return contest.on_tiebreak(False)
    speeds = contest.table.tiebreak.samples if contest.table.tiebreak else {}
    is_compared = race.pick.reason == "tiebreak" and arm in speeds
    if is_close and is_compared and speeds[arm].mean < speeds[pick].mean:
        return f"may {contest.on_tiebreak(False, YOUR_SETTINGS)}"
    if is_close and not race.is_behind(arm, pick):
        return "about as good"
    if not contest.settled and (not contest.odds or contest.odds.chance_best(arm) >= 0.05):
        return "could still be best"
    return "behind"
