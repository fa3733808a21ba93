"""Compile a `CompiledEnv` into one C function, once for each machine and version of its code."""

import json
import uuid
import warnings
from collections.abc import Collection, Mapping
from inspect import signature
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types
from numba.core.errors import NumbaError, NumbaWarning
from numba.core.registry import cpu_target

from ppo_anneal.envs.compiled_env import CompiledEnv, action_type, mask_shape
from ppo_anneal.envs.interface import Interface
from ppo_anneal.envs.tasks import TWINS
from ppo_anneal.errors import InputError
from ppo_anneal.ppo.compiled_envs.code_reader import OPTIONS, ClassCode
from ppo_anneal.ppo.compiled_envs.refusals import UNKNOWN, CannotCompile, Problem, table_records
from ppo_anneal.ppo.compiled_envs.rng_type import RNG, generator_at
from ppo_anneal.ppo.compiled_envs.self_type import pointing_to, reporting, self_type
from ppo_anneal.ppo.compiled_envs.state import (
    StateLayout,
    attributes,
    lay_out,
    overlaps,
    possible_tables,
)
from ppo_anneal.ppo.kernels.decorators import c_function
from ppo_anneal.ppo.kernels.stepping import BEGIN, INFO, REWARD, TERMINATED, TRUNCATED
from ppo_anneal.runner.digests import code_digest, digest, remembered
from ppo_anneal.runner.pickled_code import pickled_digest

# A copy's addresses. From DRAWING on, they are those of `rng_type.drawing_functions`.
STATE, GENERATOR, ACTION, OBSERVATION, LEGAL, OUTCOME, DRAWING = range(7)
SIGNATURE = types.int64(types.int64, types.CPointer(types.uint64))

pointer = pointing_to(types.voidptr)
this_class: Any = None  # each class compiles its own copy of `call`, in which this is set


class CompiledClass(NamedTuple):
    function: Any  # keep it for as long as its `address` is in use
    layout: StateLayout


_compiled: dict[str, Any] = {}  # this process's C functions, by digest


def call(method: int, addresses: Any) -> int:
    """Begin or advance one copy, and observe it. It returns 0 after an error, and otherwise 1."""
    self = this_class.self_at(addresses[STATE])
    rng = generator_at(
        addresses[GENERATOR], addresses[DRAWING], addresses[DRAWING + 1], addresses[DRAWING + 2]
    )
    action = numba.carray(pointer(addresses[ACTION]), this_class.columns, this_class.action_type)
    observation = numba.carray(pointer(addresses[OBSERVATION]), this_class.features, np.float32)
    legal = numba.carray(pointer(addresses[LEGAL]), this_class.mask_shape, np.bool_)
    outcome = numba.carray(pointer(addresses[OUTCOME]), this_class.outcome_size, np.float64)
    try:
        if method == BEGIN:
            self.begin(rng)
        else:
            result = self.advance(action, rng)
            outcome[REWARD], outcome[TERMINATED] = result[0], result[1]
            outcome[TRUNCATED] = result[-1] * (len(result) == 3)
        observation.fill(0)
        self.observe(observation)
        if method == BEGIN or not (outcome[TERMINATED] or outcome[TRUNCATED]):
            legal.fill(True)
            self.mask_actions(legal)
    except Exception:
        return 0
    this_class.report(self, outcome[INFO:])
    return 1


