"""Reasons to think twice before shipping the pick."""

from collections.abc import Iterator, Sequence

import numpy as np

from ppo_anneal.analysis.formatting import assignments, counted, listed, number
from ppo_anneal.analysis.race import Race
from ppo_anneal.analysis.repeats import repeats_of
from ppo_anneal.analysis.results import mean
from ppo_anneal.analysis.scores import metric_for
from ppo_anneal.analysis.statistics import mean_interval
from ppo_anneal.config.project import FINAL_POLICY
from ppo_anneal.outcome.answers import best_policy
from ppo_anneal.outcome.contest import Contest
from ppo_anneal.outcome.diagnosis import other_measure

Notices = Iterator[str]
OUTLIER = 3  # deviations of the other runs


def compared_early(contest: Contest, pick: str) -> Notices:
    """Runs that exist are cut to the length of the shortest arm."""
    results = [result for result in contest.scores.results.values() if result.has_curves]
    if longest := max((run.cut_from for result in results for run in result.runs), default=0):
        shortest = min(results, key=lambda result: max(run.cut_from for run in result.runs))
        yield (
            f"The arms are compared over only their first {number(shortest.steps[-1])}"
            f" {contest.scores.diagnostics.step_name}, where {contest.title(shortest.name)} ends."
            f" Other runs go on to {number(longest)}, and may end otherwise."
        )


def repeated_runs(contest: Contest, pick: str) -> Notices:
    repeating = {
        result.name: result
        for part in contest.parts
        for result in part.results.values()
        if repeats_of(result)
    }
    if repeating:
        run = repeats_of(next(iter(repeating.values())))[0]
        yield (
            f"Runs of {listed(map(contest.title, repeating))} repeat one another exactly ({run.id}:"
            f" {run.note}), so they count once. The trainer probably ignores the run's seed: it may"
            " set a fixed one, or load one with a checkpoint. Copied logs do the same."
        )


def one_run_makes_the_lead(contest: Contest, pick: str) -> Notices:
    """One run is far from all others, and three quarters of the lead go if it is left out."""
    race = contest.race
    if contest.settled or len(race.arms) < 2 or race.best_first[0] != pick:
        return
    rival = race.best_first[1]
    ours, theirs = (np.sort(contest.table.samples[arm].gains) for arm in (pick, rival))
    lead = ours.mean() - theirs.mean()
    if lead <= race.margin or min(len(ours), len(theirs)) < 3:
        return
    for arm, odd, rest, others in (
        (pick, ours[-1], ours[:-1], theirs),
        (rival, theirs[0], theirs[1:], ours),
    ):
        spread = np.concatenate([rest - rest.mean(), others - others.mean()]).std(ddof=1)
        remains = (rest.mean() - others.mean()) * (1 if arm == pick else -1)
        if remains <= lead / 4 and abs(odd - rest.mean()) > OUTLIER * spread:
            score = "" if contest.is_overall else f" that scored {number(contest.table.sign * odd)}"
            side = "behind" if remains < 0 else "ahead of"
            yield (
                f"One run makes the lead. Without the run of {contest.title(arm)}{score}, the pick"
                f" would be {contest.amount(abs(remains))} {side} {contest.title(rival)}."
            )
            return


def final_policy_disagrees(contest: Contest, pick: str) -> Notices:
    scores = contest.scores
    final = metric_for(list(scores.results.values()), FINAL_POLICY)
    if final == scores.metric or final not in scores.kinds:
        return
    table = contest.everything.overall_by(final) if contest.is_overall else scores.table_by(final)
    rival = Race(table).shown_ahead_of(pick)
    if rival and contest.study.role(rival) != "rule":
        yield (
            f"The final policy disagrees: {contest.title(rival)} ends better"
            f" ({contest.versus(rival, pick, table)}). This pick is by"
            f" {scores.kinds[scores.metric].meaning} ({scores.metric}), as the study declares. To"
            f" pick the best policy, set the metric to {final}."
        )


def failed_runs(contest: Contest, pick: str) -> Notices:
    results = [part.results[part.originals[pick]] for part in contest.parts]
    failed = np.concatenate([result.diverged for result in results])
    if failed.any():
        yield f"{failed.sum()} of its {len(failed)} runs failed. Its score counts them as failures."


def failed_candidates(contest: Contest) -> Notices:
    rows = contest.candidates
    if failed := [row for row in rows if row.get("failure")]:
        tunables = [t for t in contest.study.tunables(contest.scores.task) if t.key in failed[0]]
        first = {each.name: failed[0][each.key] for each in tunables if len(each.choices) != 1}
        count = "Every candidate" if len(failed) == len(rows) else counted(len(failed), "candidate")
        yield (
            f"{count} failed, and lost. The first had {', '.join(assignments(first))}:"
            f" {failed[0]['failure']}."
        )


def unconfirmed_search(contest: Contest, pick: str) -> Notices:
    """A search that was stopped has a best candidate, though no run has judged it."""
    if not contest.lacks_search_winner:
        return
    if not contest.circumstances.candidates:
        yield "The search has not finished a single candidate, so nothing was tuned."
    for row in contest.candidates:
        if row["chosen"] and row["score"] is not None:
            settings = {
                key: value for key, value in row.items() if "." in key and value is not None
            }
            yield (
                f"The search's best {row['side']} so far is estimated to score"
                f" {number(row['score'])}, which no fresh run has confirmed yet. It has"
                f" {', '.join(assignments(settings))}."
            )


