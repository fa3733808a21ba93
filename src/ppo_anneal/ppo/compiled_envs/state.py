"""A copy's attributes as one NumPy record, which compiled code reads and writes in place."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppo_anneal.envs.compiled_env import CompiledEnv

LARGE_BYTES = 4096  # a larger array is shared by all copies, unless the code writes to it


@dataclass(frozen=True)
class StateLayout:
    """What the attributes that the code names are. Their values are no part of it."""

    record: np.dtype  # numbers and arrays; for a table, its address and then its shape
    tables: dict[str, tuple[np.dtype, int]]  # each one's type and number of axes
    constants: dict[str, Any]  # text, None and tuples, which are compiled in
    unusable: dict[str, str]  # the name of each one's type

    @property
    def names(self) -> tuple[str, ...]:
        return self.record.names or ()

    @property
    def fields(self) -> list[str]:
        """Those that can change."""
        return [name for name in self.names if name not in self.tables]


def attributes(env: CompiledEnv, names: Iterable[str]) -> dict[str, Any]:
    """Those of `names` that the instance holds, or that its class holds as data."""
    found = {}
    for name in sorted(names):
        member = getattr(type(env), name, None)
        if name in vars(env) or (hasattr(type(env), name) and not hasattr(member, "__get__")):
            found[name] = getattr(env, name)
    return found


def large_arrays(values: dict[str, Any]) -> list[str]:
    return [name for name, each in values.items() if _is_array(each) and each.nbytes > LARGE_BYTES]


def lay_out(values: dict[str, Any], shared: Collection[str], real: Collection[str]) -> StateLayout:
    """The numbers named in `real` become floats, since a curriculum moves them."""
    fields: list[Any] = []
    tables, constants, unusable = {}, {}, {}
    for name, value in values.items():
        if name in shared:
            fields.append((name, np.int64, (1 + value.ndim,)))
            tables[name] = (value.dtype, value.ndim)
        elif _is_array(value):
            fields.append((name, value.dtype, value.shape))
        elif name in real or isinstance(value, float | np.floating):
            fields.append((name, np.float64))
        elif isinstance(value, bool | np.bool_):
            fields.append((name, np.bool_))
        elif isinstance(value, int | np.integer):
            fields.append((name, np.int64))
        elif _is_constant(value):
            constants[name] = value
        elif isinstance(value, np.ndarray):
            unusable[name] = f"{value.ndim}-dimensional array of {value.dtype}"
        else:
            unusable[name] = type(value).__name__
    return StateLayout(np.dtype(fields, align=True), tables, constants, unusable)


class States:
    """Every copy's record, each starting as the instance is now."""

    def __init__(self, layout: StateLayout, env: CompiledEnv, num_envs: int) -> None:
        self.layout, self.records = layout, np.zeros(num_envs, layout.record)
        self.tables = {name: np.ascontiguousarray(getattr(env, name)) for name in layout.tables}
        for name, table in self.tables.items():
            self.records[name] = (table.ctypes.data, *table.shape)
        for name in layout.fields:
            self.records[name] = getattr(env, name)

    def as_bytes(self) -> np.ndarray:
        """[num_envs, bytes], in place."""
        shape = (len(self.records), self.records.itemsize)
        return np.ndarray(shape, np.uint8, self.records.data if self.records.itemsize else b"")

    def load(self, saved: np.ndarray) -> None:
        """From another's `as_bytes`, whose tables lay elsewhere."""
        places = {name: self.records[name].copy() for name in self.tables}
        if saved.size:
            self.as_bytes()[:] = saved
        for name, place in places.items():
            self.records[name] = place

    def copy_to(self, env: CompiledEnv, index: int) -> None:
        """Put the Python instance in that copy's state."""
        for name in self.layout.fields:
            value = self.records[name][index]
            setattr(env, name, value.copy() if value.ndim else value.item())


def _is_array(value: Any) -> bool:
    if not isinstance(value, np.ndarray) or not value.ndim or not value.dtype.isnative:
        return False
    return value.dtype.kind in "biufcV" and not value.dtype.hasobject


def _is_constant(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(
            isinstance(each, int | float | np.number) or _is_constant(each) for each in value
        )
    return value is None or isinstance(value, str)
