"""What the reader came for: what to ship, how sure that is, why, and what to paste.

The page, the Markdown, the terminal and `Comparison.answer` all open with this.
"""

import math
from dataclasses import dataclass
from functools import cached_property

from ppo_anneal.analysis.formatting import listed, number
from ppo_anneal.analysis.race import Decision
from ppo_anneal.analysis.study_result import StudyResult
from ppo_anneal.config.project import BEST_SCHEDULE, CONFIGURED
from ppo_anneal.report import names, search, verdicts, your_run
from ppo_anneal.report.lengths import whether_the_answer_changed
from ppo_anneal.report.notices import final_policy_disagrees, loses_to_your_rule, notices
from ppo_anneal.report.paste import Snippet, snippets
from ppo_anneal.report.phrases import confidence, is_main, is_overall, place, sentences, upper_bound
from ppo_anneal.report.ranking import Ranking
from ppo_anneal.report.report import Report

SCORE_WORDS = {
    "evaluation_return": "the final policy's return on held-out episodes",
    "return_auc": "the mean return over training, which is higher for learning sooner",
}


def answers(report: Report) -> list["Answer"]:
    """One for each study. That which judges the user's run comes first, and a run that none
    judges comes last."""
    found = [Answer(report, study, study.study.main_task) for study in report.studies]
    return sorted(found, key=lambda each: (each.is_lone_run, CONFIGURED not in each.study.arms))


