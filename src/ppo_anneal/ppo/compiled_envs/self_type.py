"""Teach Numba a class's `self`: a pointer to a record, with that class's methods."""

from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core.imputils import lower_getattr_generic, lower_setattr_generic
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import intrinsic, models, overload_attribute, overload_method, register_model
from numba.np.arrayobj import populate_array

from ppo_anneal.ppo.compiled_envs.code_reader import OPTIONS, ClassCode
from ppo_anneal.ppo.compiled_envs.refusals import SelfType
from ppo_anneal.ppo.compiled_envs.state import StateLayout

INT = ir.IntType(64)


def self_type(code: ClassCode, layout: StateLayout, digest: str) -> SelfType:
    """Make the type of `self` from a new class, since Numba looks methods up by that."""
    subclass = type(f"Self{digest}", (SelfType,), {})
    register_model(subclass)(models.OpaqueModel)
    for name, method in code.methods.items():
        overload_method(subclass, name, strict=False, jit_options=OPTIONS)(_giving(method))
    for name, getter in code.properties.items():
        overload_attribute(subclass, name, strict=False, jit_options=OPTIONS)(_giving(getter))
    constants = layout.constants | code.static_methods
    return subclass(f"self_{digest}", layout, constants, {*code.methods, *code.properties})


def _giving(function: Any) -> Any:
    def choose(*arguments: Any, **keywords: Any) -> Any:
        return function

    choose.__wrapped__ = function  # type: ignore[attr-defined]
    return choose


def _type_of(self: SelfType, name: str) -> Any:
    layout = self.layout
    if name in self.constants:
        return numba.typeof(self.constants[name])
    if name in layout.tables:
        dtype, axes = layout.tables[name]
        return types.Array(numba.from_dtype(dtype), axes, "C", readonly=True)
    field = layout.record[name]
    if field.shape:
        return types.Array(numba.from_dtype(field.base), len(field.shape), "C")
    return numba.from_dtype(field)


@infer_getattr
class SelfAttributes(AttributeTemplate):
    key = SelfType

    def generic_resolve(self, owner: SelfType, name: str) -> Any:
        if name in owner.constants or name in owner.layout.names:
            return _type_of(owner, name)
        return None  # the subclass's own templates know its methods


def _pointer(builder: Any, self: SelfType, record: Any, name: str, kind: Any) -> Any:
    offset = self.layout.record.fields[name][1]  # type: ignore[index]
    return builder.bitcast(builder.gep(record, [INT(offset)]), kind.as_pointer())


@lower_getattr_generic(SelfType)
def _get(context: Any, builder: Any, self: SelfType, record: Any, name: str) -> Any:
    kind = _type_of(self, name)
    if name in self.constants:
        return context.get_constant_generic(builder, kind, self.constants[name])
    if not isinstance(kind, types.Array):
        pointer = _pointer(builder, self, record, name, context.get_data_type(kind))
        return context.unpack_value(builder, kind, pointer)
    element = context.get_data_type(kind.dtype)
    if name in self.layout.tables:
        place = _pointer(builder, self, record, name, INT)
        address, *shape = (builder.load(builder.gep(place, [INT(i)])) for i in range(1 + kind.ndim))
        data = builder.inttoptr(address, element.as_pointer())
    else:
        shape = [INT(size) for size in self.layout.record[name].shape]
        data = _pointer(builder, self, record, name, element)
    strides = [INT(context.get_abi_sizeof(element))]
    for size in shape[:0:-1]:
        strides.insert(0, builder.mul(size, strides[0]))
    array = context.make_array(kind)(context, builder)
    populate_array(array, data, shape, strides, strides[-1], None)
    return array._getvalue()


@lower_setattr_generic(SelfType)
def _set(context: Any, builder: Any, signature: Any, arguments: Any, name: str) -> None:
    """An array is assigned only after `+=` or the like, which has changed it in place."""
    (self, kind), (record, value) = signature.args, arguments
    if not isinstance(kind, types.Array):
        pointer = _pointer(builder, self, record, name, context.get_data_type(kind))
        context.pack_value(builder, kind, value, pointer)


def pointing_to(kind: Any) -> Any:
    """Make a compiled function that turns an address into a pointer of this type."""

    @intrinsic
    def at(_: Any, address: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.inttoptr(arguments[0], context.get_value_type(kind))

        return kind(address), emit

    return at


def reporting(keys: tuple[str, ...]) -> Any:
    """Make a compiled function that writes these attributes of `self` into an array of floats."""

    @intrinsic
    def report(_: Any, self: Any, out: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            data = context.make_array(out)(context, builder, arguments[1]).data
            for index, key in enumerate(keys):
                value = _get(context, builder, self, arguments[0], key)
                number = context.cast(builder, value, _type_of(self, key), types.float64)
                builder.store(number, builder.gep(data, [INT(index)]))

        return types.void(self, out), emit

    return report
