"""What a model's configuration says about its layers, where their kernels leave it open."""

from functools import cache
from itertools import product
from typing import NamedTuple


class Hints(NamedTuple):
    latent: bool | None = None
    expands: bool = True
    """Whether latent attention has a `kv_b_proj`."""
    one_part_to_a_layer: bool = False
    """Whether mixers and feed-forward parts are numbered as layers of their own."""


ALL_HINTS = frozenset(map(Hints._make, product((None, False, True), *[(False, True)] * 2)))


class Attention(NamedTuple):
    """What a step's kernels show of it."""

    keys_are_values: bool
    is_latent: bool
    looks_latent: bool
    may_be_latent: bool

    def read_with(self, hints: Hints) -> tuple[bool, bool]:
        """Whether it is latent, and whether it then has a `kv_b_proj`."""
        by_hint = {
            None: self.looks_latent,
            False: False,
            True: self.looks_latent or self.may_be_latent,
        }
        latent = self.keys_are_values or self.is_latent or by_hint[hints.latent]
        return latent, latent and hints.expands and not self.keys_are_values


@cache
def alike(hints: Hints, attention: Attention, *, parts_are_open: bool) -> frozenset[Hints]:
    """All with which a step is read as it is with these."""
    return frozenset(
        other
        for other in ALL_HINTS
        if attention.read_with(other) == attention.read_with(hints)
        and (other.one_part_to_a_layer == hints.one_part_to_a_layer or not parts_are_open)
    )
