"""An action space as plain data: a list of heads, and which of them each operation uses."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True)
class Head:
    """One categorical or Gaussian distribution of the policy."""

    name: str
    size: int  # choices, or dimensions if continuous
    continuous: bool
    outputs: slice  # its network outputs: logits, or means followed by log standard deviations
    columns: slice  # its part of a flat action: an index, or one value per dimension

    @property
    def mean(self) -> slice:
        """The outputs that are its means, or its logits."""
        return slice(self.outputs.start, self.outputs.start + self.size)

    @property
    def log_std(self) -> slice:
        """The outputs that are its log standard deviations. Empty for a categorical head."""
        return slice(self.mean.stop, self.outputs.stop)


@dataclass(frozen=True)
class Heads:
    all: tuple[Head, ...]
    operation: int | None = None  # the head whose choice picks a row of `table`
    table: tuple[tuple[bool, ...], ...] = ()  # [operation][head]: is that head used?

    @property
    def outputs(self) -> int:
        return self.all[-1].outputs.stop

    @property
    def columns(self) -> int:
        return self.all[-1].columns.stop

    @property
    def mask_shape(self) -> tuple[int, int]:
        """An environment's action mask has one row for each operation."""
        return max(len(self.table), 1), self.outputs

    @cached_property
    def used_by_operation(self) -> np.ndarray:
        """Say which heads each operation uses, [operations, heads]. Without any, it is all."""
        return np.array(self.table or [[True] * len(self.all)])

    def operations(self, actions: np.ndarray) -> np.ndarray:
        """Find each flat action's row in a mask or in the table: [..., columns] → [...]."""
        if self.operation is None:
            return np.zeros(actions.shape[:-1], int)
        return actions[..., self.all[self.operation].columns.start].astype(int)

    def head_mask(self, actions: np.ndarray) -> np.ndarray:
        """Say which heads matter to each action: [..., columns] → [..., heads]."""
        return self.used_by_operation.take(self.operations(actions), axis=0)
