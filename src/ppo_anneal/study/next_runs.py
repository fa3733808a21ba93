"""Choose what a study runs next: the arms whose further runs could change a pick."""

from collections import Counter
from collections.abc import Sequence

from ppo_anneal.analysis.race import Race
from ppo_anneal.analysis.repeats import repeats_of
from ppo_anneal.analysis.score_table import ScoreTable
from ppo_anneal.analysis.study_scores import StudyScores
from ppo_anneal.analysis.task_scores import TaskScores
from ppo_anneal.study.study_arms import Key

# Under a budget, a round has at least so many runs, or else this share of the runs so far. Neither
# depends on the workers, so that the results do not.
SMALLEST_ROUND, ROUND_SHARE = 4, 0.25
# A budget starts each arm with a few runs. Where only some runs learn, those may all miss it.
RUNS_TO_GIVE_UP = 10


def next_runs(scores: StudyScores, runs_left: float) -> Counter[Key]:
    """Return how many runs to add to each arm. It is empty once there is nothing more to learn."""
    wanted = Counter[Key]()
    for parts, table in scores.tables:
        for arm, added in _for_table(parts, table, runs_left).items():
            for part in parts:
                lacking = len(table.samples[arm]) + added - len(part.table.samples[arm])
                wanted |= {(part.task, part.originals[arm]): lacking}
    return wanted


def _for_table(parts: Sequence[TaskScores], table: ScoreTable, runs_left: float) -> Counter[str]:
    scores, study = parts[0], parts[0].study
    trained = [
        part.results[name]
        for part in parts
        for name in set(part.originals.values())  # arms with the same settings share their runs
        if part.is_trained(name)
    ]
    if not table.ranked:
        return Counter()
    if any(len(repeats_of(result)) >= len(result.runs) for result in trained):
        return Counter()  # the trainer ignores its seed
    race, most = Race(table), study.options.max_seeds or 0
    if all(part.learned_nothing for part in parts):
        enough = min(RUNS_TO_GIVE_UP, most) if study.has_budget else 0
        arms = [arm for arm in table.ranked if scores.is_trained(arm) and race.runs(arm) < enough]
        return Counter({arm: enough - race.runs(arm) for arm in arms})
    contenders = race.contenders()
    arms = [arm for arm in contenders if scores.is_trained(arm)]
    logged = [race.runs(arm) for arm in contenders if arm in study.logs and arm not in arms]
    if logged and len(arms) == 1:  # the doubt that is left is then mostly about the logs
        most = min(most, 2 * max(logged))
    if not (arms := [arm for arm in arms if race.runs(arm) < most]):
        return Counter()
    if not study.has_budget:
        return race.runs_to_next_look(arms, most)
    so_far = sum(len(result.runs) for result in trained) / len(parts)
    size = int(min(max(SMALLEST_ROUND, ROUND_SHARE * so_far), max(1, runs_left / len(parts))))
    if race.odds and not table.all_tie:
        added = race.odds.next_runs(arms[0], arms[1:], size)
    else:
        added = Counter(sorted(arms, key=race.runs)[:size])
    return Counter({arm: min(count, most - race.runs(arm)) for arm, count in added.items()})
