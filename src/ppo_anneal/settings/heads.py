"""An action space as plain data: a list of heads, and which of them each operation uses."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True)
class Head:
    name: str
    size: int  # choices, or dimensions if continuous
    continuous: bool
    outputs: slice  # its network outputs: logits, or means followed by log standard deviations
    columns: slice  # its part of a flat action: an index, or one value per dimension

    @property
    def centre(self) -> slice:
        """The logits or the means."""
        return slice(self.outputs.start, self.outputs.start + self.size)

    @property
    def spread(self) -> slice:
        """The log standard deviations. Empty for a categorical head."""
        return slice(self.centre.stop, self.outputs.stop)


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
        return max(len(self.table), 1), self.outputs

    @cached_property
    def _rows(self) -> np.ndarray:
        return np.array(self.table)

    def used(self, actions: np.ndarray) -> np.ndarray:
        """Which heads matter to each action: [..., columns] → [..., heads]."""
        if self.operation is None:
            return np.ones((*actions.shape[:-1], len(self.all)), bool)
        return self._rows[actions[..., self.all[self.operation].columns.start].astype(int)]
