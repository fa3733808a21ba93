"""What all kinds of training share: their position, checkpoints, resuming and divergence."""

import math
from typing import Any

from ppo_anneal.analysis.table import Row
from ppo_anneal.outputs.layout import Blobs
from ppo_anneal.ppo import checkpoint
from ppo_anneal.ppo.agent import LARGEST_VALUE
from ppo_anneal.ppo.run_spec import RunSpec


class TrainingPhase:
    """A phase is stepped until it is `finished`. This base class only passes its weights on.

    `parent` is what the phase before left, and `saved` is an earlier `blobs` of this run.
    """

    def __init__(self, spec: RunSpec, parent: Blobs, saved: Blobs) -> None:
        self.spec, self.config = spec, spec.config
        data = (saved or parent).get("checkpoint")
        self.start = checkpoint.decode(data, "its starting checkpoint") if data else None
        # It goes on with its optimisers from a snapshot, or from the run that it extends.
        self.continues = bool(saved) or (
            self.start is not None and self.start["position"]["stage"] == spec.phase == "train"
        )
        self.backend = spec.load(self.start, self.continues) if self.start else spec.initialise()
        self.agent, self.interface = self.backend.agent, self.backend.agent.interface
        self.update = 0
        self.carried: dict[str, Any] = {}  # what lasts even into an extension, beyond the agent
        self.best: bytes | None = None
        self.notes: list[str] = []
        self.deterministic = True  # False once its results may differ from those of an unbroken run
        self._result: bytes | None = None
        if self.start and self.continues:
            self.update = self.start["position"]["updates_done"]
            self.best = (saved or parent).get("best")
            if self.start["diverged"]:
                self._result = data  # the run that it would extend has ended for good

    @property
    def finished(self) -> bool:
        return self._result is not None

    def step(self) -> list[Row]:
        """Make one update, and return its telemetry."""
        self._result = self.encode()
        return []

    def is_complete(self) -> bool:
        return True

    def position(self) -> dict[str, Any]:
        return {"stage": self.spec.phase, "updates_done": self.update}

    def running_state(self) -> dict[str, Any]:
        """Return what only resuming needs, and a finished checkpoint lacks."""
        return {}

    def close(self) -> None:
        """Release environments."""

    def blobs(self) -> Blobs:
        """Return the result once it is finished, and until then a snapshot to resume from."""
        data = self._result or self.encode(running=self.running_state())
        return {"checkpoint": data} | ({"best": self.best} if self.best else {})

    def end_update(self, row: Row, backup: Any, largest_output: float = 0.0) -> Row:
        """Count the update. If it diverged, stop with the agent as it was at the `backup`."""
        cause = self._divergence(row, largest_output)
        if cause:
            self.agent.roll_back(backup)
            self._result = self.encode(diverged={"update": self.update, "cause": cause})
        self.update += 1
        finite = {name: None if _is_broken(value) else value for name, value in row.items()}
        return {"update": self.update - 1, **finite, "diverged": cause}

    def finish_if_complete(self) -> None:
        if not self.finished and self.is_complete():
            self._result = self.encode()

    def encode(self, **more: Any) -> bytes:
        content = {
            "seed": self.spec.seed,
            "settings": self.config.read_by(self.spec.phase),
            "interface": self.interface.description,
            "position": self.position(),
            "diverged": None,
            **self.agent.arrays(),
        }
        if self.carried:
            content["trainer"] = self.carried
        return checkpoint.encode(content | more)

    def _divergence(self, row: Row, largest_output: float) -> str | None:
        if self.spec.phase == "train" and self.start and self.start["diverged"]:
            return f"in pretraining, {self.start['diverged']['cause']}"
        for name, value in row.items():
            if _is_broken(value):
                return f"{name} became {value}"
        if not abs(self.agent.weights).max() <= LARGEST_VALUE:
            return f"a weight grew past {LARGEST_VALUE:g}"
        if not largest_output <= LARGEST_VALUE:
            return f"a policy output grew past {LARGEST_VALUE:g}"
        return None


def _is_broken(value: Any) -> bool:
    return isinstance(value, float) and not math.isfinite(value)


def rounded(value: float | None) -> float | None:
    """Round a measurement to the seven digits that single precision has."""
    return None if value is None else float(f"{value:.7g}")
