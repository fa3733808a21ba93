"""Gymnasium's contract for `reset` and `step`. Each break is named, with its remedy."""

import math
import traceback
from collections.abc import Mapping
from typing import Any

import numpy as np

from ppo_anneal.errors import InputError, install_hint

FIVE_VALUES = "return observation, reward, terminated, truncated, info"


def unpack_reset(result: Any) -> tuple[Any, Mapping[str, Any]]:
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise InputError(
            "reset returned no pair of observation and info: end it with `return observation, {}`"
        )
    _require_info(result[1], "reset")
    return result[0], result[1]


def unpack_step(result: Any) -> tuple[Any, float, bool, bool, Mapping[str, Any]]:
    try:
        observation, reward, terminated, truncated, info = result
    except (TypeError, ValueError):
        given = f"{len(result)} values" if isinstance(result, tuple | list) else repr(result)[:40]
        raise InputError(f"step returned {given}, not five: {FIVE_VALUES}") from None
    if type(info) is not dict:
        _require_info(info, "step")
    if not isinstance(reward, float):
        reward = as_number(reward, "reward")
    if not math.isfinite(reward):
        raise InputError(f"its reward is {reward}: step must return a finite one")
    if type(terminated) is not bool or type(truncated) is not bool:
        terminated, truncated = _flag(terminated, "terminated"), _flag(truncated, "truncated")
    return observation, float(reward), terminated, truncated, info


def as_number(value: Any, name: str) -> float:
    """Read a number of any type, or an array that holds just one."""
    if isinstance(value, int | np.number):
        return float(value)
    try:
        if value is not None and not isinstance(value, str):
            return np.asarray(value, float).item()
    except (TypeError, ValueError):
        pass
    raise InputError(f"its {name} is {value!r:.60}, not one number: return a float")


def _flag(value: Any, name: str) -> bool:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if value is None:  # as from a function that returns True or nothing
        return False
    if isinstance(value, Mapping | str) or np.size(value) != 1 or np.ravel(value)[0] not in (0, 1):
        raise InputError(f"its {name} is {value!r:.60}, not true or false: {FIVE_VALUES}")
    return bool(np.ravel(value)[0])


def _require_info(info: Any, method: str) -> None:
    if not isinstance(info, Mapping):
        example = ", as in `return observation, {}`" if method == "reset" else ""
        raise InputError(
            f"the info that {method} returned is {info!r:.40}, not a dict: return {{}} if there is"
            f" nothing to report{example}"
        )


def explain(error: BaseException) -> str:
    """Say what went wrong in an environment, as the end of a sentence."""
    if isinstance(error, InputError):
        return str(error)
    frame, text = traceback.extract_tb(error.__traceback__)[-1], str(error)
    if "(expected 5, got 4)" in text:  # from the first wrapper that looks at the result
        return f"step returned four values, as in the old Gym API, not five: {FIVE_VALUES}"
    remedy = f". To draw it, {install_hint('render')}" if "pygame" in text else ""
    if "reset() got an unexpected keyword" in text:
        remedy = ". Define it as reset(self, *, seed=None, options=None)"
    elif frame.name == "reset" and "unpack" in text:
        remedy = ". reset must end with `return observation, info`"
    return f"raised {type(error).__name__}: {text} ({frame.filename}, line {frame.lineno}){remedy}"
