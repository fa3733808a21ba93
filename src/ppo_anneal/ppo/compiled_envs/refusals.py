"""Find every line that Numba cannot compile or would give another meaning, and say what to write.

Numba stops at its first error. So its type inference runs here once more, and goes on past errors.
"""

import inspect
import linecache
import random
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import ir, typeinfer
from numba.core.compiler import CompilerBase, DefaultPassBuilder
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.errors import (  # type: ignore[attr-defined]
    ForceLiteralArg,
    NumbaWarning,
    WarningsFixer,
)
from numba.core.ir_utils import build_definitions
from numba.core.typed_passes import NativeLowering
from numba.core.untyped_passes import IRProcessing, LiteralPropagationSubPipelinePass

from ppo_anneal.errors import InputError
from ppo_anneal.ppo.compiled_envs.integers import CheckedLowering
from ppo_anneal.ppo.compiled_envs.state import RECORD, USE_RNG, StateLayout, replacement

PREAMBLES = ("Failed in", "- Resolution failure")  # Numba's messages open with these.
NUMBER_KINDS = (types.Boolean, types.Integer, types.Float)  # Each holds those before it.
UNKNOWN = types.Phantom("unknown")  # An argument has this type where no caller could be compiled.
GENERATOR_EXPRESSION = object()

# Numba lets code write to a record of a read-only array. These are the records of the tables of
# the class that is being compiled.
table_records: set[Any] = set()


class Problem(NamedTuple):
    filename: str
    line: int
    reason: str

    def __str__(self) -> str:
        source = linecache.getline(self.filename, self.line).strip()
        quoted = f" (`{source}`)" if source else ""
        return f"line {self.line} of {self.filename}{quoted}: {self.reason}"


