"""A copy's attributes as one NumPy record, which compiled code reads and writes in place."""

import random
from collections import deque
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, is_dataclass
from enum import Enum
from typing import Any

import numpy as np

from ppo_anneal.envs.compiled_env import CompiledEnv

LARGE_BYTES = 4096  # a larger array is shared by all copies, unless the code writes to it
RECORD = "keep its fields in a NumPy array with a structured dtype, made in __init__"
USE_RNG = "draw from the argument rng, as in rng.random(), rng.integers(n) or rng.choice(array)"
REPLACEMENTS: dict[Any, str] = {
    deque: "keep a queue in a NumPy array of its greatest length, with a count",
    list: "use a NumPy array, with a count if its length changes",
    set: "use a NumPy array with a bool for each possible member",
    Mapping: "use a NumPy array, and an IntEnum of the keys as its index",
    Enum: "make its class an IntEnum",
    random.Random | np.random.RandomState | np.random.Generator: USE_RNG,
}


@dataclass(frozen=True)
class StateLayout:
    """How compiled code holds each attribute that it names. Only constants' values are in it."""

    record: np.dtype  # numbers and arrays; for a table, its address and then its shape
    tables: dict[str, tuple[np.dtype, int]]  # each one's type and number of axes
    constants: dict[str, Any]  # text, None and tuples, which are compiled in
    unusable: dict[str, str]  # what each one is, and what to use instead

    @property
    def names(self) -> tuple[str, ...]:
        return self.record.names or ()

    @property
    def fields(self) -> list[str]:
        """The names of the attributes that can change."""
        return [name for name in self.names if name not in self.tables]


def attributes(env: CompiledEnv, names: Iterable[str]) -> dict[str, Any]:
    """Return the values of the `names` that the instance holds, or its class holds as data."""
    found = {}
    for name in sorted(names):
        member = getattr(type(env), name, None)
        if name in vars(env) or (hasattr(type(env), name) and not hasattr(member, "__get__")):
            found[name] = getattr(env, name)
    return found


def overlaps(values: dict[str, Any], constants: dict[str, Any]) -> dict[str, str]:
    """Map each attribute that shares memory with another, or with a global, to that other."""
    arrays = {f"self.{name}": value for name, value in values.items()} | constants
    return {
        name: other
        for name, value in values.items()
        for other, array in arrays.items()
        if _is_array(value)
        and _is_array(array)
        and other != f"self.{name}"
        and np.shares_memory(value, array)
    }


def possible_tables(values: dict[str, Any], overlapping: Collection[str]) -> list[str]:
    """Name the arrays that all copies share if no method writes to them."""
    names = []
    for name, value in values.items():
        if not _is_array(value) or (value.nbytes <= LARGE_BYTES and name not in overlapping):
            continue
        # A write to an array or a record within a record would go unseen.
        if all(value.dtype[field].kind != "V" for field in value.dtype.names or ()):
            names.append(name)
    return names


def lay_out(values: dict[str, Any], shared: Collection[str], real: Collection[str]) -> StateLayout:
    """Lay out the attributes. Arrays in `shared` become tables, and numbers in `real` floats."""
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
        else:
            unusable[name] = replacement(value)
    return StateLayout(np.dtype(fields, align=True), tables, constants, unusable)


def replacement(value: Any) -> str:
    """Say what a value is that compiled code cannot use, and what to use instead."""
    if isinstance(value, np.ndarray):
        kind = f"{value.ndim}-dimensional array of {value.dtype}"
        return f"a {kind}: use a number, or an array of numbers with at least one axis"
    advice = RECORD if is_dataclass(value) else "copy what you need into numbers or NumPy arrays"
    advice = next((text for kind, text in REPLACEMENTS.items() if isinstance(value, kind)), advice)
    return f"a {type(value).__name__}: {advice}"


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
        """Return a view of the records, with the shape [num_envs, bytes]."""
        shape = (len(self.records), self.records.itemsize)
        return np.ndarray(shape, np.uint8, self.records.data if self.records.itemsize else b"")

    def load(self, saved: np.ndarray) -> None:
        """Take on the records that `as_bytes` gave earlier, but keep our tables' addresses."""
        places = {name: self.records[name].copy() for name in self.tables}
        if saved.size:
            self.as_bytes()[:] = saved
        for name, place in places.items():
            self.records[name] = place

    def copy_to(self, env: CompiledEnv, index: int) -> None:
        """Put the Python instance in that copy's state.

        Arrays stay the same objects and equal numbers keep their type, so Python acts as it would.
        """
        for name in self.layout.fields:
            value, held = self.records[name][index], getattr(env, name)
            if value.ndim and held.flags.writeable:
                held[...] = value
            elif not value.ndim and (value.dtype.kind == "f" or value != held):
                setattr(env, name, value.item())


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
