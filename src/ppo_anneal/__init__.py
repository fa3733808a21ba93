"""Find out whether a PPO schedule helps. The names in `__all__` are the whole public surface."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ppo_anneal.api import Comparison, Training, compare, train
    from ppo_anneal.learning.policy import Policy, load_policy
    from ppo_anneal.settings.errors import InputError, RunError

__version__ = "0.1.0"
__all__ = [
    "Comparison",
    "InputError",
    "Policy",
    "RunError",
    "Training",
    "compare",
    "load_policy",
    "train",
]

_HOMES = {
    "api": ("Comparison", "Training", "compare", "train"),
    "learning.policy": ("Policy", "load_policy"),
    "settings.errors": ("InputError", "RunError"),
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `ppo-anneal --help` does not wait for torch.
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
