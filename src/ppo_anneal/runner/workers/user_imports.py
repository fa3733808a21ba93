"""Import the user's modules in a worker: from their source, and on the record."""

import sys
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import CodeType, ModuleType
from typing import Any

from ppo_anneal.runner.caller_globals import Digests, global_digests
from ppo_anneal.runner.input_names import is_installed
from ppo_anneal.runner.reads import RECORDER


class UserModuleLoader(SourceFileLoader):
    """Python trusts bytecode of the same size and second, which an edit from 1 to 5 can be."""

    # Each module's globals as its import left them. They are noted only if this is a dict.
    globals_at_import: dict[str, Digests] | None = None

    def get_code(self, fullname: str) -> CodeType | None:
        if RECORDER.record:  # its watcher has given every loader this behaviour
            return super().get_code(fullname)
        return self.source_to_code(self.get_data(self.path), self.path)

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        if self.globals_at_import is not None:
            with RECORDER.paused():
                self.globals_at_import[self.name] = global_digests(module)


class UserModuleFinder:
    """This finder comes first on `sys.meta_path`, and gives our loader to what the others find."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        for finder in sys.meta_path:
            if finder is not self and (spec := finder.find_spec(name, path, target)):
                if type(spec.loader) is SourceFileLoader and not is_installed(str(spec.origin)):
                    spec.loader = UserModuleLoader(name, str(spec.origin))
                return spec
        return None
