"""How a matmul is laid out on a chip, and the work that this makes for the pipeline."""

from typing import Generic, Literal, NamedTuple, TypeVar

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Amount = TypeVar("Amount", float, Floats)


class Plan(Struct, frozen=True, kw_only=True, gc=False):
    """Sizes are in elements. What a variant does not have is None."""

    variant: str
    folded_into: Literal["m", "n"] | None = None  # the side that took in the batch
    used_cores: int
    rounds: int  # tiles or groups of batches on the busiest core; a GPU's waves
    split_m: int = 1  # tiles along M, in one batch
    split_n: int = 1
    split_k: int = 1  # cores that share a tile's K
    m_l1: int | None = None
    n_l1: int | None = None
    k_l1: int | None = None
    base_m: int | None = None  # the tile in L0; on vector cores, in UB
    base_n: int | None = None
    base_k: int | None = None
    single_core_k: int | None = None
    m_tail_split: int | None = None  # further cuts of the last round's tiles
    n_tail_split: int | None = None
    batch_l1: int | None = None  # batches in one fill of L1, or of UB
    batch_l0: int | None = None  # batches in L0 at once, which MergeBatch merges
    l1_buffers: int | None = None
    l0c_buffers: int | None = None
    fixpipe_via_ub: bool | None = None  # the vector cores realign the output

    @property
    def summary(self) -> str:
        sides = [str(side) for side in (self.base_m, self.base_n, self.base_k) if side]
        tile = f" {'x'.join(sides)}" if sides else ""
        return f"{self.variant}{tile} on {self.used_cores} cores"


class PipelineWork(Struct, Generic[Amount], frozen=True, kw_only=True, gc=False):
    """What the timing model needs of a plan, or as arrays, of many plans."""

    input_bytes: Amount  # each element once
    weight_bytes: Amount  # W's part of that
    output_bytes: Amount
    loaded_bytes: Amount  # by all cores, re-reads included
    partial_bytes: Amount  # sums of a split K, written and read back
    misaligned_share: Amount  # of the inputs, in rows that start off a line
    conflict_share: Amount  # of the inputs, in rows whose addresses conflict in the memory
    core_share: Amount  # of the chip's cores, that are started
    # The rest is the busiest core's.
    compute_us: Amount  # at peak rate, padding included
    move_us: Amount  # from L1 to L0
    core_loaded_bytes: Amount
    core_written_bytes: Amount
    commands: Amount  # loads issued
    rounds: Amount


class Option(NamedTuple):
    plan: Plan
    work: PipelineWork[float]
