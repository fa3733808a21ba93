"""A digest of all the user's code and data that a learner depends on, wherever it lives."""

import dis
import hashlib
import io
import sys
import types
from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

from ppo_anneal.config.ppo import PPOConfig
from ppo_anneal.envs.make_env import Source, main_objects
from ppo_anneal.errors import InputError
from ppo_anneal.runner.digests import digest, file_digest, path_digest
from ppo_anneal.runner.modules import REFERENCE, module_versions
from ppo_anneal.runner.named_files import named_files, texts_in


class Origin(NamedTuple):
    digest: str
    texts: set[str]  # its arguments, any of which may be a path


def origin_of(config: PPOConfig, source: Source, encoder: Any, root: Path) -> Origin:
    """Of the environment, its wrappers and its files, and the encoder. `root` is the project."""
    env, describer = config.env, _Describer()
    try:
        describer.dump((source, encoder, main_objects(env)))
    except Exception as error:
        raise InputError(
            f"it cannot be sent to a worker process ({error}). Make locks, files and connections"
            " inside the function or the environment, not outside it"
        ) from None
    named = [*env.wrappers, *env.train_wrappers, *filter(None, [config.network.encoder])]
    modules = describer.all_modules() | {
        text.partition(":")[0] if ":" in text else text.rpartition(".")[0]
        for text in (env.id, *(each.name for each in named))
    }
    given = [getattr(source, name, None) for name in ("kwargs", "args", "keywords")]
    texts = {*texts_in([env.kwargs, *given, *(each.kwargs for each in named)])}
    files = {
        name: [(file.name, file_digest(file)) for file in each]
        for name, each in named_files(texts, env.files, root).items()
    }
    user_envs = path_digest(root / "src" / "user_envs")
    return Origin(digest(describer.hexdigest(), module_versions(modules), files, user_envs), texts)


class _Describer(cloudpickle.Pickler):
    """Pickles what would be sent to a worker, in a form that is the same in every process.

    cloudpickle's own bytes hold line numbers, a notebook cell's name and random ids. Code that is
    sent by name is left to `module_versions`.
    """

    def __init__(self) -> None:
        self._file, self.modules, self._names = io.BytesIO(), set[str](), set[str]()
        super().__init__(self._file)

    def hexdigest(self) -> str:
        return hashlib.sha256(self._file.getvalue()).hexdigest()

    def all_modules(self) -> set[str]:
        """With any that the code may reach as an attribute, as in `package.prices.PAY`."""
        inner = {f"{module}.{name}" for module in self.modules for name in self._names}
        packages = tuple(f"{name}." for name in inner & sys.modules.keys())
        loaded = [name for name in list(sys.modules) if name.startswith(packages)]
        deeper = {name for name in loaded if name.rpartition(".")[2] in self._names}
        return self.modules | inner | deeper

    def persistent_id(self, value: Any) -> Any:
        """Pickle asks this of every object, even of text and sets."""
        if type(value) is str and REFERENCE.fullmatch(value):
            self.modules.add(value.partition(":")[0])
        # The order of a set differs from one process to the next.
        return sorted(value, key=repr) if type(value) in (set, frozenset) else None

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, types.ModuleType):
            self.modules.add(value.__name__)
            return str, (value.__name__,)
        if isinstance(value, types.CodeType):
            for step in dis.get_instructions(value):
                if step.opname == "IMPORT_NAME":
                    self.modules.add(step.argval)
            self._names.update(value.co_names)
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
