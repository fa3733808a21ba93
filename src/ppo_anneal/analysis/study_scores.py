"""From all of a study's runs to a table for each task, and one over all of them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from ppo_anneal.analysis.all_tasks import over_all_tasks
from ppo_anneal.analysis.diagnostics import Diagnostics
from ppo_anneal.analysis.repeats import without_repeats
from ppo_anneal.analysis.results import ArmResult, Run
from ppo_anneal.analysis.score_table import ScoreTable
from ppo_anneal.analysis.scores import SCORES, declared_score, metric_for
from ppo_anneal.analysis.table import Table
from ppo_anneal.analysis.task_scores import TaskScores
from ppo_anneal.config.project import FINAL_POLICY, REFERENCE, Study

RULE_PREFIX = "reference_"  # of the columns of an evaluation that hold the rule's results


class StudyScores:
    def __init__(
        self, study: Study, results: Sequence[ArmResult], diagnostics: Diagnostics
    ) -> None:
        """`results` holds the arms and controls of every task. At least one has a run."""
        expected = {(arm.task, arm.name): arm for arm in (*study.arms, *(r.arm for r in results))}
        results = sorted((r for r in results if r.runs), key=lambda r: study.place_of(r.name))
        have_runs = {(result.arm.task, result.name) for result in results}
        self.waiting = [arm for key, arm in expected.items() if key not in have_runs]
        if all(result.diverged.all() for result in results):  # so no run has named its scores
            study = replace(study, metric=FINAL_POLICY, tiebreak=None)
        if study.logs:  # nobody chose their length, so the arms meet at the steps that all have
            sound = [result for result in results if not result.diverged.all()]
            end = min((each.steps[-1] for each in sound if each.has_curves), default=math.inf)
            results = [cut_at(result, end) for result in results]
        self.metric = metric_for(results, study.metric)
        trained = [result for result in results if result.name not in study.logs]
        self.kinds = diagnostics.scores(trained or results, self.metric)
        declared_score(self.kinds, self.metric)
        if study.tiebreak and study.tiebreak not in self.kinds:  # it may say that less is better
            self.kinds.pop(study.tiebreak.removeprefix("-"), None)
            named = diagnostics.scores(trained or results, study.tiebreak)
            self.kinds[study.tiebreak] = declared_score(named, study.tiebreak)
        by_task: dict[str | None, list[ArmResult]] = {task: [] for task in study.tasks}
        for result in results:
            by_task.setdefault(result.arm.task, []).append(result)
        by_task = {task: without_repeats(arms) for task, arms in by_task.items() if arms}
        rule_name = REFERENCE if REFERENCE not in study.roles else f"{REFERENCE}_rule"
        for arms in by_task.values():
            if rule := _rule_of(arms, rule_name, diagnostics):
                arms.append(rule)
                study = replace(study, roles={**study.roles, rule_name: "rule"})
        self.study = study
        self._longest = [task for task in by_task if task in study.longest_tasks] or list(by_task)
        decisions = len(by_task) + (len(self._longest) > 1)
        self.tasks = {
            task: TaskScores(study, arms, self.kinds, self.metric, diagnostics, decisions)
            for task, arms in by_task.items()
        }

    @property
    def averaged(self) -> list[TaskScores]:
        """The study's own pick is over these tasks. With `lengths`, they are the longest."""
        return [self.tasks[task] for task in self._longest]

    @property
    def has_overall(self) -> bool:
        """Whether the study's pick is over several tasks, or over the one that it declared."""
        is_one_length_of_many = bool(self.study.lengths) and len(self._longest) == 1
        return bool(self.study.options.tasks) and not is_one_length_of_many

    @property
    def tables(self) -> list[tuple[list[TaskScores], ScoreTable]]:
        """Each task's table, and then any over all tasks, each after the tasks that it is over."""
        tables = [([scores], scores.table) for scores in self.tasks.values()]
        if self.has_overall:
            tables.append((self.averaged, self.overall))
        return tables

    def overall_by(self, metric: str) -> ScoreTable:
        """Return the table over all tasks. A task's scale is the span of its scores."""
        tables, scales = [], []
        for scores in self.averaged:
            table = scores.table if metric == self.metric else scores.table_by(metric)
            if scores.learned_nothing and metric == self.metric:  # it must not remove the margin
                table = replace(table, margin=0.0)
            low, high = scores.span(metric)
            tables.append(table)
            scales.append(max(high - low, table.margin or 0) or 1)
        return over_all_tasks(tables, scales)

    @cached_property
    def overall(self) -> ScoreTable:
        tiebreak = self.averaged[0].tiebreak
        table = self.overall_by(self.metric)
        return replace(table, tiebreak=self.overall_by(tiebreak) if tiebreak else None)


def cut_at(result: ArmResult, step: float) -> ArmResult:
    return result.with_runs([*(run.up_to(step) for run in result.runs), *result.unscored])


def _rule_of(arms: Sequence[ArmResult], name: str, diagnostics: Diagnostics) -> ArmResult | None:
    """Make an arm of the user's own rule, which each evaluation has scored on its own episodes.

    It takes its runs from the arms that are evaluated as the first one with a rule is.
    """
    scored = [arm for arm in arms if f"{RULE_PREFIX}return" in arm.column_names("evaluate")]
    if not scored:
        return None
    runs: dict[int, Run] = {}
    for arm in scored:
        changes = arm.config.changes_from(scored[0].config)
        if diagnostics.changed_measures(changes, SCORES[FINAL_POLICY]):
            continue
        for run in arm.runs:
            episodes = run.table("evaluate")
            columns = {
                column.removeprefix(RULE_PREFIX): values
                for column, values in episodes.columns.items()
                if column.startswith(RULE_PREFIX)
            }
            if columns and run.seed not in runs:
                table = Table(columns, dict.fromkeys(columns, float))
                runs[run.seed] = Run(run.seed, {"evaluate": table})
    rule = replace(scored[0].arm, name=name, control_of=None, fingerprint="")
    return ArmResult(rule, ()).with_runs(runs.values())
