"""Attention and a scan that share one layer's input. `roles` says what the letters mean.

Each has projections of its own, but no norm of the residual stream comes between them. The two
are one mixer.
"""

import re
from collections.abc import Sequence
from itertools import pairwise

from inferprof.views.modules import sections

Span = tuple[int, int]

# The first one's output projection, and the second one's input.
_SEAM = re.compile(
    "(?:(?<=[AQ])|(?<=L)(?P<scan>))"
    "(?P<output>[^MGAQL]*+Mk*+(?:[^MNGagAQLru]*+[ru])?)"
    "(?P<input>[^MNGagAQL]*+(?:M[^MGaAQL]*+){1,3})"
    "(?=(?(scan)[AQ]|L))"
)
# Where all-reduces do the norms' work, a missing norm says nothing.
_NORM_FOLLOWS = re.compile("[^MG]*M[^MG]*N")


def joined(roles: str, mixers: Sequence[Span]) -> list[Span]:
    """Only if nearly all are so paired: mixers that are layers of their own may look alike."""
    seconds = {
        second
        for (_, stop), second in pairwise(mixers if "L" in roles else ())
        if _SEAM.match(roles, stop) and _NORM_FOLLOWS.match(roles, second[1])
    }
    if 2 * len(seconds) <= 0.8 * len(mixers):
        return list(mixers)
    found: list[Span] = []
    for start, stop in mixers:
        found.append((found.pop()[0] if (start, stop) in seconds else start, stop))
    return found


def first_kind(roles: str) -> str:
    """Of a mixer's kernels, the role of the one that the layer's first projections serve."""
    seam = _SEAM.search(roles)
    return roles[seam.start() - 1 if seam else -1]


def mixer_modules(roles: str, *, latent: bool) -> sections.Modules:
    if not (seam := _SEAM.search(roles)):
        return sections.mixer(roles, latent=latent)
    first, second = roles[: seam.start()], roles[seam.end() :]
    return [
        *sections.mixer(first, latent=False),
        *sections.layer_output(seam["output"], first[-1], latent=False, expands=False),
        *sections.layer_input(seam["input"], second[0], latent=False, expands=False),
        *sections.mixer(second, latent=False),
    ]
