"""What a worker process must see and find, beyond the call itself."""

import importlib
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ppo_anneal.runner import caller_globals
from ppo_anneal.runner.digests import digest


@dataclass(frozen=True)
class Context:
    title: str  # of the user's code that runs, for messages
    files: tuple[str, ...] = ()  # `env.files`: those to count as read, or with `!` to leave out
    timeout: float | None = None  # for one reset or step
    main_objects: Mapping[str, Any] = field(default_factory=dict)  # a script's, used by name
    imports: tuple[str, ...] = ()  # the user's modules to import first
    set_globals: Mapping[str, Any] = field(default_factory=dict)  # what the caller set in them
    reads: Mapping[str, str] = field(default_factory=dict)  # what the probe read
    globals_digest: str = ""
    # On another machine: raises unless the user's code behaves there as it did in the probe.
    recheck: Callable[[], None] | None = None
    timeout_setting: str = "trainer.timeout"  # the key of params.yaml that gives `timeout`
    slow_start_advice: str = ""  # what to tell the user if their code is slow to construct

    @property
    def identity(self) -> str:
        """One process may serve all the calls whose contexts have the same identity."""
        return digest(sorted(self.reads.items()), self.globals_digest, self.files)

    def enter(self, is_first_call: bool) -> None:
        """Prepare the worker, before the call is unpickled there."""
        vars(sys.modules["__main__"]).update(self.main_objects)
        for name in self.imports:
            importlib.import_module(name)
        if is_first_call:
            caller_globals.apply(self.set_globals)