class CannotCompile(InputError):
    """Numba wraps its own errors in pages of context, but lets this one go straight up."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = sorted(set(problems))
        super().__init__(self.problems)

    def __str__(self) -> str:
        return "\n  - ".join(["to compile it, change these lines:", *map(str, self.problems)])


class SelfType(types.Type):
    def __init__(
        self, name: str, layout: StateLayout, constants: dict[str, Any], methods: set[str]
    ) -> None:
        super().__init__(name)
        self.layout, self.constants, self.methods = layout, constants, methods


class CheckedCompiler(CompilerBase):
    """Numba's pipeline for one of the user's functions, with our checks added."""

    def define_pipelines(self) -> list[Any]:
        passes = DefaultPassBuilder.define_nopython_pipeline(self.state)
        passes.add_pass_after(MarkGeneratorExpressions, IRProcessing)
        passes.add_pass_after(FindProblems, LiteralPropagationSubPipelinePass)
        passes.passes = [
            (CheckedLowering if kind is NativeLowering else kind, description)
            for kind, description in passes.passes
        ]
        passes.finalize()
        return [passes]

    def compile_extra(self, function: Any) -> Any:
        try:
            return super().compile_extra(function)
        except (CannotCompile, ForceLiteralArg):
            raise
        except Exception as error:
            code = function.__code__
            problem = Problem(code.co_filename, _line_of(error, code), _reason(error))
            raise CannotCompile([problem]) from None


@register_pass(mutates_CFG=False, analysis_only=False)
class MarkGeneratorExpressions(FunctionPass):
    """Numba would give up at one before it infers any type, which would hide all other problems."""

    _name = "mark_generator_expressions"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        for each in _statements(state):
            is_function = isinstance(each, ir.Assign) and _op(each.value) == "make_function"
            if is_function and each.value.code.co_flags & inspect.CO_GENERATOR:
                each.value = ir.Global("generator", GENERATOR_EXPRESSION, each.loc)
        state.func_ir._definitions = build_definitions(state.func_ir.blocks)
        return True


@register_pass(mutates_CFG=False, analysis_only=True)
class FindProblems(FunctionPass):
    _name = "find_problems"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        kinds, errors = _infer_types(state)
        problems = [
            Problem(statement.loc.filename, statement.loc.line, reason)
            for statement in _statements(state)
            if (reason := _fault(statement, kinds, state.func_ir))
        ]
        explained = {problem.line for problem in problems}
        for place, error in errors:
            if isinstance(error, CannotCompile):  # in a function that this one calls
                problems += error.problems
            elif isinstance(error, ForceLiteralArg) and UNKNOWN not in state.args:
                return False  # Numba will try again, with a constant
            elif place.line not in explained and "Undecided type" not in str(error):
                problems.append(Problem(place.filename, place.line, _reason(error)))
        if problems or UNKNOWN in state.args:
            raise CannotCompile(problems)
        return False


def _statements(state: Any) -> Iterator[Any]:
    for block in state.func_ir.blocks.values():
        yield from block.body


def _op(value: Any) -> str | None:
    return value.op if isinstance(value, ir.Expr) else None


def _infer_types(state: Any) -> tuple[dict[str, Any], list[tuple[Any, Exception]]]:
    """Return the variables' types, and each error with its place.

    What depends on an error gets no type, and so causes no further error.
    """
    inferer = typeinfer.TypeInferer(state.typingctx, state.func_ir, WarningsFixer(NumbaWarning))
    errors: dict[Any, Exception] = {}  # by statement or constraint
    with state.typingctx.callstack.register(
        state.targetctx.target, inferer, state.func_id, state.args
    ):
        for index, kind in enumerate(state.args):
            if kind != UNKNOWN:
                inferer.seed_argument(state.func_ir.arg_names[index], index, kind)
        for statement in _statements(state):
            try:
                inferer.constrain_statement(statement)
            except Exception as error:
                errors[statement] = error
        known = None
        while known != (known := inferer.get_state_token()):
            for constraint in inferer.constraints.constraints:
                if isinstance(errors.get(constraint), CannotCompile):
                    continue
                try:
                    constraint(inferer)
                    errors.pop(constraint, None)
                except Exception as error:
                    errors[constraint] = error
    kinds = {name: variable.type for name, variable in inferer.typevars.items()}
    return kinds, [(source.loc, error) for source, error in errors.items()]


def _fault(statement: Any, kinds: dict[str, Any], function: Any) -> str | None:
    """Say what is wrong with one statement of Numba's form of a function, and what to write."""
    if isinstance(statement, ir.SetAttr | ir.SetItem | ir.StaticSetItem):
        owner = kinds.get(statement.target.name)
        if owner in table_records:
            return "it writes to a table"
        if isinstance(owner, SelfType) and isinstance(statement, ir.SetAttr):
            given = kinds.get(statement.value.name)
            return _unusable(owner, statement.attr) or _changed(statement, owner, given, function)
    if not isinstance(statement, ir.Assign):
        return None
    value, kind = statement.value, kinds.get(statement.target.name)
    if isinstance(kind, types.NumpyFlatType):
        return "Numba checks no index into .flat: use .ravel()"
    if isinstance(value, ir.Global | ir.FreeVar):
        return _bad_global(value.name, value.value, kind)
    if _op(value) == "getattr":
        owner = kinds.get(value.value.name)
        if isinstance(owner, SelfType):
            return _unusable(owner, value.attr)
        if isinstance(owner, types.Module) and hasattr(owner.pymod, value.attr):
            return _bad_global(value.attr, getattr(owner.pymod, value.attr), kind)
    if _op(value) == "call":
        called = kinds.get(value.func.name)
        if isinstance(called, types.Module):  # `code_reader` puts one in a class's place
            return f"compiled code cannot make a {called.pymod.__name__}: {RECORD}"
        if getattr(called, "typing_key", None) is np.fill_diagonal and value.args:
            is_writable = getattr(kinds.get(value.args[0].name), "mutable", True)
            return None if is_writable else "it writes to a constant array"
    return None


