"""What all kinds of training share: position, checkpoints, resuming, and stopping one learner."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ppo_anneal.envs.interface import Interface
from ppo_anneal.learning import checkpoint
from ppo_anneal.learning.acting import LARGEST_OUTPUT
from ppo_anneal.learning.agents import Agents
from ppo_anneal.learning.checkpoint import Checkpoint
from ppo_anneal.learning.optimizer import Adam
from ppo_anneal.learning.population import Population, Row
from ppo_anneal.settings.run import Step


class Course(ABC):
    """Call `advance` until every learner has a result."""

    STEP: Step

    def __init__(self, population: Population) -> None:
        self.population = population
        self.agents = Agents(
            population.shape, population.interface, len(population), population.device
        )
        self.optimizers: dict[str, Adam] = {}
        self.update = 0
        self.results: dict[int, bytes] = {}  # the final checkpoints of learners that have finished
        self.notes: list[str] = []
        self._inherited: dict[int, str] = {}

    @abstractmethod
    def learn(self) -> list[Row]:
        """Make update number `self.update`, and return each learner's telemetry."""

    @abstractmethod
    def complete(self, learner: int) -> bool: ...

    def position(self) -> dict[str, Any]:
        return {"stage": self.STEP, "updates_done": self.update}

    def running_state(self, learner: int) -> dict[str, Any]:
        """What resuming needs beyond a checkpoint."""
        return {}

    def begin(self) -> None:  # noqa: B027
        """Called on freshly initialised weights."""

    def resume(self, states: list[dict[str, Any]]) -> None:  # noqa: B027
        """Called with each learner's `running_state`."""

    def close(self) -> None:  # noqa: B027
        """Release environments."""

    def start(self, starts: Sequence[Checkpoint]) -> None:
        """From nothing, from an earlier step's checkpoints, or from this step's snapshots."""
        if not starts:
            self.agents.network.initialise(self.population.seeds)
            self.begin()
            return
        resuming = "running" in starts[0]
        for learner, start in enumerate(starts):
            self.population.interface.require_same(Interface(start["interface"]), start["source"])
            checkpoint.load_learner(
                self.tensors() if resuming else self.agents.tensors(), learner, start
            )
            if start["diverged"]:
                self._inherited[learner] = f"in pretraining, {start['diverged']['cause']}"
        if resuming:
            self.update = starts[0]["position"]["updates_done"]
            self.resume([start["running"] for start in starts])

    def tensors(self) -> dict[str, dict[str, Tensor]]:
        optimizers = {
            f"{group}.{name}": tensor
            for group, adam in self.optimizers.items()
            for name, tensor in adam.tensors().items()
        }
        return {**self.agents.tensors(), "optimizers": optimizers}

    @torch.inference_mode()  # every operation skips autograd's bookkeeping
    def advance(self) -> dict[int, list[Row]]:
        """One update. A learner that has finished is carried along, but nothing of it is kept."""
        before = {
            section: {name: own.clone() for name, own in named.items()}
            for section, named in self.tensors().items()
        }
        position = self.position()
        learned = self.learn()
        sound = (
            torch.stack(
                [
                    own.data.abs().amax(1) <= LARGEST_OUTPUT
                    for own in self.agents.network.groups.values()
                ]
            )
            .all(0)
            .tolist()
        )
        self.update += 1
        rows = {}
        for learner, row in enumerate(learned):
            if learner in self.results:
                continue
            cause = self._inherited.get(learner) or _blow_up(row, sound[learner])
            if cause:
                diverged = {"update": self.update - 1, "cause": cause}
                self.results[learner] = self._encode(
                    learner, before, position=position, diverged=diverged
                )
            elif self.complete(learner):
                self.results[learner] = self._encode(learner, self.tensors())
            finite = {key: None if _is_broken(value) else value for key, value in row.items()}
            rows[learner] = [{"update": self.update - 1, **finite, "diverged": cause}]
        return rows

    def finish(self) -> None:
        """Take every learner as it is."""
        self.results = {
            learner: self._encode(learner, self.tensors())
            for learner in range(len(self.population))
        }

    def snapshot(self, learner: int) -> bytes:
        return self._encode(learner, self.tensors(), running=self.running_state(learner))

    def _encode(self, learner: int, tensors: checkpoint.Tensors, **more: Any) -> bytes:
        content = {
            "seed": self.population.seeds[learner],
            "settings": self.population.runs[learner].read_by(self.STEP),
            "interface": self.population.interface.description,
            "position": self.position(),
            "diverged": None,
            **checkpoint.slice_learner(tensors, learner),
        }
        return checkpoint.encode(content | more)


def _is_broken(value: Any) -> bool:
    return isinstance(value, float) and not math.isfinite(value)


def _blow_up(row: Row, sound_weights: bool) -> str | None:
    """Why the learner must stop, if it must. Takes the row's `largest_output` out."""
    largest = row.pop("largest_output", 0.0)
    for name, value in row.items():
        if _is_broken(value):
            return f"{name} became {value}"
    if not sound_weights:
        return f"a weight grew past {LARGEST_OUTPUT:g}"
    return None if largest <= LARGEST_OUTPUT else f"a policy output grew past {LARGEST_OUTPUT:g}"


def rounded(value: Any) -> float | None:
    """A measurement to the seven digits that single precision has. None if it is undefined."""
    return None if value is None else float(f"{value:.7g}")
