"""The trainer that calls a user's Python function for each run."""

from collections.abc import Iterable, Mapping
from functools import cache

from ppo_anneal.analysis.diagnostics import Diagnostics
from ppo_anneal.analysis.results import ArmResult
from ppo_anneal.config.external import ExternalConfig, TrainerSection
from ppo_anneal.config.project import Arm, Study
from ppo_anneal.config.run_config import Phase
from ppo_anneal.runner.caller_globals import user_modules
from ppo_anneal.runner.digests import code_digest
from ppo_anneal.runner.inputs import Inputs, Prober
from ppo_anneal.runner.protocol import Task, Trainer
from ppo_anneal.runner.workers.context import Context
from ppo_anneal.trainers.function_task import KEY, Function, FunctionTask, probe_function
from ppo_anneal.trainers.sb3_settings import MARK, callback_code

RESULT_CODE = ("trainers/run.py", "trainers/function_task.py", "config/schedules.py", "sb3.py")


class OwnTrainerDiagnostics(Diagnostics):
    report_code = ("trainers/sb3_settings.py",)

    def code_to_paste(self, arm: ArmResult) -> str | None:
        if any(name.startswith(MARK) for name in arm.column_names("train")):
            return callback_code(arm.config)
        return None


class FunctionTrainer(Trainer):
    diagnostics = OwnTrainerDiagnostics()

    def __init__(self, prober: Prober, functions: Mapping[str, Function]) -> None:
        """`functions` holds those that a Python call gave, by their name in `trainer.function`."""
        self._prober, self._functions = prober, functions
        self._inputs_of = cache(self._probe)

    def _function(self, trainer: TrainerSection) -> Function | str:
        return self._functions.get(str(trainer.function), str(trainer.function))

    def _probe(self, trainer: TrainerSection) -> Inputs:
        function = self._function(trainer)
        context = Context(str(trainer.function), trainer.files, trainer.timeout)
        _, inputs = self._prober.run(context, probe_function, function, KEY, list(user_modules()))
        inputs = inputs.with_sent_code("the training function", function)
        return inputs.with_digests({"ppo-anneal": code_digest(*RESULT_CODE)})

    def inputs(self, config: ExternalConfig) -> Inputs:
        return self._inputs_of(config.trainer)

    def task(self, config: ExternalConfig, phase: Phase, seed: int) -> Task:
        return FunctionTask(self._function(config.trainer), config, seed)

    def problems(self, arm: Arm, study: Study | None) -> Iterable[str]:
        assert isinstance(arm.config, ExternalConfig)
        self.inputs(arm.config)  # it imports the function
        return []
