"""The accounts that a step's time is booked to. The report calls each one a `part`."""

from collections.abc import Iterable, Iterator, Mapping
from enum import StrEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

ALREADY_LAUNCHED = "already launched"
OTHER_DEVICE = "another device of the process"
OTHER_STAGE = "another pipeline stage"
REST_OF_STEP = "rest of step"
BETWEEN_STEPS = "between steps"


class Kind(StrEnum):
    """In the order in which they are listed."""

    LIMIT = "limit"
    ABOVE_LIMIT = "above_limit"
    NO_LIMIT = "no_limit"
    UNDER_LIMIT = "under_limit"
    """Work that took less than its limit, which therefore says nothing about it."""
    COMMUNICATION = "communication"
    COPIES = "copies"
    IDLE = "idle"
    STAGE = "stage"
    """Time in a host stage, where the device's work is not recorded."""
    UNRECORDED = "unrecorded"


_LABELS = {
    Kind.LIMIT: "hardware limit",
    Kind.ABOVE_LIMIT: "above limit",
    Kind.NO_LIMIT: "no known limit",
    Kind.UNDER_LIMIT: "quicker than limit",
    Kind.COMMUNICATION: "exposed communication",
    Kind.COPIES: "exposed copies",
}


class Account(NamedTuple):
    kind: Kind
    name: str | None = None
    """A module, a class of kernels or a host stage."""

    @property
    def label(self) -> str:
        if self == (Kind.STAGE, None):
            return "no stage recorded"
        heading = _LABELS.get(self.kind, self.kind.value)
        return heading if self.name is None else f"{heading}: {self.name}"


Times = NDArray[np.float64]
Entries = Iterator[tuple[Account, Times]]
"""Each account's nanoseconds in each of some steps. An account may come more than once."""


def column(steps: Iterable[Mapping[str, object]], name: str) -> Times:
    """NaN where it is not known."""
    return np.array([step[name] for step in steps], np.float64)
