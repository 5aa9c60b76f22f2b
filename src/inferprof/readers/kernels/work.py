"""Kernels, as far as their steps depend on them."""

from dataclasses import dataclass

from inferprof.capture.intervals import Integers
from inferprof.readers.columns.labels import Labels
from inferprof.readers.columns.rows import Rows


@dataclass(frozen=True)
class Work(Rows):
    id: Integers
    rank: Integers
    device: Integers
    start_ns: Integers
    duration_ns: Integers
    launch_ns: Integers
    deciding_ns: Integers
    """The time that places it among marked steps: its launch, or what stands for that."""
    name: Labels
    type: Labels
    kernel_class: Labels
    kind: Labels
