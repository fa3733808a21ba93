"""Convert between Gymnasium's actions and the flat rows that the trainer uses."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from ppo_anneal.envs.heads import Head, Heads
from ppo_anneal.envs.spaces import Path, leaves, part_at
from ppo_anneal.errors import InputError, did_you_mean

UNBOUNDED = 1e18  # a bound this large, such as the largest float, stands for none


class Leaf(NamedTuple):
    path: Path
    space: Any
    heads: tuple[Head, ...]
    columns: slice


def head_name(path: Path) -> str:
    """Name a head in a way that is safe as a CSV column and as an MLflow metric."""
    return "_".join(re.sub(r"[^\w-]", "_", str(part)) for part in path) or "action"


def _head_sizes(path: Path, space: spaces.Space) -> list[tuple[Path, int]]:
    match space:
        case spaces.Box():
            return [(path, space.low.size)]
        case spaces.Discrete():
            return [(path, int(space.n))]
        case spaces.MultiDiscrete() | spaces.MultiBinary():
            sizes = np.broadcast_to(getattr(space, "nvec", 2), space.shape).ravel().tolist()
            return [((*(path or ("action",)), i), size) for i, size in enumerate(sizes)]
    raise InputError(
        f"the action space {type(space).__name__} (at {head_name(path)}) is not supported: use Box,"
        " Discrete, MultiDiscrete, MultiBinary, or a Dict or Tuple of these"
    )


class ActionCodec:
    """A flat row has an index for each categorical head, and a value for each Box dimension.

    In the `scaled` columns, −1 and 1 stand for the Box's bounds.
    """

    def __init__(
        self,
        space: spaces.Space,
        operation_head: str | None = None,
        heads_used: Mapping[int, Any] | None = None,
        scaled: Sequence[int] = (),
    ) -> None:
        self.space = space
        self.leaves: list[Leaf] = []
        heads: list[Head] = []
        output = column = 0
        for path, part in leaves(space):
            first, first_column = len(heads), column
            continuous = isinstance(part, spaces.Box)
            for head_path, size in _head_sizes(path, part):
                outputs = slice(output, output + (2 * size if continuous else size))
                columns = slice(column, column + (size if continuous else 1))
                output, column = outputs.stop, columns.stop
                heads.append(Head(head_name(head_path), size, continuous, outputs, columns))
            self.leaves.append(Leaf(path, part, tuple(heads[first:]), slice(first_column, column)))
        names = [head.name for head in heads]
        if not column or len(set(names)) < len(names):
            raise InputError(f"the action space needs heads with distinct names, not {names}")
        self.low, self.high = np.full(column, -np.inf), np.full(column, np.inf)
        self.starts = np.zeros(column, int)  # each column's first choice
        self.is_whole = np.zeros(column, bool)
        for _, part, _, columns in self.leaves:
            self.starts[columns] = np.ravel(getattr(part, "start", 0))
            self.is_whole[columns] = np.dtype(part.dtype).kind != "f"
            if isinstance(part, spaces.Box):
                self.low[columns], self.high[columns] = part.low.ravel(), part.high.ravel()
        self.bounded = np.flatnonzero((abs(self.low) < UNBOUNDED) & (abs(self.high) < UNBOUNDED))
        self.scaled = list(scaled)
        self.offset, self.scale = np.zeros(column), np.ones(column)
        self.offset[self.scaled] = (self.high[self.scaled] + self.low[self.scaled]) / 2
        self.scale[self.scaled] = (self.high[self.scaled] - self.low[self.scaled]) / 2
        self.heads = Heads(tuple(heads))
        if operation_head is not None or heads_used is not None:
            self.heads = self._with_table(str(operation_head), heads_used or {})

    def share_at_bounds(self, rows: np.ndarray) -> float:
        """Return the share of the values in bounded Box dimensions that decoding clips."""
        columns = self.bounded
        values = rows.take(columns, axis=-1) * self.scale[columns] + self.offset[columns]
        clipped = (values <= self.low[columns]) | (values >= self.high[columns])
        return np.count_nonzero(clipped) / clipped.size

    def _with_table(self, operation_head: str, heads_used: Mapping[int, Any]) -> Heads:
        heads = self.heads.all
        choosers = {head.name: head for head in heads if not head.continuous}
        if head_name((operation_head,)) not in choosers:
            hint = did_you_mean(operation_head, choosers)
            raise InputError(f"operation_head = {operation_head!r} is no discrete head; {hint}")
        operation = choosers[head_name((operation_head,))]
        start = self.starts[operation.columns].item()
        choices = list(range(start, start + operation.size))
        if set(heads_used) != set(choices):
            raise InputError(
                f"heads_used needs one row for each of {choices}, not {list(heads_used)}"
            )
        # A row may name one head, or a whole MultiDiscrete or MultiBinary part.
        groups = {head_name(leaf.path): leaf.heads for leaf in self.leaves}
        groups |= {head.name: (head,) for head in heads}
        table = []
        for choice in choices:
            names = [head_name((name,)) for name in heads_used[choice]]
            for name in names:
                if name not in groups:
                    hint = did_you_mean(name, groups)
                    raise InputError(f"heads_used names no head {name!r}; {hint}")
            used = [operation, *(head for name in names for head in groups[name])]
            table.append(tuple(head in used for head in heads))
        return Heads(heads, heads.index(operation), tuple(table))

    def decode(self, rows: np.ndarray) -> list[Any]:
        """Turn flat rows, [n, columns], into n members of the action space."""
        if self.scaled:
            rows = rows * self.scale + self.offset
        if not self.leaves[0].path:
            return _decode_leaf(self.space, rows)
        remaining = iter(self.leaves)

        def build(space: spaces.Space) -> list[Any]:
            if isinstance(space, spaces.Dict):
                parts = [build(part) for part in space.spaces.values()]
                return [dict(zip(space.spaces, row, strict=True)) for row in across(parts)]
            if isinstance(space, spaces.Tuple):
                return across([build(part) for part in space])
            return _decode_leaf(space, rows[:, next(remaining).columns])

        def across(parts: list[list[Any]]) -> list[Any]:
            return list(zip(*parts, strict=True)) if parts else [()] * len(rows)

        return build(self.space)

    def encode(self, actions: Any) -> np.ndarray:
        """Turn stacked actions, nested like the space with arrays at the leaves, into rows."""
        parts = []
        for leaf in self.leaves:
            values = part_at(actions, leaf.path)
            parts.append(np.asarray(values, np.float64).reshape(len(values), -1))
        rows = np.concatenate(parts, axis=1) - self.starts - self.offset
        return (rows / np.where(self.scale, self.scale, 1)).astype(np.float32)


def _decode_leaf(space: Any, rows: np.ndarray) -> list[Any]:
    values = rows.reshape(len(rows), *space.shape)
    if isinstance(space, spaces.Box):
        values = values if space.dtype.kind == "f" else np.rint(values.astype(np.float64))
        values = np.minimum(np.maximum(values, space.low), space.high).astype(space.dtype)
        return list(values) if space.shape else [values[i, ...] for i in range(len(values))]
    return list((values.astype(np.int64) + getattr(space, "start", 0)).astype(space.dtype))