def _bad_global(name: str, value: Any, kind: Any) -> str | None:
    draws = isinstance(getattr(value, "__self__", None), random.Random | np.random.RandomState)
    if draws or value is random or value is np.random:
        return f"no seed reaches np.random or random there: {USE_RNG}"
    if value is super:
        return "Numba has no super(): name the class, as in Parent.begin(self, rng)"
    if value is GENERATOR_EXPRESSION:
        return "Numba has no generator expressions: write a for loop"
    if kind is None and callable(value):
        return f"Numba does not have {name!r}: write it with loops, math and NumPy arrays"
    if (kind is None and value is not ir.UNDEFINED) or isinstance(value, list | set | dict):
        return f"{name} is {replacement(value)}"
    return None


def _unusable(owner: SelfType, name: str) -> str | None:
    if name in (*owner.methods, *owner.constants, *owner.layout.names):
        return None
    if name in ("np_random", "_np_random"):
        return f"self.{name} is not there: {USE_RNG}"
    if name in owner.layout.unusable:
        return f"self.{name} is {owner.layout.unusable[name]}"
    return f"self.{name} is not set in __init__: set it there, to a number or a NumPy array"


def _changed(assignment: Any, owner: SelfType, given: Any, function: Any) -> str | None:
    """Name an assignment to an attribute that would not mean what it means in Python."""
    name = assignment.attr
    if name not in owner.layout.names:
        return f"self.{name} cannot change: start it as a number, an IntEnum or a NumPy array"
    field = owner.layout.record[name]
    if field.shape:
        if _is_updated_in_place(assignment, function):
            return None
        return (
            f"an array keeps its place: write self.{name}[:] = ... to fill it, or make it a"
            " property if it is a view of another"
        )
    kind = next((i for i, each in enumerate(NUMBER_KINDS) if isinstance(given, each)), 0)
    if kind > "bif".index(field.kind):
        remedy = "0.0 or float(...)" if isinstance(given, types.Float) else "0 or int(...)"
        return (
            f"it stores a {types.unliteral(given)} in self.{name}, which __init__ made a {field}:"
            f" start it there as {remedy}"
        )
    return None


def _is_updated_in_place(assignment: Any, function: Any) -> bool:
    """Say whether the assignment is like `self.x += ...`, which leaves the array in its place."""
    try:
        origin = function.get_definition(assignment.value)
        while _op(origin) == "inplace_binop":
            origin = function.get_definition(origin.lhs)
    except KeyError:  # it may be one of several arrays
        return False
    return _op(origin) == "getattr" and origin.attr == assignment.attr


def _line_of(error: Exception, code: Any) -> int:
    place = getattr(error, "loc", None)
    if place and place.filename == code.co_filename:
        return int(place.line)
    mentioned = re.search(rf'{re.escape(code.co_filename)}(?: \(|", line )(\d+)', str(error))
    return int(mentioned[1]) if mentioned else code.co_firstlineno


def _reason(error: Exception) -> str:
    """Pick the line of Numba's message that says what is wrong, in plain words where we can."""
    text = re.sub(r"self_[0-9a-f]{24}", "self", re.sub(r"\x1b\[\d*m", "", str(error)))
    if ours := re.search(r"TypingError: (rng\..*)", text):
        return ours[1]
    if "Signature mismatch" in text:
        return "it needs the same arguments as that method of CompiledEnv"
    if "IMPORT_NAME" in text:
        return "Numba cannot import: move it to the top of the file"
    if looped := re.search(r"Invalid use of getiter with parameters \((.*)\)", text):
        return f"Numba cannot loop over {looped[1]}: loop over a range or a NumPy array"
    if missing := re.search(r"No implementation of function.*\s+>>> (.*)", text):
        return f"Numba has no {missing[1]}: give it other types, or write it as a loop"
    lines = [line.strip() for line in text.splitlines() if not line.strip().startswith(PREAMBLES)]
    first = next(filter(None, lines), "Numba does not support this").rstrip(".:")
    return f"{first}: write it with numbers, NumPy arrays and loops"