@dataclass(frozen=True)
class Answer:
    """For a study, or for one of its tasks."""

    report: Report
    study: StudyResult
    task: str | None

    @property
    def decision(self) -> Decision:
        return self.study.decision(self.task)

    @property
    def is_overall(self) -> bool:
        return is_overall(self.study, self.task)

    @property
    def is_lone_run(self) -> bool:
        return self.study.arms == [CONFIGURED]

    @property
    def title(self) -> str:
        if self.is_lone_run:
            return "Your run"
        return f"{self.study.name}{place(self.study, self.task)}"

    @property
    def headline(self) -> str:
        if self.is_lone_run:
            return your_run.alone(self.study)
        if self.decision.pick is None:
            return "There is nothing to ship."
        pick = names.label(self.study, self.decision.pick)
        return f"Ship {pick}." if self.is_firm else f"Ship {pick}, for now."

    @property
    def is_firm(self) -> bool:
        return self.decision.settled or len(self.decision.ranking) == 1

    @property
    def bound(self) -> str:
        decision, tried = self.decision, len(self.decision.ranking)
        if self.is_lone_run:
            return "To judge it, run ppo-anneal compare or dvc repro on a study that has no tasks."
        if decision.pick is None:
            if failures := search.failures(self.study, self.task):
                return failures
            return f"In each arm, {' or '.join(dict.fromkeys(decision.left_out.values()))}."
        if tried == 1:
            return "It is the only one that can be ranked."
        if not math.isfinite(decision.regret_bound):
            return f"It leads the {tried} that were tried, but so few seeds give no bound."
        sure = confidence(self.study.study.alpha)
        if decision.regret_bound == 0:
            return f"It is at least as good as any of the {tried} that were tried ({sure})."
        bound = upper_bound(self.study, self.task, decision.regret_bound)
        if self.is_overall:
            bound += " of a task's range"
        return f"It is at most {bound} behind the best of the {tried} that were tried ({sure})."

    @property
    def why(self) -> str:
        """What the pick is, and what it won by."""
        study, pick = self.study, self.decision.pick
        if pick is None or self.is_lone_run:
            return ""
        settings = names.settings_in_words(study, self.task, pick)
        return sentences(
            f"It has {settings}." if settings else "",
            self._why_among_ties(pick),
            self._against_baseline(pick),
            self._whether_a_schedule_is_needed(pick),
            search.time_of_pick(study, self.task, pick),
        )

    def _why_among_ties(self, pick: str) -> str:
        study, decision = self.study, self.decision
        rivals = [arm for arm in decision.tied if arm not in decision.slower]
        if decision.reason == "simplest" and rivals:
            tied = listed(names.label(study, arm) for arm in rivals)
            why = "comes first" if study.made_elsewhere else "is no more complex"
            if CONFIGURED in (pick, *self._same_as(pick)):
                why = "is what you have already"
            return f"The score cannot tell it from {tied}, and it {why}."
        if decision.slower:
            rival = min(decision.slower, key=study.table.simplest_first.index)
            scores = verdicts.versus(study, (self.task, pick), rival, by_tiebreak=True)
            wins = "learns faster" if study.tiebreak == "return_auc" else "wins the tiebreak"
            tie = f"The score cannot tell it from {names.label(study, rival)}"
            return f"{tie}, but it {wins}: {scores}."
        return ""

    def _same_as(self, arm: str) -> tuple[str, ...]:
        return next(row.same for row in self.decision.ranking if row.arm == arm)

    def _against_baseline(self, pick: str) -> str:
        """The user's own run has a paragraph to itself."""
        study, key = self.study, (self.task, pick)
        if CONFIGURED in (pick, *self._same_as(pick)):
            return ""
        if key not in study.comparisons or study.comparisons[key].verdict != "better":
            return ""
        scores = verdicts.versus(study, key, study.arms[0])
        return f"It is better than {names.label(study, study.arms[0])}: {scores}."

    def _whether_a_schedule_is_needed(self, pick: str) -> str:
        study, result = self.study, names.result_of(self.study, self.task, pick)
        if study.study.options.search and (self.task, BEST_SCHEDULE) in study.controls:
            return f"{verdicts.control_verdict(study, (self.task, BEST_SCHEDULE))}."
        if result.arm.control_of:
            return f"It is {names.label(study, result.arm.control_of)} without the schedule."
        if CONFIGURED in (pick, *self._same_as(pick)) or pick == study.arms[0]:
            return ""
        if (self.task, pick) in study.controls:
            return f"{verdicts.control_verdict(study, (self.task, pick))}."
        return verdicts.WITHOUT_CONTROLS if result.config.scheduled() else ""

    @property
    def your_run(self) -> str:
        if self.task is not None or self.study.made_elsewhere:
            return ""
        return your_run.judged(self.study)

    @property
    def lengths(self) -> str:
        return whether_the_answer_changed(self.study) if is_main(self.study, self.task) else ""

    @cached_property
    def notices(self) -> list[str]:
        found = notices(self.report, self.study, self.task)
        for each in self.tasks:  # those that must not wait for the task's own section
            if (pick := each.decision.pick) and each.task in self.study.study.longest_tasks:
                for check in (final_policy_disagrees, loses_to_your_rule):
                    said = check(self.report, self.study, each.task, pick)
                    about = f"On {each.task}, the pick is {names.label(self.study, pick)}."
                    found += [f"{about} {notice}" for notice in said]
        return found

    @property
    def not_ranked(self) -> list[str]:
        """A sentence for each reason why an arm is left out."""
        if self.decision.pick is None:
            return []
        by_reason: dict[str, list[str]] = {}
        for arm, reason in self.decision.left_out.items():
            by_reason.setdefault(reason, []).append(names.label(self.study, arm))
        return [f"Not ranked: {listed(arms)}, because {why}." for why, arms in by_reason.items()]

    @cached_property
    def ranking(self) -> Ranking:
        return Ranking(self.study, self.task)

    @property
    def score_in_words(self) -> str:
        """Such as "evaluation_return: the final policy's return on held-out episodes"."""
        study = self.study
        meaning = SCORE_WORDS.get(study.metric, study.score.meaning)
        if self.is_overall:
            meaning += ", beside the pick's, as a share of each task's range"
        better = "" if study.table.higher_is_better else "; lower is better"
        return f"{study.metric}: {meaning}{better}"

    @cached_property
    def snippets(self) -> list[Snippet]:
        if self.decision.pick is None or self.is_lone_run:
            return []
        result = names.result_of(self.study, self.task, self.decision.pick)
        return snippets(self.report, self.study, result)

    @cached_property
    def tasks(self) -> list["Answer"]:
        """Each other task's own answer, if this one has the study's pick."""
        if not is_main(self.study, self.task):
            return []
        others = [task for task in self.study.study.tasks if task != self.task]
        return [Answer(self.report, self.study, task) for task in others]

    @property
    def task_table(self) -> list[list[str]]:
        """The header, then one line for each task."""
        rows = [["task", "ship", "its score", "at most behind", "settled"]]
        for each in [*self.tasks, self] if self.task else self.tasks:
            decision, task = each.decision, str(each.task)
            if decision.pick is None:
                rows.append([task, "nothing", "", "", ""])
                continue
            score = next(row.mean for row in decision.ranking if row.arm == decision.pick)
            bound = "no bound"
            if math.isfinite(decision.regret_bound):
                bound = upper_bound(self.study, task, decision.regret_bound)
            pick = names.with_settings(self.study, task, decision.pick)
            rows.append([task, pick, number(score), bound, "yes" if each.is_firm else "no"])
        return rows
