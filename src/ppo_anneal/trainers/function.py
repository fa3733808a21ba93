"""The trainer that calls a user's Python function for each learner."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

from ppo_anneal.analysis.diagnostics import Diagnostics
from ppo_anneal.analysis.results import ArmResult
from ppo_anneal.config.external import ExternalConfig, TrainerSection
from ppo_anneal.config.project import Arm, Project, Study
from ppo_anneal.config.run_config import Phase
from ppo_anneal.runner.caller_globals import user_modules
from ppo_anneal.runner.digests import code_digest
from ppo_anneal.runner.inputs import Inputs, Prober
from ppo_anneal.runner.workers.context import Context
from ppo_anneal.trainers.function_task import (
    KEY,
    Function,
    FunctionTask,
    ScoresTask,
    probe_function,
)
from ppo_anneal.trainers.protocol import Batching, Blobs, Cost, Task
from ppo_anneal.trainers.sb3_settings import MARK, callback_code

RESULT_CODE = ("trainers/run.py", "trainers/function_task.py", "config/schedules.py", "sb3.py")


class OwnTrainerDiagnostics(Diagnostics):
    def code_to_paste(self, arm: ArmResult) -> str | None:
        if any(name.startswith(MARK) for name in arm.column_names("train")):
            return callback_code(arm.config)
        return None


class FunctionTrainer:
    """It implements `Trainer`, whose docstrings say what each method is for."""

    diagnostics = OwnTrainerDiagnostics()

    def __init__(self, prober: Prober, functions: Mapping[str, Function]) -> None:
        """`functions` holds those that a Python call gave, by their name in `trainer.function`."""
        self._prober, self._functions = prober, functions
        self._inputs_of = cache(self._probe)

    def _function(self, trainer: TrainerSection) -> Function | str:
        return self._functions.get(str(trainer.function), str(trainer.function))

    def _probe(self, trainer: TrainerSection) -> Inputs:
        function, context = self._function(trainer), Context(str(trainer.function), trainer.files)
        _, inputs = self._prober.run(context, probe_function, function, KEY, list(user_modules()))
        inputs = inputs.with_sent_code("the training function", function)
        return inputs.with_digests({"ppo-anneal": code_digest(*RESULT_CODE)})

    def inputs(self, config: ExternalConfig) -> Inputs:
        return self._inputs_of(config.trainer)

    def task(self, config: ExternalConfig, phase: Phase, seed: int) -> Task:
        if phase == "evaluate":
            return ScoresTask()
        return FunctionTask(self._function(config.trainer), config, seed)

    def problems(self, arm: Arm, study: Study | None) -> Iterable[str]:
        assert isinstance(arm.config, ExternalConfig)
        self.inputs(arm.config)  # it imports the function
        return []

    def project_problems(self, project: Project) -> Iterable[str]:
        return []

    def resolve(self, config: ExternalConfig, task: ExternalConfig) -> ExternalConfig:
        return config

    def remarks(self, arm: Arm, study: Study | None) -> Iterable[str]:
        return []

    def load_data(self, config: ExternalConfig) -> None:
        pass

    def data_digest(self, config: ExternalConfig) -> None:
        return None

    def first_blobs(self, config: ExternalConfig, seed: int) -> Blobs:
        return {}

    def batching(self, config: ExternalConfig, phase: Phase) -> Batching:
        return Batching()

    def cost(self, config: ExternalConfig) -> Cost:
        return Cost()

    def facts(self, config: ExternalConfig) -> dict[str, Any]:
        return {}

    def rewards_differ(self, config: ExternalConfig, baseline: ExternalConfig) -> bool:
        return False
