"""What the study engine asks of a command: its inputs, its problems and its task."""

from collections.abc import Iterable
from functools import cache

from ppo_anneal.config.external import ExternalConfig
from ppo_anneal.config.project import Arm, Study
from ppo_anneal.config.run_config import Phase
from ppo_anneal.errors import refuse
from ppo_anneal.runner.digests import code_digest
from ppo_anneal.runner.input_names import current_digest, name_of_path
from ppo_anneal.runner.inputs import Inputs, Prober
from ppo_anneal.runner.protocol import Cost, Task, Trainer
from ppo_anneal.runner.workers.context import Context
from ppo_anneal.trainers.command.placeholders import (
    arguments_of,
    command_problems,
    logs_are_its_own,
    placeholder_values,
    unexpressed,
)
from ppo_anneal.trainers.command.scripts import may_call_current_run, program_digest, scripts_in
from ppo_anneal.trainers.command.task import CommandTask
from ppo_anneal.trainers.function import RESULT_CODE, OwnTrainerDiagnostics

COMMAND_CODE = (
    *RESULT_CODE,
    *(f"trainers/command/{name}.py" for name in ("placeholders", "task", "current")),
    "trainers/logs",
)


class CommandTrainer(Trainer):
    """A command cannot be tried cheaply. So its key has the program and the scripts that it names,
    and all else that it reads is kept with each run's entry."""

    diagnostics = OwnTrainerDiagnostics()

    def __init__(self, prober: Prober) -> None:
        self._prober = prober
        self._inputs_of_command = cache(self._find_inputs)
        self._may_call_current_run = cache(may_call_current_run)

    def _find_inputs(
        self, title: str, arguments: tuple[str, ...], files: tuple[str, ...]
    ) -> Inputs:
        reads = self._prober.listed(Context(title, files))
        scripts = [name_of_path("file", script) for script in scripts_in(arguments)]
        for name in scripts:
            if f"!{name.partition(':')[2]}" not in files:
                reads[name] = current_digest(name)
        digests = {
            f"the program {arguments[0]}": program_digest(arguments[0]),
            "variable:PYTHONPATH": current_digest("variable:PYTHONPATH"),
            "ppo-anneal": code_digest(*COMMAND_CODE),
        }
        subject = " ".join([title, arguments[0], *scripts])
        return Inputs(subject, reads | digests, Context(title, files, reads=reads))

    def inputs(self, config: ExternalConfig) -> Inputs:
        return self._inputs_of_command(config.title, _sample_call(config), config.trainer.files)

    def task(self, config: ExternalConfig, phase: Phase, seed: int) -> Task:
        refuse(self._unreachable(config))  # of an arm that a study has made itself
        return CommandTask(config, seed)

    def problems(self, arm: Arm, study: Study | None) -> Iterable[str]:
        assert isinstance(arm.config, ExternalConfig)
        if problems := list(command_problems(arm.config)):
            return problems
        self.inputs(arm.config)  # it finds the program
        return self._unreachable(arm.config)

    def _unreachable(self, config: ExternalConfig) -> list[str]:
        """Return the settings that are known never to reach the script."""
        problems = list(unexpressed(config))
        if problems and self._may_call_current_run(_sample_call(config)):
            return []
        return problems

    def cost(self, config: ExternalConfig) -> Cost:
        return Cost(most_at_once=None if logs_are_its_own(config) else 1)


def _sample_call(config: ExternalConfig) -> tuple[str, ...]:
    return tuple(arguments_of(config, placeholder_values(config)))
