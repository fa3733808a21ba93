"""Take a study's runs so far to its `Outcome`."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ppo_anneal.analysis.diagnostics import Diagnostics
from ppo_anneal.analysis.formatting import listed
from ppo_anneal.analysis.race import Race
from ppo_anneal.analysis.results import ArmResult
from ppo_anneal.analysis.statistics import mean_interval
from ppo_anneal.analysis.study_scores import StudyScores
from ppo_anneal.analysis.task_scores import TaskScores
from ppo_anneal.analysis.verdicts import ArmComparison, compare_arms, compare_controls
from ppo_anneal.config.project import CONFIGURED, Study
from ppo_anneal.outcome import effects, notices, pick
from ppo_anneal.outcome.answers import answers
from ppo_anneal.outcome.contest import Circumstances, Contest
from ppo_anneal.outcome.diagnosis import warnings_of
from ppo_anneal.outcome.doubts import other_readings, what_changes
from ppo_anneal.outcome.names import YOUR_SETTINGS
from ppo_anneal.outcome.outcome import Dot, Outcome, Standing
from ppo_anneal.outcome.remarks import remarks_on


def decide(
    study: Study,
    results: Sequence[ArmResult],
    diagnostics: Diagnostics,
    circumstances: Circumstances | None = None,
) -> Outcome:
    """Return the study's pick, its odds and bound, the verdicts, and all of that in words.

    `results` holds the runs of every arm and control on every task, of which there is at least one.
    If the study has tasks, the outcome has each task's own under `tasks`.
    """
    circumstances = circumstances or Circumstances()
    everything = StudyScores(study, results, diagnostics)
    readings = {
        words: StudyScores(study, each, diagnostics) for words, each in other_readings(results)
    }
    contests = list(_contests(everything, readings, circumstances))
    main = contests[-1]
    if not everything.has_overall:
        main = next(each for each in contests if each.scores is everything.averaged[0])
    others = [contest for contest in contests if contest is not main]
    outcome = _outcome(main)
    remarks = [*outcome.remarks, *circumstances.remarks]
    if waiting := [arm.label for arm in everything.waiting]:
        remarks.insert(0, f"No run has finished for {listed(waiting)}.")
    return replace(
        outcome,
        notices=[
            *filter(None, [circumstances.stopped]),
            *outcome.notices,
            *notices.about_tasks(main, others),
        ],
        remarks=remarks,
        tasks=[_outcome(contest) for contest in others],
    )


def _contests(
    everything: StudyScores, readings: dict[str, StudyScores], circumstances: Circumstances
) -> Iterator[Contest]:
    """Yield one for each task, and then any over all tasks. Their verdicts share α."""
    tables = [table for _, table in everything.tables]
    families = [tables]
    if everything.has_overall and len(everything.averaged) == 1:  # it repeats that task's tests
        families = [tables[:-1], tables[-1:]]
    names = dict.fromkeys(arm for scores in everything.tasks.values() for arm in scores.arms)
    baseline, *arms = sorted(names, key=everything.study.place_of)
    comparisons = [each for family in families for each in compare_arms(family, baseline, arms)]
    controls = [each for family in families for each in compare_controls(family)]
    for index, (parts, table) in enumerate(everything.tables):
        is_overall, task = index == len(everything.tasks), parts[0].task
        other_tables = {
            name: reread.overall if is_overall else reread.tasks[task].table
            for name, reread in readings.items()
            if is_overall or task in reread.tasks
        }
        tests = {
            arm: _completed(test, arm, parts)
            for arm, test in comparisons[index].items()
            if all(arm in part.results for part in parts) and arm != parts[0].baseline
        }
        race = Race(table)
        changes = {words: what_changes(race, other) for words, other in other_tables.items()}
        doubts = {words: change for words, change in changes.items() if change}
        yield Contest(
            everything, parts, race, is_overall, tests, controls[index], doubts, circumstances
        )


def _completed(test: ArmComparison, arm: str, parts: Sequence[TaskScores]) -> ArmComparison:
    if any(arm in part.not_comparable(part.metric) for part in parts):
        return replace(test, verdict="not_comparable")
    if len(parts) > 1 and not math.isnan(test.difference):
        # It is the mean over the tasks, as in Agarwal et al. (2021).
        each = [compare_arms([part.table], part.baseline, [arm])[0][arm] for part in parts]
        share = np.mean([one.probability_of_improvement for one in each])
        return replace(test, probability_of_improvement=float(share))
    return test


def _outcome(contest: Contest) -> Outcome:
    scores, table, race, picked = contest.scores, contest.table, contest.race, contest.pick
    expected, likely = pick.regrets(contest)
    rivals = [arm for arm in table.ranked if arm != picked]
    tiebreak_told = picked and any(race.is_slower(arm, picked) for arm in race.pick.close)
    is_alone, names = pick.is_alone(contest), [*scores.results, *table.samples]
    has_yours = CONFIGURED in scores.results and contest.study.role(CONFIGURED) == "yours"
    every_score = {}
    if not contest.is_overall:
        every_score = {name: scores.scores_by(name) for name in scores.kinds}
    return Outcome(
        study=contest.study,
        task=None if contest.is_overall else scores.task,
        is_overall=contest.is_overall,
        is_alone=is_alone,
        title="Your settings" if is_alone else contest.study.name + _place(contest),
        metric=scores.metric,
        tiebreak=scores.tiebreak if tiebreak_told else None,
        margin=table.margin,
        pick=picked,
        reason=race.pick.reason if picked else "nothing",
        has_settings_to_use=bool(picked and scores.is_trained(picked)) and not is_alone,
        chance_best=contest.chance_best(picked) if picked else None,
        expected_regret=expected,
        likely_regret=likely,
        regret_bound=contest.bound,
        settled=contest.settled,
        tied=[arm for arm in rivals if not race.is_behind(arm, str(picked))],
        standings=_standings(contest),
        comparisons={arm: effects.against_baseline(contest, arm) for arm in contest.comparisons},
        controls={arm: effects.against_constant(contest, arm) for arm in contest.controls},
        answers=answers(contest),
        headline=pick.headline(contest),
        risk=pick.risk(contest),
        why=pick.why(contest),
        notices=notices.notices(contest),
        remarks=list(remarks_on(contest)),
        to_settle=pick.to_settle(contest),
        warnings=[] if contest.is_overall else warnings_of(scores),
        baseline=scores.baseline,
        yours=CONFIGURED if has_yours else None,
        results=scores.results,
        originals=scores.originals,
        titles={arm: contest.title(arm) for arm in names},
        settings={arm: contest.settings(arm) for arm in names},
        constants={arm: list(names) for arm, names in table.constants.items()},
        scores=every_score,
        kinds=scores.kinds,
        span=scores.span(scores.metric),
        diagnostics=scores.diagnostics,
        candidates=contest.candidates,
        importances=contest.importances,
    )


def _place(contest: Contest) -> str:
    """Such as " on pendulum". It is empty in a study without tasks."""
    study, task = contest.study, contest.scores.task
    if contest.is_overall:
        length = f", at {max(study.options.lengths):g}× the length" if study.lengths else ""
        return f" over all tasks{length}"
    if task and task in study.lengths:
        declared, times = study.lengths[task]
        where = f" on {declared}" if declared else ""
        return f"{where} at {times:g}× the length"
    return f" on {task}" if task else ""


def _standings(contest: Contest) -> list[Standing]:
    """The best mean comes first. Among equal means the pick does, and then the tiebreak's order."""
    table, tiebreaks = contest.table, contest.table.tiebreak
    zero = table.samples[contest.pick].mean if contest.pick and contest.is_overall else 0.0

    def tiebreak_gain(arm: str) -> float:
        return tiebreaks.samples[arm].mean if tiebreaks and arm in tiebreaks.samples else math.nan

    def place(arm: str) -> tuple[float, bool, float]:
        return -table.samples[arm].mean, arm != contest.pick, -np.nan_to_num(tiebreak_gain(arm))

    standings = []
    for arm in sorted(table.ranked, key=place):
        sample, names = table.samples[arm], contest.names_of(arm)
        values = table.sign * (sample.gains - zero)
        failed = contest.scores.results[contest.scores.originals[arm]].diverged
        dots = [Dot("a seed", value, False) for value in values.tolist()]
        if not contest.is_overall:
            dots = list(map(Dot, map(str, sample.ids), values.tolist(), failed.tolist()))
        marks = ["baseline"] if contest.baseline in names else []
        if contest.has_role(arm, "yours") and contest.study.role(arm) != "yours":
            marks.append(YOUR_SETTINGS)
        standing = Standing(
            arm,
            names,
            marks,
            float(values.mean()),
            float(values.std(ddof=1)) if len(values) > 1 else 0.0,
            mean_interval(values, table.alpha),
            dots,
            contest.chance_best(arm),
            tiebreak_gain(arm) * (tiebreaks.sign if tiebreaks else 1),
            pick.status(contest, arm),
            effects.effects_of_schedules(contest, arm),
        )
        standings.append(standing)
    return standings
