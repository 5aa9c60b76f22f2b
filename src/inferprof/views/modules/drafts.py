"""Sets an unmarked draft model's kernels apart. `roles` says what the letters mean.

A draft's layers are seldom regular: EAGLE has a further projection, and lacks some norms. So its
passes are told by the tokens that are drawn and embedded between them, before any layer is read.
"""

import re
from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise

# From the last draw to the next embedding. EAGLE-3 projects the hidden states on the way.
_NEW_PASS = re.compile("S[^SAQLGME]*(?=(?:M[^SAQLGME]*)?E)")
_HEAD_AND_DRAW = re.compile("M[^MG]*S[^MG]*$")
# After the head's draw, Medusa's heads are MLPs with no norm. A router's draw has one after it.
_FURTHER_HEADS = re.compile("N[^MGN]*M[^MGN]*S[^MGNS]*(M[^GNa]*a[^GN]*M[^MGN]*S[^MGN]*)")


def with_drafts(roles: str, mixers: Sequence[tuple[int, int]]) -> str:
    """A whole pass through at most half as many layers as another is a draft model's.

    `mixers` are the language model's, of which there must be some.
    """
    heads = _FURTHER_HEADS.fullmatch(roles, roles.rfind("N"))
    if heads and heads.start() >= mixers[-1][1]:
        roles = roles[: heads.start(1)] + "D" * len(heads[1])
    edges = [0, *(found.end() for found in _NEW_PASS.finditer(roles)), len(roles)]
    depths = [
        after - before for before, after in pairwise(bisect_left(mixers, (at,)) for at in edges)
    ]
    passes = []
    for (start, stop), depth in zip(pairwise(edges), depths, strict=True):
        # The first pass may be short because the recording began within it.
        is_whole = depth in depths[1:] and _HEAD_AND_DRAW.search(roles, start, stop)
        is_draft = is_whole and 0 < 2 * depth <= max(depths)
        passes.append("D" * (stop - start) if is_draft else roles[start:stop])
    return "".join(passes)
