"""What all branches share: the matmul to plan, and the form of a variant."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from math import prod
from typing import Literal, NamedTuple

from msgspec import Struct

from inferprof.limits.chips import Chip
from inferprof.limits.chips.chip import KIB
from inferprof.limits.dtypes import BITS
from inferprof.limits.matmul.plan import Option, PipelineWork
from inferprof.limits.matmul.problem import Matmul
from inferprof.limits.matmul.rounding import cdiv, round_up

BLOCK = 16
"""The cube works on blocks of 16 x 16 outputs, so every side is padded to this."""
ACCUMULATOR_BYTES = 4

Branch = Literal["matmul", "special", "iter_batch", "merge_batch", "asw", "stream_k"]


class AscendMatmul:
    """A matmul on an Ascend chip, in the terms of the tiling rules. Capacities are in elements."""

    def __init__(self, problem: Matmul, chip: Chip, fold: Literal["m", "n"] | None = None) -> None:
        assert chip.ascend is not None
        self.problem, self.chip, self.ascend, self.folded_into = problem, chip, chip.ascend, fold
        self.batch = 1 if fold else problem.batch
        self.batch_a = 1 if fold else prod(problem.batch_a)
        self.batch_b = 1 if fold else prod(problem.batch_b)
        self.equal_batch = self.batch_a == self.batch_b == self.batch
        self.m = problem.m * (problem.batch if fold == "m" else 1)
        self.n = problem.n * (problem.batch if fold == "n" else 1)
        self.k = problem.k
        self.m16 = round_up(self.m, BLOCK)
        self.n16 = round_up(self.n, BLOCK)
        self.k16 = round_up(self.k, BLOCK)
        # MatMulV3 has rules that BatchMatMulV3 lacks. CANN's tests give K = 1 to the latter.
        self.unbatched = self.batch == 1 and self.k != 1

        self.k_inner = not problem.trans_a or problem.trans_b  # K is contiguous in an operand
        self.strict_fp32 = problem.dtype == "fp32"
        self._bits = BITS[problem.dtype]
        self.misaligned_share = problem.misaligned_share(self.ascend.line_bytes)
        self.conflict_share = problem.conflict_share
        self.cores = chip.cores
        self.fastest_tile: tuple[int, int] | None = None  # of all that ASW could have, once known
        self.fastest_usual_tile: tuple[int, int] | None = None
        self.batch_per_core = cdiv(self.batch, chip.cores)
        self.l1 = self.elements(self.ascend.l1_kib * KIB)
        # One of the two buffers of L0A or L0B
        self.l0_half = self.elements(min(self.ascend.l0a_kib, self.ascend.l0b_kib) * KIB // 2)
        self.l0c = self.ascend.l0c_kib * KIB // ACCUMULATOR_BYTES
        # A tile's bias is held twice in the bias table.
        self.widest_tile = self.l0c // BLOCK
        if problem.bias and self.ascend.bias_table_kib:
            self.widest_tile = self.ascend.bias_table_kib * KIB // (2 * ACCUMULATOR_BYTES)

    def elements(self, size_bytes: int) -> int:
        return size_bytes * 8 // self._bits

    def tiles(self, tile_m: int, tile_n: int) -> int:
        return self.batch * cdiv(self.m, tile_m) * cdiv(self.n, tile_n)

    def cube_us(self, rows: int, columns: int, depth: int) -> float:
        steps = cdiv(depth, self.ascend.k_per_cycle[self.problem.dtype])
        return rows * columns * steps / (BLOCK * BLOCK * self.ascend.clock_mhz)

    def move_us(self, rows: int, columns: int, moves: int) -> float:
        """Bringing so many rows of A and columns of W from L1 to L0, over all of K."""
        ascend, depth_bytes = self.ascend, self.k16 * self.problem.element_bytes
        cycles = depth_bytes * (rows / ascend.l0a_rate + columns / ascend.l0b_rate)
        return (cycles + moves * ascend.move_start_cycles) / ascend.clock_mhz

    def slab_bytes(self, rows: float, columns: float) -> float:
        """Of so many rows of A and columns of W, over all of K."""
        problem = self.problem
        return self.k * (rows * problem.element_bytes + columns * problem.weight_element_bytes)

    def work(
        self,
        *,
        compute_us: float,
        core_share: float = 1,
        tile_outputs: float = 0,
        move_us: float = 0,
        commands: float = 0,
        core_loaded_bytes: float = 0,
        core_written_bytes: float = 0,
        loaded_bytes: float = 0,
        partial_bytes: float = 0,
    ) -> PipelineWork[float]:
        """`loaded_bytes` may be left out where nothing is read twice.

        `tile_outputs` are those of the busiest core's tiles. A round is as many as L0C holds.
        """
        return PipelineWork(
            input_bytes=self.problem.input_bytes,
            weight_bytes=self.problem.weight_bytes,
            output_bytes=self.problem.output_bytes,
            loaded_bytes=max(loaded_bytes, self.problem.input_bytes),
            partial_bytes=partial_bytes,
            misaligned_share=self.misaligned_share,
            conflict_share=self.conflict_share,
            core_share=core_share,
            compute_us=compute_us,
            move_us=move_us,
            core_loaded_bytes=core_loaded_bytes,
            core_written_bytes=core_written_bytes,
            commands=commands,
            rounds=tile_outputs / self.l0c,
        )


class Condition(Struct, frozen=True, gc=False):
    text: str
    passed: bool
    cann_only: bool = False
    """A preference of CANN's, which the other policies pass over."""


Conditions = Iterator[Condition]
"""Made one at a time, so that planning can stop at the first that fails."""


class Variant(NamedTuple):
    """One kernel of a branch."""

    name: str
    branch: Branch
    conditions: Callable[[AscendMatmul], Iterable[Condition]]
    options: Callable[[AscendMatmul], Sequence[Option]]
    """CANN's tiling. Where that is not known, several, of which the fastest counts."""
    more_options: Callable[[AscendMatmul], Sequence[Option]] = lambda matmul: ()
    """Other legal tilings, for the policy `best`."""

    def is_legal(self, matmul: AscendMatmul, *, for_cann: bool) -> bool:
        return all_met(self.conditions(matmul), for_cann=for_cann)


def all_met(conditions: Iterable[Condition], *, for_cann: bool) -> bool:
    return all(each.passed or (each.cann_only and not for_cann) for each in conditions)


def equal_batch(matmul: AscendMatmul, *, cann_only: bool = False) -> Condition:
    return Condition("A and W have the same batch axes", matmul.equal_batch, cann_only)


def plain_layout(matmul: AscendMatmul, *, cann_only: bool = False) -> Condition:
    return Condition("W is in the plain ND layout", not matmul.problem.b_nz, cann_only)


def batch_fills_cores(matmul: AscendMatmul) -> Condition:
    text = f"every core gets a batch (B = {matmul.batch}, {matmul.cores} cores)"
    return Condition(text, matmul.batch >= matmul.cores)


def only_on_950(matmul: AscendMatmul) -> Condition:
    return Condition("CANN has this kernel for the chip (950 only)", matmul.ascend.is_950, True)
