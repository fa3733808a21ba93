"""A digest of all the user's code and data that a learner depends on, wherever it lives."""

import dis
import hashlib
import io
import sys
import types
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import Any

import cloudpickle

from ppo_anneal.envs.making import Source
from ppo_anneal.settings.config import RunConfig
from ppo_anneal.settings.errors import InputError
from ppo_anneal.store.digests import digest, path_digest
from ppo_anneal.store.modules import module_versions

OUR_FOLDERS = (
    "data",
    "models",
    "runs",
    "src",
    "stages",
)  # a word in kwargs may equal one by chance


def user_code_digest(config: RunConfig, source: Source, encoder: Any, root: Path) -> str:
    """Of the environment, its wrappers and its files, and the encoder. `root` is the project."""
    env = config.env
    describer = _Describer()
    try:
        describer.dump((source, encoder))
    except Exception as error:
        raise InputError(
            f"it cannot be sent to a worker process ({error}). Make locks, files and connections"
            " inside the function or the environment, not outside it"
        ) from None
    named = [*env.wrappers, *env.train_wrappers, *filter(None, [config.network.encoder])]
    references: list[Any] = [env.id, *(each.name for each in named)]
    references += [getattr(source, key, None) for key in ("entry_point", "vector_entry_point")]
    references += [wrapper.entry_point for wrapper in getattr(source, "additional_wrappers", ())]
    modules = describer.modules | {
        text.partition(":")[0] if ":" in text else text.rpartition(".")[0]
        for text in references
        if isinstance(text, str)
    }
    arguments = [env.kwargs, getattr(source, "kwargs", None), *(each.kwargs for each in named)]
    files = {name: path_digest(root / name) for name in (*_paths_in(arguments, root), *env.files)}
    user_envs = path_digest(root / "src" / "user_envs")
    return digest(describer.hexdigest(), module_versions(modules), files, user_envs)


def _paths_in(value: Any, root: Path) -> Iterator[str]:
    """Text that names a file, or a folder inside the project."""
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _paths_in(item, root)
    elif isinstance(value, str | Path):
        with suppress(OSError, ValueError):
            path, project = (root / value).resolve(), root.resolve()
            inside = project in path.parents and str(path.relative_to(project)) not in OUR_FOLDERS
            if path.is_file() or (path.is_dir() and inside):
                yield str(value)


class _Describer(cloudpickle.Pickler):
    """Pickles what would be sent to a worker, in a form that is the same in every process.

    cloudpickle's own bytes hold line numbers, a notebook cell's name and random ids. Code that is
    sent by name is left to `module_versions`.
    """

    def __init__(self) -> None:
        self._file, self.modules = io.BytesIO(), set[str]()
        super().__init__(self._file)

    def hexdigest(self) -> str:
        return hashlib.sha256(self._file.getvalue()).hexdigest()

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, types.ModuleType):
            self.modules.add(value.__name__)
            return str, (value.__name__,)
        if isinstance(value, types.CodeType):
            for step in dis.get_instructions(value):
                if step.opname == "IMPORT_NAME":
                    self.modules.add(step.argval)
            parts = (value.co_code, value.co_consts, value.co_names, value.co_varnames)
            return tuple, (parts,)
        if not isinstance(value, type | types.FunctionType):
            return NotImplemented
        if _is_importable(value):
            self.modules.add(value.__module__)
            return super().reducer_override(value)
        # The third item is pickled after the object is known, so it may refer back to it.
        if isinstance(value, type):
            skipped = ("__dict__", "__weakref__", "_abc_impl", "__firstlineno__", "__slotnames__")
            members = {key: item for key, item in vars(value).items() if key not in skipped}
            return str, (value.__name__,), (value.__bases__, members)
        used = {
            name: value.__globals__[name]
            for name in _names(value.__code__)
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


def _names(code: types.CodeType) -> Iterator[str]:
    """The globals that it and the functions inside it read."""
    yield from (
        step.argval
        for step in dis.get_instructions(code)
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")
    )
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)
