"""Eight float32 values that kernels compute on at once, as one LLVM vector (AVX2, or two NEON registers).

The compiler will not vectorise the rasteriser's short loops by itself. `+`, `-`, `*` and `/` work on lanes, and
spread a plain number over all eight. Nothing here checks bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from world360.native.parallel import inline

LANES = 8
Lanes = Any  # exists only inside kernels

_INDEX = ir.IntType(32)
_FLOATS, _INTS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(_INDEX, LANES)
_FAST = ("contract", "nsz")


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__("Lanes")


_lanes = _LanesType()
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def _vectors(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    """The arguments, with plain numbers spread over the lanes."""
    vectors = []
    for kind, value in zip(signature.args, values, strict=True):
        if kind != _lanes:
            first = builder.insert_element(_FLOATS(None), context.cast(builder, value, kind, types.float32), _INDEX(0))
            value = builder.shuffle_vector(first, first, _INTS(None))
        vectors.append(value)
    return vectors


def _llvm(builder: Any, name: str, returns: Any, *values: Any) -> Any:
    signature = ir.FunctionType(returns, [value.type for value in values])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{LANES}f32")
    return builder.call(function, values, fastmath=("reassoc",))


def _define_operator(function: Any, instruction: str) -> None:
    type_callable(function)(lambda context: lambda a, b: _lanes if _lanes in (a, b) else None)
    for operands in ((_lanes, _lanes), (_lanes, types.Number), (types.Number, _lanes)):
        lower_builtin(function, *operands)(
            lambda context, builder, *call: getattr(builder, instruction)(
                *_vectors(context, builder, *call), flags=_FAST
            )
        )


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define_operator(getattr(operator, _name), _instruction)
    _define_operator(getattr(operator, f"i{_name}"), _instruction)


def _on_vectors(emit: Callable[..., Any]) -> Callable[..., Any]:
    return lambda context, builder, *call: emit(builder, *_vectors(context, builder, *call))


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(kind)(context, builder, array).data, [index])


@intrinsic
def every(typing: Any, number: Any) -> Any:
    """`number` in every lane."""
    return _lanes(number), _on_vectors(lambda builder, value: value)


@intrinsic
def ramp(typing: Any) -> Any:
    """0, 1, ... 7."""
    return _lanes(), lambda *_: _FLOATS([float(lane) for lane in range(LANES)])


@intrinsic
def if_less(typing: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    def emit(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)

    return _lanes(a, b, then, otherwise), _on_vectors(emit)


@intrinsic
def sqrt(typing: Any, x: Any) -> Any:
    return _lanes(x), _on_vectors(lambda builder, x: _llvm(builder, "sqrt", _FLOATS, x))


@intrinsic
def floor(typing: Any, x: Any) -> Any:
    return _lanes(x), _on_vectors(lambda builder, x: _llvm(builder, "floor", _FLOATS, x))


@intrinsic
def log2(typing: Any, x: Any) -> Any:
    return _lanes(x), _on_vectors(lambda builder, x: _llvm(builder, "log2", _FLOATS, x))


@intrinsic
def total(typing: Any, x: Any) -> Any:
    """The sum over the lanes."""
    zero = ir.FloatType()(-0.0)
    return types.float32(x), _on_vectors(lambda builder, x: _llvm(builder, "vector.reduce.fadd", zero.type, zero, x))


@intrinsic
def _whole_power_of_two(typing: Any, x: Any) -> Any:
    def emit(builder: Any, x: Any) -> Any:
        exponent = builder.add(builder.fptosi(x, _INTS), _INTS([127] * LANES))
        return builder.bitcast(builder.shl(exponent, _INTS([23] * LANES)), _FLOATS)

    return _lanes(x), _on_vectors(emit)


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """Eight neighbours of a contiguous float32 array, from a flat index."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, array, *values)
        return builder.load(builder.bitcast(address, _FLOATS.as_pointer()), align=4)

    return _lanes(array, types.intp), emit


@intrinsic
def store(typing: Any, array: Any, index: Any, x: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _address(context, builder, array, *values[:2])
        builder.store(values[2], builder.bitcast(address, _FLOATS.as_pointer()), align=4)

    return types.none(array, types.intp, _lanes), emit


@intrinsic
def gather(typing: Any, array: Any, starts: Any, offset: Any) -> Any:
    """The values at `offset` past each of a tuple of eight flat indices."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = _FLOATS(None)
        for lane, start in enumerate(cgutils.unpack_tuple(builder, values[1])):
            address = _address(context, builder, array, values[0], builder.add(start, values[2]))
            vector = builder.insert_element(vector, builder.load(address), _INDEX(lane))
        return vector

    return _lanes(array, starts, types.intp), emit


@intrinsic
def scatter(typing: Any, array: Any, starts: Any, offset: Any, x: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        for lane, start in enumerate(cgutils.unpack_tuple(builder, values[1])):
            address = _address(context, builder, array, values[0], builder.add(start, values[2]))
            builder.store(builder.extract_element(values[3], _INDEX(lane)), address)

    return types.none(array, starts, types.intp, _lanes), emit


@inline
def clip(x: Lanes, low: Lanes, high: Lanes) -> Lanes:
    """NaN becomes `low`."""
    x = if_less(low, x, x, low)
    return if_less(x, high, x, high)


@inline
def exp2_fraction(x: Lanes) -> Lanes:
    """2ˣ for x from −1 to 0, within 4 parts in a million."""
    return 0.99999741 + x * (0.69303020 + x * (0.23934107 + x * (0.05307407 + x * 0.00676708)))


@inline
def exp(x: Lanes) -> Lanes:
    """eˣ, held between 2⁻⁴⁰ and 2⁴⁰."""
    x = clip(x * 1.442695041, -40.0, 40.0)
    whole = floor(x) + 1.0
    return _whole_power_of_two(whole) * exp2_fraction(x - whole)
