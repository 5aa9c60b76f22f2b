"""A batched matmul: Out[B, M, N] = A[Ba, M, K] x W[Bw, K, N]."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from math import ceil, gcd, prod

from inferprof.errors import InputError
from inferprof.limits.dtypes import BITS, element_bytes
from inferprof.limits.work import Work

MAX_SIZE = 2**31 - 1
MAX_BATCH_AXES = 4
MAX_OPERAND_BYTES = 2**50
_CONFLICT_BYTES = 32 * 1024
"""CANN's MatMulV3 finds that rows of a multiple of 16,384 16-bit elements conflict in memory."""

Axes = tuple[int, ...]


@dataclass(frozen=True)
class Matmul:
    """One product. Impossible sizes and unknown types raise InputError."""

    m: int
    n: int
    k: int
    dtype: str
    """Of A and of the arithmetic."""
    batch_a: Axes = (1,)
    batch_b: Axes = (1,)
    out_dtype: str | None = None
    """By default `dtype`, but never narrower than 16 bits."""
    weight_dtype: str | None = None
    """Where W is stored in another type than A."""
    trans_a: bool = False
    """A is stored [K, M]."""
    trans_b: bool = False
    """W is stored [N, K]."""
    b_nz: bool = False
    """W is in Ascend's blocked FRACTAL_NZ layout."""
    bias: bool = False
    force_fp32_acc: bool = False

    def __post_init__(self) -> None:
        _check_size("m", self.m)
        _check_size("n", self.n)
        _check_size("k", self.k, least=0)
        for field in ("dtype", "out_dtype", "weight_dtype"):
            if (name := getattr(self, field)) is not None and name not in BITS:
                raise InputError(f"{field} is '{name}'; it must be one of {', '.join(BITS)}.")
        check_axes("batch_a", self.batch_a)
        check_axes("batch_b", self.batch_b)
        if any(a != b and 1 not in (a, b) for a, b in self.axis_pairs):
            raise InputError(
                f"batch_a {format_axes(self.batch_a)} and batch_b {format_axes(self.batch_b)} do "
                "not broadcast: each pair of axes must be equal, or one of the two must be 1."
            )
        if self.moved_bytes > MAX_OPERAND_BYTES:
            raise InputError(
                f"batch, m, n and k give operands of {self.moved_bytes:.1e} bytes, "
                "over the limit of 1 PiB. Check the sizes."
            )

    @cached_property
    def axis_pairs(self) -> list[tuple[int, int]]:
        """The batch axes of A and W, aligned at the last."""
        missing = len(self.batch_b) - len(self.batch_a)
        return list(zip((1,) * missing + self.batch_a, (1,) * -missing + self.batch_b, strict=True))

    @cached_property
    def batch(self) -> int:
        """The number of output matrices."""
        return prod(map(max, self.axis_pairs))

    @cached_property
    def equal_batch(self) -> bool:
        return prod(self.batch_a) == prod(self.batch_b) == self.batch

    @property
    def element_bytes(self) -> float:
        return element_bytes(self.dtype)

    @property
    def weight_element_bytes(self) -> float:
        return element_bytes(self.weight_dtype or self.dtype)

    @property
    def out_element_bytes(self) -> float:
        return element_bytes(self.out_dtype) if self.out_dtype else max(self.element_bytes, 2)

    @cached_property
    def weight_bytes(self) -> float:
        return prod(self.batch_b) * self.k * self.n * self.weight_element_bytes

    @cached_property
    def input_bytes(self) -> float:
        """A and W, each element once."""
        return prod(self.batch_a) * self.m * self.k * self.element_bytes + self.weight_bytes

    @cached_property
    def output_bytes(self) -> float:
        return self.batch * self.m * self.n * self.out_element_bytes

    @property
    def moved_bytes(self) -> float:
        return self.input_bytes + self.output_bytes

    @property
    def flops(self) -> int:
        return 2 * self.batch * self.m * self.n * self.k

    def misaligned_share(self, line_bytes: int) -> float:
        """The share of the inputs that lies in rows longer than a line and starting off one."""

        def off_line(rows: int, row_bytes: float) -> float:
            if rows == 1 or row_bytes <= line_bytes:
                return 0
            return 1 - gcd(ceil(row_bytes), line_bytes) / line_bytes

        return self._share_of_inputs(off_line)

    @property
    def conflict_share(self) -> float:
        """The share of the inputs that lies in rows whose addresses conflict in the memory."""
        return self._share_of_inputs(
            lambda rows, row_bytes: rows > 1 and row_bytes % _CONFLICT_BYTES == 0
        )

    def _share_of_inputs(self, of_rows: Callable[[int, float], float]) -> float:
        """From an operand's share, given the number of its rows and the bytes of one."""
        a_rows, a_row = (self.k, self.m) if self.trans_a else (self.m, self.k)
        w_rows, w_row = (self.n, self.k) if self.trans_b else (self.k, self.n)
        of_a = of_rows(a_rows, a_row * self.element_bytes)
        of_w = 0 if self.b_nz else of_rows(w_rows, w_row * self.weight_element_bytes)
        return of_a + (of_w - of_a) * self.weight_bytes / max(self.input_bytes, 1)

    @property
    def work(self) -> Work:
        return Work(self.flops, self.moved_bytes, self.dtype)


def format_axes(axes: Axes) -> str:
    return "x".join(map(str, axes))


def check_axes(field: str, axes: Axes) -> None:
    if len(axes) > MAX_BATCH_AXES:
        raise InputError(f"{field} has {len(axes)} axes; the most is {MAX_BATCH_AXES}.")
    for size in axes:
        _check_size(field, size)


def _check_size(field: str, size: int, least: int = 1) -> None:
    if not least <= size <= MAX_SIZE:
        raise InputError(f"{field} is {size:,}; it must be from {least} to {MAX_SIZE:,}.")
