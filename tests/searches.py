"""Searches on made-up scores, where the truth is known. `benchmarks/search.py` uses this too.

They go through the real study loop, with a training function.
"""

from simulation import InProcessRunner, outcome_of, study_of

from ppo_anneal.analysis.results import ArmResult, Run
from ppo_anneal.analysis.table import Table
from ppo_anneal.runner.protocol import UnreadSchedule
from ppo_anneal.study.loop import run_study
from ppo_anneal.study.study_arms import StudyArms


class SearchRunner(InProcessRunner):
    """It keeps the arms that it was asked to try out, and its progress notes."""

    def __init__(self, function):
        super().__init__(function)
        self.trainer.inputs = lambda config: None  # no worker has to import the function
        self.tried, self.notes = [], []

    def try_out(self, arms, phases):
        self.tried += arms
        return [self._try(arm) for arm in arms]

    def _try(self, arm):
        try:
            return self.train([arm])[0]
        except UnreadSchedule as error:  # as the real runner has it for a candidate
            row = {"update": 0, "step": 0, "diverged": str(error)}
            return ArmResult(arm, (Run(arm.seeds[0], {"train": Table.of([row])}),))

    def show_search(self, study, done, total, note):
        self.notes.append(note)


def carry_out_search(function, hyperparams, ranges, budget=None, **options):
    """The study's outcome, and the runs that tuned it, each as an arm with one seed."""
    study = study_of({}, hyperparams, search={"ranges": ranges, "budget": budget}, **options)
    runner = SearchRunner(function)
    arms = StudyArms(study, runner)
    run_study(arms)
    return outcome_of(arms), runner.tried


def picked(outcome):
    """The hyperparams of the pick."""
    return outcome.results[outcome.pick].config.hyperparams
