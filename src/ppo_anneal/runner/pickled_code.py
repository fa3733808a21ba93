"""Digests of objects that are sent to a worker, such as a function that a notebook defines."""

import dis
import functools
import hashlib
import sys
import types
from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from typing import Any

import cloudpickle

CACHED_FUNCTION = type(functools.cache(int))
# What Python adds to a class. From 3.14 on, that includes a function which gives its annotations.
BOOKKEEPING = (
    *("__dict__", "__weakref__", "_abc_impl", "__firstlineno__", "__slotnames__"),
    *("__annotate_func__", "__annotations_cache__"),
)


def pickled_digest(value: Any) -> str:
    checksum = hashlib.sha256()
    _Describer(types.SimpleNamespace(write=checksum.update)).dump(value)
    return checksum.hexdigest()[:24]


class Sender(cloudpickle.Pickler):
    """cloudpickle sends a script's function under `functools.cache` by a name that workers lack."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CACHED_FUNCTION) and not _is_importable(value):
            return functools.cache, (value.__wrapped__,)
        return super().reducer_override(value)


class _Describer(Sender):
    """This pickles what would be sent to a worker, in a form that is the same in every process.

    cloudpickle's own bytes hold line numbers, a notebook cell's name and random ids. Code that is
    sent by name is on the worker's record once it is imported there.
    """

    def persistent_id(self, value: Any) -> Any:
        """Pickle asks this of every object. The order of a set differs between processes."""
        return sorted(value, key=repr) if type(value) in (set, frozenset) else None

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, types.ModuleType):
            return str, (value.__name__,)
        if isinstance(value, types.CodeType):
            parts = (value.co_code, value.co_consts, value.co_names, value.co_varnames)
            return tuple, (parts,)
        library = type(value).__module__.partition(".")[0]
        if library == "numba" and hasattr(value, "py_func"):  # its pickle holds a random id
            return tuple, ((value.py_func, value.targetoptions),)
        if library == "gymnasium" and hasattr(value, "_np_random"):  # drawn as it first samples
            return tuple, ((type(value), vars(value) | {"_np_random": None}),)
        if not isinstance(value, type | types.FunctionType) or _is_importable(value):
            return super().reducer_override(value)
        # The third item is pickled after the object is known, so it may refer back to it.
        if isinstance(value, type):
            members = {key: item for key, item in vars(value).items() if key not in BOOKKEEPING}
            return str, (value.__name__,), (value.__bases__, members)
        used = {
            name: value.__globals__[name]
            for name in global_names(value.__code__)
            if name in value.__globals__
        }
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        defaults = (value.__defaults__, value.__kwdefaults__)
        return str, (value.__name__,), (value.__code__, defaults, cells, used)


def _is_importable(value: Any) -> bool:
    if value.__module__ == "builtins":
        return True
    with suppress(KeyError, AttributeError):
        found = reduce(getattr, value.__qualname__.split("."), sys.modules[value.__module__])
        return found is value and value.__module__ != "__main__"
    return False


def global_names(code: types.CodeType) -> Iterator[str]:
    """Yield the globals that it and the functions inside it read."""
    yield from (
        step.argval
        for step in dis.get_instructions(code)
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")
    )
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from global_names(constant)
