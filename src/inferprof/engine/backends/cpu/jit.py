"""How kernels are compiled, and the small primitives that Numba lacks."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numpy.typing import NDArray

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])
Lowering = tuple[Any, Callable[..., Any]]
"""An intrinsic's signature, and the function that emits its LLVM IR."""

_COMMON = {"error_model": "numpy", "no_cfunc_wrapper": True}
_EXACT = {"contract"}
_REORDERING = {"contract", "reassoc", "nsz"}


def kernel(function: Function) -> Function:
    """Called from Python: cached on disk, and run without the GIL."""
    return cast(Function, numba.njit(function, cache=True, nogil=True, **_COMMON))


def routine(function: Function) -> Function:
    """Called from kernels. Its sums may be reordered, so that they vectorise."""
    return cast(
        Function, numba.njit(function, no_cpython_wrapper=True, fastmath=_REORDERING, **_COMMON)
    )


def inlined(function: Function) -> Function:
    """Compiled into its callers, with its arithmetic in the order written."""
    options = {"no_cpython_wrapper": True, "forceinline": True, "fastmath": _EXACT}
    return cast(Function, numba.njit(function, **options, **_COMMON))


def intrinsic(define: Callable[..., Lowering]) -> Callable[..., Any]:
    return cast(Callable[..., Any], extending.intrinsic(define))


@intrinsic
def pointer(typing: Any, array: Any, index: Any) -> Lowering:
    """The address of an element of a contiguous array, by its flat index."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        return builder.gep(data, [arguments[1]])

    return types.CPointer(array.dtype)(array, types.int64), emit


@intrinsic
def word_at(typing: Any, address: Any) -> Lowering:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(builder.inttoptr(arguments[0], arguments[0].type.as_pointer()))

    return types.int64(types.int64), emit


@intrinsic
def maximum(typing: Any, first: Any, second: Any) -> Lowering:
    """`max` of two float32 numbers, in a form that a loop can vectorise."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return call_llvm(builder, "llvm.maxnum.f32", arguments[0].type, arguments, ("nnan", "nsz"))

    return types.float32(types.float32, types.float32), emit


@intrinsic
def prefetch(typing: Any, address: Any) -> Lowering:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        emit_prefetch(builder, arguments[0], cgutils.int32_t(0))

    return types.void(address), emit


def emit_prefetch(builder: Any, start: Any, offset_bytes: Any, *, used_once: bool = False) -> None:
    """A prefetch never faults, so it may run past the end of an array.

    What is `used_once` goes to the first cache, and pushes nothing out of the last.
    """
    address = builder.gep(builder.bitcast(start, cgutils.voidptr_t), [offset_bytes])
    read, locality, data = map(cgutils.int32_t, (0, 0 if used_once else 2, 1))
    call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), [address, read, locality, data])


def call_llvm(builder: Any, name: str, result: Any, arguments: Any, flags: Any = ()) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, signature, name)
    return builder.call(function, arguments, fastmath=flags)


@inlined
def exp(x: np.float32) -> np.float32:
    """e^x within 2 ulp. Unlike the C library's, it vectorises."""
    x = -maximum(-maximum(x, np.float32(-87)), np.float32(-87))
    twos = np.floor(x * np.float32(1.442695041) + np.float32(0.5))
    # ln 2 comes in two parts, the first short enough for its product to be exact.
    rest = x - twos * np.float32(0.693359375) + twos * np.float32(2.12194440e-4)
    series = np.float32(1 / 120) + rest * (np.float32(1 / 720) + rest * np.float32(1 / 5040))
    series = np.float32(1 / 2) + rest * (
        np.float32(1 / 6) + rest * (np.float32(1 / 24) + rest * series)
    )
    series = np.float32(1) + rest * (np.float32(1) + rest * series)
    power_of_two = np.int32((np.int32(twos) + 127) << 23).view(np.float32)
    return np.float32(series * power_of_two)