def compile_class(
    env: CompiledEnv, interface: Interface, ramped: Mapping[str, type]
) -> CompiledClass:
    """Compile it, or name all that is in the way. `ramped` has the curriculum's attributes."""
    if type(env) not in TWINS.values():  # cached code may link to any part of Numba, so load all
        cpu_target.target_context.refresh()
    code = ClassCode(type(env))
    values = attributes(env, {*code.names, *env.info_keys, *ramped})
    real = [name for name, kind in ramped.items() if kind is float]
    sizes = {
        "columns": interface.heads.columns,
        "action_type": action_type(env.action_space),
        "features": interface.features,
        "mask_shape": mask_shape(interface),
        "outcome_size": INFO + len(env.info_keys),
    }

    def identity(layout: StateLayout) -> str:
        described = pickled_digest((repr(layout.record), repr(layout.tables), layout.constants))
        ours = code_digest("ppo/compiled_envs")
        return digest(code.digest, described, repr(sizes), env.info_keys, ours)

    def sharing(tables: Collection[str]) -> CompiledClass:
        layout = lay_out(values, tables, real)
        _require_numbers(env, layout)
        key = identity(layout)
        if key not in _compiled:
            _compiled[key] = _compile(ClassCode(type(env)), layout, sizes, env.info_keys, key)
        return CompiledClass(_compiled[key], layout)

    def compiles(tables: Collection[str]) -> bool:
        try:
            sharing(tables)
        except CannotCompile:
            return False
        return True

    def unwritten(arrays: list[str]) -> str:
        """A table is read-only in compiled code, so one that is written to does not compile."""
        if compiles(arrays):
            return json.dumps(arrays)
        sharing(())  # any other fault is named here
        return json.dumps([name for name in arrays if compiles([name])])

    overlapping = overlaps(values, code.globals)
    try:
        if code.own_masks:
            raise CannotCompile([])
        if tables := possible_tables(values, overlapping):
            key = identity(lay_out(values, tables, real))
            tables = json.loads(remembered(key, lambda: unwritten(tables)))
        compiled = sharing(tables)
    except CannotCompile as error:
        others = _all_problems(ClassCode(type(env)), lay_out(values, (), real), sizes)
        raise InputError(str(CannotCompile([*error.problems, *others]))) from None
    for name, other in overlapping.items():
        if name not in tables:
            raise InputError(
                f"self.{name} shares its memory with {other}, and a method writes to it. Compiled"
                " code keeps each apart: make a view a property, or start from a .copy()"
            )
    return compiled


def _all_problems(code: ClassCode, layout: StateLayout, sizes: dict[str, Any]) -> list[Problem]:
    """Look at each function alone, since Numba never reaches one whose caller has failed."""
    name, problems = uuid.uuid4().hex[:24], []
    code.rename(name)
    self = self_type(code, layout, name)
    table_records.clear()
    arguments = {
        "begin": (RNG,),
        "advance": (numba.from_dtype(np.dtype(sizes["action_type"]))[::1], RNG),
        "observe": (types.float32[::1],),
        "mask_actions": (types.Array(types.bool_, len(sizes["mask_shape"]), "C"),),
    }
    entries = {code.methods[method]: (self, *kinds) for method, kinds in arguments.items()}
    for function in code.copies.values():
        guessed = [{"self": self}.get(each, UNKNOWN) for each in signature(function).parameters]
        try:
            with warnings.catch_warnings(action="ignore", category=NumbaWarning):
                numba.njit(**OPTIONS)(function).compile(entries.get(function, tuple(guessed)))
        except CannotCompile as error:
            problems += error.problems
    if code.own_masks:
        source = code.own_masks.__code__
        reason = "define mask_actions(self, out) instead, and set out[i] = False if i is illegal"
        problems.append(Problem(source.co_filename, source.co_firstlineno, reason))
    return problems


def _require_numbers(env: CompiledEnv, layout: StateLayout) -> None:
    if isinstance(env.info_keys, str):
        raise InputError(f"info_keys must be a tuple: write ({env.info_keys!r},)")
    for key in env.info_keys:
        if key not in layout.fields or layout.record[key].shape:
            raise InputError(f"info_keys names {key!r}, which __init__ must set to a number")


def _compile(
    code: ClassCode, layout: StateLayout, sizes: dict[str, Any], keys: tuple[str, ...], name: str
) -> Any:
    code.rename(name)
    parts = ModuleType("this_class")  # Numba takes a module's attributes as constants
    vars(parts).update(
        sizes, self_at=pointing_to(self_type(code, layout, name)), report=reporting(keys)
    )
    function = FunctionType(call.__code__, globals() | {"this_class": parts})
    function.__qualname__ = f"call_{name}"
    table_records.clear()
    table_records.update(numba.from_dtype(kind) for kind, _ in layout.tables.values() if kind.names)
    previous, numba.config.BOUNDSCHECK = numba.config.BOUNDSCHECK, 1  # inside Numba's NumPy too
    try:
        with warnings.catch_warnings(action="ignore", category=NumbaWarning):
            return c_function(function, SIGNATURE)
    except NumbaError as error:
        source = code.methods["advance"].__code__
        reason = (
            "the class needs begin(self, rng), observe(self, out), and advance(self, action, rng),"
            " which always returns a number and a bool, or always those and a second bool"
        )
        raise CannotCompile([Problem(source.co_filename, source.co_firstlineno, reason)]) from error
    finally:
        numba.config.BOUNDSCHECK = previous
