"""Where keys are made: a run's in the store, and an arm's in its outputs and in MLflow."""

import hashlib
import platform
from dataclasses import dataclass

from ppo_anneal.config.project import Arm
from ppo_anneal.config.run_config import Phase, RunConfig
from ppo_anneal.outputs.layout import Blobs
from ppo_anneal.runner.digests import digest, settings_digest
from ppo_anneal.runner.input_history import InputHistory, State
from ppo_anneal.runner.protocol import Trainer


@dataclass(frozen=True)
class Step:
    """One link in a run's chain of phases. All the seeds of an arm share it."""

    phase: Phase
    config: RunConfig
    settings: str  # a digest of its settings, its dataset and the kind of CPU
    inputs: str  # a digest of the code and the other data that are known to shape its results

    def key(self, seed: int, parent: Blobs) -> str:
        inherited = {
            name: hashlib.sha256(data).hexdigest() for name, data in sorted(parent.items())
        }
        return digest(self.settings, self.inputs, seed, inherited)


def step_of(trainer: Trainer, config: RunConfig, phase: Phase) -> Step:
    data = trainer.data_digest(config) if phase == config.phases[0] else None
    settings = settings_digest(phase, config.read_by(phase), data, platform.machine())
    return Step(phase, config, settings, digest(trainer.inputs(config).of_phase(phase)))


def chain_of(trainer: Trainer, config: RunConfig, phases: tuple[Phase, ...]) -> list[Step]:
    """Return the steps that lead through these phases. A longer run starts as a shorter."""
    steps = []
    for phase in config.phases:
        if phase not in phases:
            continue
        if phase == "train" and (shorter := config.extends()):
            steps.append(step_of(trainer, shorter, phase))
        steps.append(step_of(trainer, config, phase))
    return steps


def inputs_digest(trainer: Trainer, state: State, config: RunConfig, phase: Phase = "train") -> str:
    """Return a digest of all the code and data behind these settings, whenever they are read."""
    return digest(state.of_phase(phase), trainer.data_digest(config), sorted(state.late.items()))


def fingerprint(
    trainer: Trainer, history: InputHistory, arm: Arm, state: State | None = None
) -> str:
    """Return a digest of all that trains an arm: today, or in that earlier state of its inputs."""
    config = arm.config
    inputs = inputs_digest(trainer, state or history.present(trainer.inputs(config)), config)
    return settings_digest(config.read_by("train"), arm.seeds, inputs)
