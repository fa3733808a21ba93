"""Make compiled code raise an error where 64-bit integers would give another result than Python's.

No check before training can reach every state, so these tests stay in the code that trains.
"""

import ctypes
import linecache
import operator
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils, lowering
from numba.core.compiler_machinery import register_pass
from numba.core.typed_passes import NativeLowering

EXACT = {operator.add: "sadd", operator.sub: "ssub", operator.mul: "smul"}
POWERS = (operator.pow, pow)
OVERFLOW = "overflows a 64-bit integer: use floats, or keep the number small with %"
NEGATIVE_POWER = "raises an integer to a negative power: make the base a float, as in 2.0 ** n"
DOUBLE = ir.DoubleType()

# An error loses its message on the way out of a C function, so compiled code leaves it here.
SYMBOL = "ppo_anneal_integer_fault"
_fault = ctypes.c_char_p()
binding.add_symbol(SYMBOL, ctypes.addressof(_fault))


def take_integer_fault() -> str | None:
    """Return what went wrong, if one of these tests has failed since the last call."""
    message, _fault.value = _fault.value, None
    return message.decode() if message else None


class CheckedLower(lowering.Lower):
    def lower_expr(self, resty: Any, expr: Any) -> Any:
        signature = self.fndesc.calltypes.get(expr)
        if signature and signature.return_type == types.int64:
            if expr.op == "binop":
                self._check(expr.fn, expr.lhs, expr.rhs)
            elif expr.op == "inplace_binop":
                self._check(expr.immutable_fn, expr.lhs, expr.rhs)
            elif expr.op == "call" and len(expr.args) == 2:
                self._check(getattr(self.typeof(expr.func.name), "typing_key", None), *expr.args)
        return super().lower_expr(resty, expr)

    def _check(self, operation: Any, *variables: Any) -> None:
        builder, kinds = self.builder, [self.typeof(each.name) for each in variables]
        if not all(isinstance(kind, types.Integer | types.IntEnumMember) for kind in kinds):
            return
        left, right = (
            self.context.cast(builder, self.loadvar(variable.name), kind, types.int64)
            for variable, kind in zip(variables, kinds, strict=True)
        )
        if operation in EXACT:
            result = getattr(builder, f"{EXACT[operation]}_with_overflow")(left, right)
            self._raise_if(builder.extract_value(result, 1), OVERFLOW)
        elif operation in (*POWERS, operator.lshift):
            left, right = builder.sitofp(left, DOUBLE), builder.sitofp(right, DOUBLE)
            power = self.module.declare_intrinsic("llvm.pow", [DOUBLE])
            if operation in POWERS:
                self._raise_if(builder.fcmp_ordered("<", right, DOUBLE(0)), NEGATIVE_POWER)
                size = builder.call(power, [left, right])
            else:
                size = builder.fmul(left, builder.call(power, [DOUBLE(2), right]))
            too_large = builder.fcmp_ordered(">=", builder.fmul(size, size), DOUBLE(2.0**126))
            self._raise_if(too_large, OVERFLOW)

    def _raise_if(self, condition: Any, reason: str) -> None:
        # It quotes the line and gives no number, since cached code outlives a move of that line.
        source = linecache.getline(self.loc.filename, self.loc.line).strip()
        function = self.func_ir.func_id.code.co_name
        message = f"`{source}` in {function} {reason}" if source else f"{function} {reason}"
        with cgutils.if_unlikely(self.builder, condition):
            text = self.context.insert_const_string(self.module, message)
            place = self.module.globals.get(SYMBOL)
            self.builder.store(text, place or ir.GlobalVariable(self.module, text.type, SYMBOL))
            self.return_exception(OverflowError, (reason,))


@register_pass(mutates_CFG=True, analysis_only=False)
class CheckedLowering(NativeLowering):
    _name = "checked_lowering"
    lowering_class = CheckedLower
