"""Name, by the user's line, code that Numba cannot compile or would give another meaning."""

import linecache
import random
import re
from typing import Any

import numpy as np
from numba import types
from numba.core import ir
from numba.core.compiler import CompilerBase, DefaultPassBuilder
from numba.core.compiler_machinery import AnalysisPass, register_pass
from numba.core.errors import ForceLiteralArg
from numba.core.typed_passes import NopythonTypeInference

from ppo_anneal.errors import InputError
from ppo_anneal.ppo.compiled_envs.state import StateLayout

PREAMBLES = ("Failed in", "- Resolution failure")  # of Numba's messages
NUMBER_KINDS = (types.Boolean, types.Integer, types.Float)  # each holds those before it


class CannotCompile(InputError):
    """Numba wraps its own errors in pages of context. One of another class goes straight up."""


class SelfType(types.Type):
    def __init__(
        self, name: str, layout: StateLayout, constants: dict[str, Any], methods: set[str]
    ) -> None:
        super().__init__(name)
        self.layout, self.constants, self.methods = layout, constants, methods


def refusal(filename: str, line: int, reason: str) -> CannotCompile:
    source = linecache.getline(filename, line).strip()
    quoted = f" (`{source}`)" if source else ""
    return CannotCompile(f"line {line} of {filename}{quoted} cannot be compiled: {reason}")


class CheckedCompiler(CompilerBase):
    """Numba's pipeline for one of the user's functions."""

    def define_pipelines(self) -> list[Any]:
        passes = DefaultPassBuilder.define_nopython_pipeline(self.state)
        passes.add_pass_after(RefuseChangedMeanings, NopythonTypeInference)
        passes.finalize()
        return [passes]

    def compile_extra(self, function: Any) -> Any:
        try:
            return super().compile_extra(function)
        except (CannotCompile, ForceLiteralArg):
            raise
        except Exception as error:
            code = function.__code__
            raise refusal(code.co_filename, _line_of(error, code), _reason(error)) from None


def _line_of(error: Exception, code: Any) -> int:
    place = getattr(error, "loc", None)
    if place and place.filename == code.co_filename:
        return int(place.line)
    mentioned = re.search(rf'{re.escape(code.co_filename)}(?: \(|", line )(\d+)', str(error))
    return int(mentioned[1]) if mentioned else code.co_firstlineno


def _reason(error: Exception) -> str:
    """The one line of Numba's message that says what is wrong, in plain words where we can."""
    lines = re.sub(r"\x1b\[\d*m", "", str(error)).splitlines() or [type(error).__name__]
    lines = [line.strip() for line in lines if line.strip() and not line.startswith(PREAMBLES)]
    if lines[0].startswith("No implementation of function") and len(lines) > 1:
        for line in lines:
            if line.startswith("TypingError: rng."):  # our own
                return line.removeprefix("TypingError: ")
        return f"Numba has no {lines[1].removeprefix('>>> ')}"
    if "name 'super'" in lines[0]:
        return "Numba has no super(): name the class, as in Parent.begin(self, rng)"
    if unknown := re.match(r"Untyped global name '(\w+)'", lines[0]):
        return f"Numba does not support {unknown[1]}"
    return re.sub(r"self_[0-9a-f]{24}", "self", lines[0]).rstrip(".:")


@register_pass(mutates_CFG=False, analysis_only=True)
class RefuseChangedMeanings(AnalysisPass):
    _name = "refuse_changed_meanings"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        for block in state.func_ir.blocks.values():
            for statement in block.body:
                reason = None
                if isinstance(statement, ir.SetAttr):
                    reason = _changed_assignment(statement, state)
                elif isinstance(statement, ir.Assign):
                    reason = _unsafe_value(state.typemap.get(statement.target.name))
                if reason:
                    raise refusal(statement.loc.filename, statement.loc.line, reason)
        return False


def _changed_assignment(statement: Any, state: Any) -> str | None:
    owner, name = state.typemap[statement.target.name], statement.attr
    if not isinstance(owner, SelfType):
        return None
    if name not in owner.layout.names:
        return f"self.{name} cannot change: only numbers and arrays can"
    held, given = state.calltypes[statement].args[1], state.typemap[statement.value.name]
    if isinstance(held, types.Array):
        origins = state.func_ir._definitions[statement.value.name]
        if all(getattr(origin, "op", None) == "inplace_binop" for origin in origins):
            return None
        return f"an array keeps its place: write self.{name}[:] = ... to fill it"
    if _number_kind(given) > _number_kind(held):
        remedy = "0.0 or float(...)" if isinstance(given, types.Float) else "0 or int(...)"
        return (
            f"it stores a {types.unliteral(given)} in self.{name}, which __init__ made a {held}:"
            f" start it there as {remedy}"
        )
    return None


def _number_kind(kind: Any) -> int:
    return next((i for i, each in enumerate(NUMBER_KINDS) if isinstance(kind, each)), 0)


def _unsafe_value(kind: Any) -> str | None:
    if isinstance(kind, types.NumpyFlatType):
        return "Numba checks no index into .flat: use .ravel()"
    function = kind.typing_key if isinstance(kind, types.Function) else None
    is_method = isinstance(
        getattr(function, "__self__", None), random.Random | np.random.RandomState
    )
    if is_method or getattr(function, "__module__", None) in (
        "numpy.random",
        "numpy.random.mtrand",
    ):
        return "draw from the argument rng, since no seed reaches np.random or random there"
    return None
