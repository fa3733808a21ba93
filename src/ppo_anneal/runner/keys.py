"""Where keys are made: a run's in the store, and an arm's in its outputs and in MLflow."""

import hashlib
import platform
from dataclasses import dataclass

from ppo_anneal.config.project import Arm
from ppo_anneal.config.run_config import Phase, RunConfig
from ppo_anneal.outputs.layout import Blobs
from ppo_anneal.runner.digests import digest
from ppo_anneal.runner.input_history import InputHistory
from ppo_anneal.runner.protocol import Trainer


@dataclass(frozen=True)
class Step:
    """One link in a run's chain of phases. All the seeds of an arm share it."""

    phase: Phase
    config: RunConfig
    digest: str  # of all that shapes its results, apart from the seed and what it starts from

    def key(self, seed: int, parent: Blobs) -> str:
        inherited = {
            name: hashlib.sha256(data).hexdigest() for name, data in sorted(parent.items())
        }
        return digest(self.digest, seed, inherited)


def step_of(trainer: Trainer, config: RunConfig, phase: Phase) -> Step:
    data = trainer.data_digest(config) if phase == config.phases[0] else None
    inputs = trainer.inputs(config).of_phase(phase)
    return Step(
        phase, config, digest(phase, config.read_by(phase), inputs, data, platform.machine())
    )


def chain_of(trainer: Trainer, config: RunConfig, phases: tuple[Phase, ...]) -> list[Step]:
    """The steps that lead through these phases. A longer run goes on from the one it extends."""
    steps = []
    for phase in config.phases:
        if phase not in phases:
            continue
        if phase == "train" and (shorter := config.extends()):
            steps.append(step_of(trainer, shorter, phase))
        steps.append(step_of(trainer, config, phase))
    return steps


def inputs_digest(
    trainer: Trainer, history: InputHistory, config: RunConfig, phase: Phase = "train"
) -> str:
    """Of all the code and data behind these settings, whenever a run comes to read it."""
    inputs = trainer.inputs(config)
    late = sorted(history.late_changes(inputs).items())
    return digest(inputs.of_phase(phase), trainer.data_digest(config), late)


def fingerprint(trainer: Trainer, history: InputHistory, arm: Arm) -> str:
    config = arm.config
    return digest(config.read_by("train"), arm.seeds, inputs_digest(trainer, history, config))
