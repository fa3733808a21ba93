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
    def __init__(self, kind: type[CompiledEnv]) -> None:
        self.methods: dict[str, FunctionType] = {}
        self.properties: dict[str, FunctionType] = {}
        self.static_methods: dict[str, Any] = {}
        self.names: set[str] = set(ENTRY_METHODS)  # any that may be an attribute of `self`
        self._copies: dict[FunctionType, FunctionType] = {}
        self._compiled: dict[FunctionType, Any] = {}
        self._frozen: list[Any] = []
        looked_up: set[str] = set()
        while waiting := sorted(self.names - looked_up):
            looked_up.update(waiting)
            for name in waiting:
                if name in ENTRY_METHODS or not hasattr(CompiledEnv, name):
                    self._add_member(name, inspect.getattr_static(kind, name, None))
        self.digest = pickled_digest(self._frozen)

    def rename(self, suffix: str) -> None:
        """Compiled functions of one name could be mistaken for each other in a process."""
        for original, copy in self._copies.items():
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
        if function in self._copies:
            self._frozen.append(list(self._copies).index(function))
            return self._copies[function]
        code, names = function.__code__, set(_attribute_names(function.__code__))
        cells = tuple(CellType() for _ in code.co_freevars)
        copy = FunctionType(code, {"__name__": __name__}, None, function.__defaults__, cells)
        copy.__kwdefaults__ = function.__kwdefaults__
        self._copies[function] = copy
        self.names |= names
        self._frozen.append((code, function.__defaults__, function.__kwdefaults__))
        for name in sorted(set(global_names(code)) & function.__globals__.keys()):
            copy.__globals__[name] = self._compilable(function.__globals__[name], names)
        for cell, original in zip(cells, function.__closure__ or (), strict=True):
            cell.cell_contents = self._compilable(original.cell_contents, names)
        return copy

    def _compilable(self, value: Any, names: set[str]) -> Any:
        """`names` are the attributes that the code may ask of it."""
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
                setattr(namespace, name, self._compilable(getattr(value, name), names - {name}))
            return namespace
        if isinstance(value, type) and issubclass(value, Enum):
            self._frozen.append([(member.name, member.value) for member in value])
        self._frozen.append(value)
        return value


def _is_users(module: str | None) -> bool:
    return (module or "").partition(".")[0] not in LIBRARIES - {"__main__"}


def _is_namespace(value: Any) -> bool:
    """A user's module or class, as in `helpers.demand(day)` or `Parent.begin(self, rng)`."""
    if isinstance(value, ModuleType):
        return _is_users(value.__name__)
    is_plain_class = isinstance(value, type) and not issubclass(value, Enum | Exception | tuple)
    return is_plain_class and _is_users(value.__module__)


def _attribute_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _attribute_names(constant)
