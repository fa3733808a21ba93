"""Searches on made-up scores, where the truth is known. `benchmarks/search.py` uses this too.

They go through the real study loop, with a training function.
"""

import math

from simulation import InProcessRunner, study_of

from ppo_anneal.study.loop import run_study
from ppo_anneal.study.study_arms import StudyArms


class SearchRunner(InProcessRunner):
    """It keeps the arms that it was asked to try out."""

    seconds_left = math.inf

    def __init__(self, function):
        super().__init__(function)
        self.trainer.inputs = lambda config: None  # no worker has to import the function
        self.tried = []

    def try_out(self, arms, phases):
        self.tried += arms
        return self.train(arms)

    def show_search(self, study, done, total, note):
        pass


def carry_out_search(function, hyperparams, ranges, budget, **options):
    """The study's result, and the runs that tuned it, each as an arm with one seed."""
    study = study_of({}, hyperparams, search={"ranges": ranges, "budget": budget}, **options)
    runner = SearchRunner(function)
    arms = StudyArms(study, runner)
    run_study(arms)
    return arms.analyse(), runner.tried


def picked(result, task=None):
    """The hyperparams of the pick."""
    return result.results[task, result.recommended(task)].config.hyperparams
