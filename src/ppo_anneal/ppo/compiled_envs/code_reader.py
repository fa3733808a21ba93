"""Follow a class's methods to all that they call and read, and copy those functions for Numba.

Numba calls only compiled functions, and freezes each global at its value. So every function gets a
copy whose globals are compiled in turn, and the digest covers every value that is frozen.
"""

import inspect
import sys
from collections.abc import Iterator
from enum import Enum
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numba

from ppo_anneal.envs.compiled_env import CompiledEnv
from ppo_anneal.ppo.compiled_envs.refusals import CheckedCompiler
from ppo_anneal.runner.pickled_code import global_names, pickled_digest

ENTRY_METHODS = ("begin", "advance", "observe", "mask_actions")
LIBRARIES = {"numpy", "numba", "scipy", *sys.stdlib_module_names}  # Numba has its own versions
OPTIONS: dict[str, Any] = {"pipeline_class": CheckedCompiler}


class ClassCode:
    """The functions that a class's steps may call, each copied so that Numba can compile it."""

    def __init__(self, kind: type[CompiledEnv]) -> None:
        self.methods: dict[str, FunctionType] = {}
        self.properties: dict[str, FunctionType] = {}
        self.static_methods: dict[str, Any] = {}
        self.names: set[str] = set(ENTRY_METHODS)  # any that may be an attribute of `self`
        self.globals: dict[str, Any] = {}  # the values that the code reads by name
        self.copies: dict[FunctionType, FunctionType] = {}
        self._compiled: dict[FunctionType, Any] = {}
        self._frozen: list[Any] = []
        self.own_masks = None  # Python would call the class's `action_masks`, but we would not.
        masks = kind.action_masks
        if isinstance(masks, FunctionType) and masks is not CompiledEnv.action_masks:
            self.own_masks = self._copy(masks)
        looked_up: set[str] = set()
        while waiting := sorted(self.names - looked_up):
            looked_up.update(waiting)
            for name in waiting:
                if name in ENTRY_METHODS or not hasattr(CompiledEnv, name):
                    self._add_member(name, inspect.getattr_static(kind, name, None))
        self.digest = pickled_digest(self._frozen)

    def rename(self, suffix: str) -> None:
        """Make the names unique, since Numba can confuse two compiled functions of one name."""
        for original, copy in self.copies.items():
            copy.__qualname__ = f"{original.__qualname__}_{suffix}"

    def _add_member(self, name: str, member: Any) -> None:
        if isinstance(member, FunctionType):
            self.methods[name] = self._copy(member)
        elif isinstance(member, property) and isinstance(member.fget, FunctionType):
            self.properties[name] = self._copy(member.fget)
        elif isinstance(member, staticmethod):
            self.static_methods[name] = self._compilable(member.__func__, set())
        else:
            return
        self._frozen.append((name, type(member).__name__))

    def _copy(self, function: FunctionType) -> FunctionType:
        if function in self.copies:
            self._frozen.append(list(self.copies).index(function))
            return self.copies[function]
        code, names = function.__code__, set(_attribute_names(function.__code__))
        cells = tuple(CellType() for _ in code.co_freevars)
        copy = FunctionType(code, {"__name__": __name__}, None, function.__defaults__, cells)
        copy.__kwdefaults__ = function.__kwdefaults__
        self.copies[function] = copy
        self.names |= names
        self._frozen.append((code, function.__defaults__, function.__kwdefaults__))
        for name in sorted(set(global_names(code)) & function.__globals__.keys()):
            self.globals[name] = function.__globals__[name]
            copy.__globals__[name] = self._compilable(function.__globals__[name], names)
        for name, cell, original in zip(
            code.co_freevars, cells, function.__closure__ or (), strict=True
        ):
            self.globals[name] = original.cell_contents
            cell.cell_contents = self._compilable(original.cell_contents, names)
        return copy

    def _compilable(self, value: Any, names: set[str]) -> Any:
        """Return what stands for `value` in compiled code, which may read `names` from it."""
        value = getattr(value, "py_func", value)  # the user's own njit checks no index
        if isinstance(value, FunctionType) and _is_users(value.__module__):
            copy = self._copy(value)
            if value not in self._compiled:
                self._compiled[value] = numba.njit(**OPTIONS)(copy)
            return self._compiled[value]
        if _is_namespace(value):
            namespace = ModuleType(value.__name__)
            for name in sorted(name for name in names if hasattr(value, name)):
                self._frozen.append(name)
                self.globals[f"{value.__name__}.{name}"] = getattr(value, name)
                setattr(namespace, name, self._compilable(getattr(value, name), names - {name}))
            return namespace
        if isinstance(value, type) and issubclass(value, Enum):
            self._frozen.append([(member.name, member.value) for member in value])
        self._frozen.append(value)
        return value


def _is_users(module: str | None) -> bool:
    return (module or "").partition(".")[0] not in LIBRARIES - {"__main__"}


def _is_namespace(value: Any) -> bool:
    """Say whether the value is a user's module or class, as in `helpers.demand(day)`."""
    if isinstance(value, ModuleType):
        return _is_users(value.__name__)
    is_plain_class = isinstance(value, type) and not issubclass(value, Enum | Exception | tuple)
    return is_plain_class and _is_users(value.__module__)


def _attribute_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _attribute_names(constant)
