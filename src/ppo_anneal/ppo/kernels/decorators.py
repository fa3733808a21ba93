"""The ways in which a function here is compiled."""

import pickle
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import numba
import numpy as np
from numba.core import caching, codegen
from numba.core.ccallback import CFunc
from numba.core.runtime import rtsys

from ppo_anneal.ppo.kernels.cache import cache_folder

Function = TypeVar("Function", bound=Callable[..., Any])
# Kernels allocate nothing, so they need no reference counts, which would cost more than the loss.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
# Given a constant, Numba compiles a kernel once more, for that value. This makes it a plain number.
any_int: Any = np.int64


def has_avx512() -> bool:
    """Say whether the CPU that Numba compiles for has AVX-512."""
    features = numba.config.CPU_FEATURES
    return "+avx512f" in (codegen.get_host_cpu_features() if features is None else features)


def kernel(function: Function) -> Function:
    """Compile a function that only other kernels call."""
    return numba.njit(no_cpython_wrapper=True, **OPTIONS)(function)


def inlined(function: Function) -> Function:
    """Compile a few lines into the inner loop that calls them."""
    return numba.njit(no_cpython_wrapper=True, forceinline=True, **OPTIONS)(function)


def entry_point(function: Function) -> Function:
    """Compile a function that Python calls. It is cached on disk, with all that it calls."""
    compiled = numba.njit(nogil=True, **OPTIONS)(function)
    compiled._cache = HealingCache(function)
    return compiled


def c_function(function: Callable[..., Any], signature: Any) -> CFunc:
    """Compile a function that is called by its address now, or read it from the cache."""
    compiled = CFunc(function, (signature.args, signature.return_type), {}, {})
    compiled._cache = HealingCache(function)  # type: ignore[attr-defined]
    compiled.compile()
    return compiled


class HealingCache(caching.FunctionCache):
    """A file that is empty or cut is compiled again, where Numba would fail for good."""

    def __init__(self, function: Callable[..., Any]) -> None:
        previous = numba.config.CACHE_LOCATOR_CLASSES
        numba.config.CACHE_LOCATOR_CLASSES = f"{__name__}.Locator"
        try:
            super().__init__(function)
        finally:
            numba.config.CACHE_LOCATOR_CLASSES = previous

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Load without importing all that Numba can compile, which is a quarter of a start."""
        rtsys.initialize(context)
        try:
            return self._load_overload(signature, context)
        except Exception:
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError, EOFError, pickle.UnpicklingError):  # the folder is read-only
            super().save_overload(signature, compiled)


class Locator(caching.InTreeCacheLocator):
    """Numba's own cache goes by the source's path, which is new for every queued experiment."""

    def get_cache_path(self) -> str:
        return str(cache_folder())

    def get_source_stamp(self) -> str:
        return cache_folder().name

    def ensure_cache_path(self) -> None:
        """Numba would refuse a folder that it cannot write to, although that is warm."""