def scored_differently(contest: Contest, pick: str) -> Notices:
    if not contest.is_overall and contest.scores.is_trained(pick):
        yield from other_measure(contest.scores, contest.scores.results[pick])


def no_better_than_yours(contest: Contest, pick: str) -> Notices:
    """An arm may win in its own study, and still not reach what the user has."""
    yours, scores = contest.circumstances.yours, contest.scores
    if not yours or contest.study.options.tasks or scores.metric != FINAL_POLICY:
        return
    config = scores.results[pick].config
    if not scores.is_trained(pick) or not scores.diagnostics.same_task(config, yours.config):
        return
    if any(result.config == yours.config for result in scores.results.values()):
        return  # the study has ranked those very settings
    theirs = float(mean(yours.per_seed("evaluate", "return")))
    if contest.race.mean(pick) <= theirs + contest.race.margin:
        yield f"That holds within this study only: your settings already score {number(theirs)}."


def still_improving(contest: Contest, pick: str) -> Notices:
    """The best policy's return rose from the third quarter of the run to the last, beyond its
    noise, and by more than lies between the best and the worst arm."""
    scores, name = contest.scores, best_policy(contest)
    if contest.is_overall or name is None or len(contest.table.ranked) < 2:
        return
    arm = scores.results[scores.originals[name]]
    if not arm.has_curves or len(arm.steps) < 4:
        return
    metric = scores.metric
    if not scores.kinds[metric].is_return:
        metric = metric_for(list(scores.results.values()), FINAL_POLICY)
    by_arm = scores.scores_by(metric)
    if (by_arm[arm.name] == by_arm[arm.name].max()).mean() > 0.5:  # the score is at its ceiling
        return
    quarter, curves = len(arm.steps) // 4, arm.returns[~arm.diverged]
    rise = curves[:, -quarter:].mean(1) - curves[:, -2 * quarter : -quarter].mean(1)
    spread = np.ptp([mean(by_arm[scores.originals[each]]) for each in contest.table.ranked])
    if rise.mean() > spread and mean_interval(rise, contest.study.alpha)[0] > 0:
        yield (
            f"Training was still improving: the return of {contest.title(name)} rose by"
            f" {number(rise.mean())} in the last quarter, and no two arms differ by more than"
            f" {number(spread)}. Training longer may gain more than this choice does: raise"
            f" {scores.diagnostics.length_setting}."
        )


def kept_runs(contest: Contest) -> Notices:
    """`ppo-anneal keep` has had these reused across a change."""
    results = [result for part in contest.parts for result in part.results.values()]
    yield from dict.fromkeys(said for each in results for said in each.facts.get("kept", ()))


ABOUT_THE_PICK = (
    compared_early,
    repeated_runs,
    one_run_makes_the_lead,
    final_policy_disagrees,
    failed_runs,
    unconfirmed_search,
    scored_differently,
    no_better_than_yours,
    still_improving,
)


def notices(contest: Contest) -> list[str]:
    found = []
    if contest.pick:
        found = [notice for check in ABOUT_THE_PICK for notice in check(contest, contest.pick)]
    return [*found, *failed_candidates(contest), *kept_runs(contest)]


def about_tasks(main: Contest, tasks: Sequence[Contest]) -> Notices:
    """Say what the reader of the study's own pick must know of the single tasks."""
    if main.pick is None:
        return
    longest = [each for each in tasks if each.scores.task in main.study.longest_tasks]
    verdicts = {str(each.scores.task): each.comparisons.get(main.pick) for each in longest}
    if worse := [task for task, test in verdicts.items() if test and test.verdict == "worse"]:
        yield f"On {listed(worse)}, though, it is worse than {main.title(main.baseline)}."
    unsettled = [str(each.scores.task) for each in tasks if each.pick and not each.settled]
    if main.settled and unsettled:
        yield f"The pick for {listed(unsettled)} alone is not proven."
    for each in longest:
        if each.pick is None:
            continue
        if each.has_role(each.pick, "rule"):
            yield f"On {each.scores.task}, your rule is the pick."
        for notice in final_policy_disagrees(each, each.pick):
            yield f"On {each.scores.task}, the pick is {each.title(each.pick)}. {notice}"
    if len(main.study.options.lengths) > 1:
        if not main.is_overall:
            longest.append(main)
        for each in longest:
            yield from _about_lengths(each, tasks)


def _about_lengths(longest: Contest, tasks: Sequence[Contest]) -> Notices:
    """Another pick is no change until the shorter run's pick is shown to fall behind."""
    lengths = longest.study.lengths
    declared, most = lengths[str(longest.scores.task)]
    picks = {lengths[str(each.scores.task)]: each.pick for each in (*tasks, longest)}
    shorter = {length.times: pick for length, pick in picks.items() if length.of == declared}
    subject = f"On {declared}, the answer" if declared else "The answer"
    if longest.pick is None or any(arm not in longest.table.samples for arm in shorter.values()):
        return
    others = {times: str(arm) for times, arm in shorter.items() if arm != longest.pick}
    if not others:
        same = listed(f"{times:g}×" for times in sorted(shorter))
        yield f"{subject} did not change with the length: it is the same at {same}."
        return
    overtaken = [times for times, arm in others.items() if longest.race.shown_ahead_of(arm)]
    times = (overtaken or list(others))[0]
    facts = (
        f"the pick at {times:g}× is {longest.title(others[times])}, which at {most:g}× scores"
        f" {longest.versus(others[times], longest.pick)}"
    )
    if overtaken:
        yield f"{subject} changed with the length: {facts}."
    else:
        yield f"{subject} is not shown to change with the length: {facts}."
