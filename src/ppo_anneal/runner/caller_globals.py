"""Globals that a script or notebook has set at run time, which a worker's import would not have."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import reduce
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from ppo_anneal.errors import InputError
from ppo_anneal.runner.digests import file_digest
from ppo_anneal.runner.input_names import is_installed
from ppo_anneal.runner.pickled_code import pickled_digest

Digests = dict[str, str]  # by name in the module, such as PRICE or Shop.price
OWN_CODE, UNPICKLABLE = "code ", "unpicklable"

# For each module: the import that this process holds, its file's digest when we first saw that,
# and the globals that such an import gives. They tell a later edit from a value that was set.
_first_seen: dict[str, tuple[Any, str, Digests]] = {}


def user_modules() -> Iterator[str]:
    """Yield the names of the user's modules that this process has imported."""
    for name, module in list(sys.modules.items()):
        spec = getattr(module, "__spec__", None)
        if name != "__main__" and spec and spec.has_location and not is_installed(spec.origin):
            yield name


def global_digests(module: ModuleType) -> Digests:
    """Return digests of a module's globals, and of the attributes of its own classes."""
    digests = {}
    for name, value in _members(module):
        if isinstance(value, type) and getattr(value, "__module__", None) == module.__name__:
            for inner, member in _members(value):
                digests[f"{name}.{inner}"] = _digest(member, module)
        else:
            digests[name] = _digest(value, module)
    return digests


def _members(holder: Any) -> list[tuple[str, Any]]:
    return [
        (name, value)
        for name, value in list(vars(holder).items())
        if name.isidentifier() and not name.startswith("__") and not isinstance(value, ModuleType)
    ]


def _digest(value: Any, module: ModuleType) -> str:
    if isinstance(value, FunctionType) and value.__globals__ is vars(module):
        return OWN_CODE + pickled_digest(value.__code__)
    with suppress(Exception):
        return pickled_digest(value)
    return UNPICKLABLE


def set_at_run_time(at_import: Mapping[str, Digests]) -> dict[str, Any]:
    """Return this process's values, by `module:name`, that differ from a worker's import."""
    values = {}
    for name in sorted(at_import.keys() & set(user_modules())):
        module: Any = sys.modules[name]
        file = file_digest(Path(module.__spec__.origin))
        spec, first_file, imported = _first_seen.get(name, (None, "", {}))
        if spec is not module.__spec__:
            first_file, imported = file, at_import[name]
        for key, ours in global_digests(module).items():
            if ours in (imported.get(key), at_import[name].get(key)):
                continue
            if not ours.startswith(OWN_CODE):
                values[f"{name}:{key}"] = reduce(getattr, key.split("."), module)
            elif isinstance(module.__loader__, SourceFileLoader) and first_file == file:
                raise InputError(
                    f"{name}.{key} is not the one that its file defines, and workers import the"
                    f" file. If you have edited that, run importlib.reload({name}), or restart"
                )
        _first_seen[name] = (module.__spec__, first_file, imported)
    return values


def apply(values: Mapping[str, Any]) -> None:
    """Set the caller's values in a worker that has imported their modules."""
    for place, value in values.items():
        module, _, key = place.partition(":")
        *holders, name = key.split(".")
        setattr(reduce(getattr, holders, sys.modules[module]), name, value)
