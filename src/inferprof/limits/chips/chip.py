"""A chip's figures. The fields are the keys of a chip file."""

from functools import lru_cache
from typing import Annotated, Literal

from msgspec import Meta, Struct

from inferprof.errors import InputError
from inferprof.limits.dtypes import BITS

KIB, MIB, GIB = 2**10, 2**20, 2**30
ESTIMATE = "estimate"
"""A source that starts with this word marks its figure as an estimate."""

_KEPT = 256
"""Answers by chip and dtype, which every step of a long capture asks for."""
_Positive = Annotated[float, Meta(ge=1e-6, le=1e6)]
_Amount = Annotated[float, Meta(ge=0, le=1e6)]
_Count = Annotated[int, Meta(ge=1, le=65536)]
_Efficiency = Annotated[float, Meta(ge=1e-3, le=1)]
_Share = Annotated[float, Meta(ge=0, le=1)]
_Sizes = Annotated[tuple[Annotated[int, Meta(ge=1, le=2**53)], ...], Meta(max_length=4096)]


class Tuning(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How close good kernels come to the hardware. `calibrate` fits these; no limit uses them."""

    launch_us: _Amount  # added to every kernel
    compute_efficiency: _Efficiency  # share of the peak rate that a busy core sustains
    memory_efficiency: _Efficiency  # share of the memory bandwidth that is sustained
    serial_share: _Share  # how much of the shorter pipeline stages the longest fails to hide
    cache_tb_per_s: _Positive  # from the shared cache to all cores
    core_gb_per_s: _Positive  # into one core
    command_ns: _Amount  # issuing one load
    sync_us: _Amount  # joining the parts of a split K
    round_us: _Amount = 0  # starting and finishing a wave of full-size tiles
    core_start_us: _Amount = 0  # starting all cube cores; a kernel on fewer pays their share
    misaligned_cost: _Amount = 0  # the share by which rows that start off a line slow a load
    conflict_cost: _Amount = 0  # the same for rows that are a multiple of 32 KiB apart
    dispatch_us: _Amount = 0  # the shortest call, where the timings include the host
    resident_share: _Share = 0  # of the cache, that keeps operands from one call to the next
    weight_copies: Annotated[float, Meta(ge=1, le=1e6)] = 1  # that take turns in that share
    reread_miss_share: _Share = 0  # re-reads that go to memory once operands outgrow the cache
    smallest_tile: Literal[16, 64, 128] = 16  # the shortest tile side in the kernel library


class Correction(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A calibration's shapes, and how much each bends the predictions near it."""

    batch: _Sizes
    m: _Sizes
    n: _Sizes
    k: _Sizes
    weights: tuple[Annotated[float, Meta(ge=-1e3, le=1e3)], ...]

    def __post_init__(self) -> None:
        if len({*map(len, (self.batch, self.m, self.n, self.k, self.weights))}) > 1:
            raise ValueError("batch, m, n, k and weights must be equally long")


class KernelReach(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How close one kind of a model's kernels comes to the hardware. No limit uses these."""

    launch_us: _Amount  # the shortest call
    compute_efficiency: _Efficiency
    memory_efficiency: _Efficiency
    overlap: Annotated[float, Meta(ge=1, le=16)]  # 1: arithmetic and loads add up; 16: one hides
    step_ns: _Amount  # one step of the longest loop that a core must run alone
    wave_us: _Amount  # starting and finishing a wave of tiles
    activation_passes: _Amount  # how often the activations cross the memory besides


class LinkReach(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How close one collective comes to the link. No limit uses these."""

    latency_us: _Amount  # between two ranks
    rank_us: _Amount  # for each further rank
    efficiency: _Efficiency  # share of the link's bandwidth that large messages reach
    ramp_us: _Amount  # filling the pipeline, for the first MB; it grows as the size's square root


class Ascend(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What the matmul planner needs to know of an Ascend chip. Buffers and rates are per core."""

    family: str  # as a capture names it
    vector_cores: _Count
    clock_mhz: _Count
    k_per_cycle: dict[str, _Count]  # by dtype, the depth of the 16 x 16 product done in a cycle
    # CANN's fixed tile sizes assume buffers at least as large as the 910B's.
    l1_kib: Annotated[int, Meta(ge=512, le=65536)]
    l0a_kib: Annotated[int, Meta(ge=64, le=128)]
    l0b_kib: Annotated[int, Meta(ge=64, le=128)]
    l0c_kib: Annotated[int, Meta(ge=128, le=1024)]
    ub_kib: Annotated[int, Meta(ge=64, le=65536)]
    bias_table_kib: _Count | None = None
    line_bytes: _Count = 256  # rows that start at multiples of this load at full speed
    # In bytes per cycle. CANN's tile search reads the first two.
    ddr_rate: _Count
    l2_rate: _Count
    l0a_rate: _Count
    l0b_rate: _Count
    fixpipe_rate: _Count
    move_start_cycles: _Count  # of one move from L1 to L0

    @property
    def is_950(self) -> bool:
        """Whether the tiling rules that we know are the ones CANN uses on this chip."""
        return self.family.startswith("Ascend950")


class Chip(Struct, frozen=True, eq=False, kw_only=True, forbid_unknown_fields=True):
    """One device. Rates are dense peaks, which no kernel exceeds."""

    name: str
    description: str = ""
    kind: Literal["ascend", "gpu", "cpu"]
    aliases: tuple[str, ...] = ()
    device_names: tuple[str, ...] = ()  # in captures; * stands for any text
    compute_capability: str | None = None
    cores: _Count  # cube cores, SMs, compute units or CPU threads
    peak_tflops: dict[str, _Positive] = {}  # by dtype; on Ascend it follows from `k_per_cycle`
    memory_gib: _Positive
    memory_tb_per_s: _Positive
    cache_mib: _Positive  # the last level
    link_gb_per_s: _Positive | None = None  # to the other chips of a node, one way
    link_topology: Literal["switch", "mesh"] | None = None  # in a mesh each peer has its share
    node_size: _Count | None = None  # the chips that the link joins
    network_gb_per_s: _Positive | None = None  # of one chip to other nodes, one way
    ascend: Ascend | None = None
    tuning: dict[str, Tuning] = {}  # by dtype, or "default"
    corrections: dict[str, Correction] = {}  # by dtype
    kernels: dict[str, KernelReach] = {}  # by kind and format, such as "experts_fp8"
    collectives: dict[str, LinkReach] = {}  # by operation
    serving: dict[str, dict[str, float]] = {}  # the constants of `predict`, by framework
    sources: dict[str, str] = {}  # by figure

    def __post_init__(self) -> None:
        if (self.kind == "ascend") != (self.ascend is not None):
            raise ValueError('kind = "ascend" and an [ascend] table go together')
        if bool(self.peak_tflops) == (self.ascend is not None):
            raise ValueError("a GPU or CPU needs [peak_tflops]; Ascend has k_per_cycle instead")
        if unknown := {*self.dtypes, *(self.tuning.keys() - {"default"})} - BITS.keys():
            raise ValueError(f"'{min(unknown)}' is none of the dtypes {', '.join(BITS)}")

    @property
    def dtypes(self) -> tuple[str, ...]:
        """The types that the chip multiplies natively."""
        return tuple(self.ascend.k_per_cycle if self.ascend else self.peak_tflops)

    def check_dtype(self, dtype: str) -> None:
        if dtype not in self.dtypes:
            raise InputError(f"dtype {dtype}: {self.name} has only {', '.join(self.dtypes)}.")

    @lru_cache(_KEPT)  # noqa: B019
    def peak_flops(self, dtype: str) -> float:
        """Operations per second in matrix products, for one of `dtypes`."""
        self.check_dtype(dtype)
        if self.ascend is None:
            return self.peak_tflops[dtype] * 1e12
        per_cycle = 2 * 16 * 16 * self.ascend.k_per_cycle[dtype]
        return per_cycle * self.cores * self.ascend.clock_mhz * 1e6

    @property
    def memory_bytes(self) -> float:
        return self.memory_gib * GIB

    @property
    def memory_bytes_per_s(self) -> float:
        return self.memory_tb_per_s * 1e12

    @property
    def cache_bytes(self) -> float:
        return self.cache_mib * MIB

    @property
    def estimates(self) -> list[str]:
        """The figures that are estimates."""
        return [name for name, source in self.sources.items() if source.startswith(ESTIMATE)]

    @lru_cache(_KEPT)  # noqa: B019
    def tuning_for(self, dtype: str) -> Tuning:
        """That of `dtype`, else of a type with the same peak rate, else the default."""
        peak = self.peak_flops(dtype)
        alike = [other for other in self.dtypes if self.peak_flops(other) == peak]
        key = next((key for key in (dtype, *alike, "default") if key in self.tuning), None)
        return self.tuning[key] if key else self._typical_tuning()

    def _typical_tuning(self) -> Tuning:
        """An estimate for a chip that nobody has calibrated."""
        cache_tb_per_s = round(6 * self.memory_tb_per_s, 6)
        return Tuning(
            launch_us=2.5,
            compute_efficiency=0.8,
            memory_efficiency=0.88,
            serial_share=0.1,
            cache_tb_per_s=cache_tb_per_s,
            core_gb_per_s=round(1e3 * cache_tb_per_s / self.cores, 3),
            command_ns=10,
            sync_us=2,
        )
