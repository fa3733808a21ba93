"""Find out which PPO schedule to ship. The names in `__all__` are the whole public surface."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ppo_anneal.api import compare, search, train
    from ppo_anneal.api_results import Comparison, Training
    from ppo_anneal.envs.compiled_env import CompiledEnv
    from ppo_anneal.errors import InputError, RunError
    from ppo_anneal.outcome.judge import judge
    from ppo_anneal.policy.policy import Policy, load_policy
    from ppo_anneal.trainers.command.current import current_run
    from ppo_anneal.trainers.run import Run

__version__ = "0.4.0"
__all__ = [
    "Comparison",
    "CompiledEnv",
    "InputError",
    "Policy",
    "Run",
    "RunError",
    "Training",
    "compare",
    "current_run",
    "judge",
    "load_policy",
    "search",
    "train",
]

_HOMES = {
    "api": ("compare", "search", "train"),
    "api_results": ("Comparison", "Training"),
    "outcome.judge": ("judge",),
    "policy.policy": ("Policy", "load_policy"),
    "trainers.run": ("Run",),
    "trainers.command.current": ("current_run",),
    "envs.compiled_env": ("CompiledEnv",),
    "errors": ("InputError", "RunError"),
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `ppo-anneal --help` does not wait for torch.
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    if name == "sb3":
        return import_module(f"{__name__}.sb3")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
