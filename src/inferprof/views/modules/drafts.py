"""Sets apart the unmarked drafts that are no regular model. `roles` says what the letters mean.

EAGLE and MTP have one layer, with a further projection and not all of its norms, and Medusa has
only heads. They would disturb the reading of the layers, so they are found first. A draft model
with regular layers is left to `numbering`.
"""

import re
from bisect import bisect_left
from collections.abc import Sequence
from itertools import groupby, pairwise

# Tokens are drawn, and attention follows. After a router's draw, experts would come first.
_LAST_DRAW = re.compile("S(?=[^SaGtedcAQL]*[AQL])")
_HEAD_AND_DRAW = re.compile("M[^MGS]*S[^MG]*$")
# After the head's draw, Medusa's heads are MLPs with no norm. A router's draw has one after it.
_FURTHER_HEADS = re.compile("N[^MGN]*M[^MGNS]*S[^MGN]*(M[^GNa]*a[^GN]*M[^MGNS]*S[^MGN]*)")
_FEWEST_LAYERS, _MOST_DRAFT_PASSES = 3, 8


def with_drafts(roles: str, mixers: Sequence[tuple[int, int]]) -> str:
    """`mixers` are the language model's, of which there must be some."""
    heads = _FURTHER_HEADS.fullmatch(roles, roles.rfind("N"))
    if heads and heads.start() >= mixers[-1][1]:
        roles = roles[: heads.start(1)] + "D" * len(heads[1])
    edges = [0, *(draw.end() for draw in _LAST_DRAW.finditer(roles)), len(roles)]
    mixers_before = [bisect_left(mixers, (edge,)) for edge in edges]
    depths = [after - before for before, after in pairwise(mixers_before)]
    # The first pass may be short because the recording began within it.
    if max(depths) < _FEWEST_LAYERS or 1 not in depths[1:]:
        return roles
    passes = zip(depths, (roles[start:stop] for start, stop in pairwise(edges)), strict=True)
    found = []
    for is_shallow, run in groupby(passes, lambda each: each[0] == 1 and _draws(each[1])):
        own = [letters for _, letters in run]
        is_draft = is_shallow and len(own) <= _MOST_DRAFT_PASSES
        found += ["D" * len(letters) for letters in own] if is_draft else own
    return "".join(found)


def _draws(roles: str) -> bool:
    return bool(_HEAD_AND_DRAW.search(roles))
