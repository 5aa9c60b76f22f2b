"""A KV cache that is kept with plain PyTorch operators. `roles` says what the letters mean.

Growing or gathering such a cache copies all of it, so at long contexts it rivals attention.
"""

import re

import numpy as np
from numpy.typing import NDArray

from inferprof.views.modules.names import CODES

# Up to what reads the cache: attention, or the matmul that expands cached latents.
_BEFORE_READER = re.compile("(?<=[MkB])[^MkGABQL]++(?=([AB]))")
_WRITE = re.compile("p")
# One for the keys and one for the values. Rope may end with two as well, but comes first. A
# latent query's parts are joined last.
_GROWTH = {"A": re.compile("jj(?=[^j]*$)"), "B": re.compile("jj(?=j[^j]*$)")}
_GATHERING = re.compile("p[^pi]*+(i[^p]*+)$")


def name_cache(roles: str, modules: NDArray[np.uint8]) -> None:
    """Only where no kernel is named after the cache."""
    if not re.search("[jp]", roles) or re.search("[KJB]", roles):
        return
    # An engine with a rope kernel has a paged cache, and concatenates the parts of latent heads.
    may_grow = "R" not in roles
    for found in _BEFORE_READER.finditer(_with_readers(roles, modules)):
        own, text = modules[slice(*found.span())], found[0]
        own[[at for at, role in enumerate(text) if role == "j"]] = CODES["rope"]
        writing = _GROWTH[found[1]] if may_grow and "p" not in text else _WRITE
        for each in writing.finditer(text):
            own[slice(*each.span())] = CODES["kv_cache"]
        if (gathering := _GATHERING.search(text)) and not re.search("[NRq]", gathering[1]):
            own[slice(*gathering.span(1))] = CODES["attention"]


def _with_readers(roles: str, modules: NDArray[np.uint8]) -> str:
    """By their modules, as attention may be spelled out, or be that of a draft model."""
    letters = np.frombuffer(bytearray(roles.replace("A", "L").encode()), np.uint8)
    letters[modules == CODES["attention"]] = ord("A")
    letters[modules == CODES["kv_b_proj"]] = ord("B")
    return letters.tobytes().decode()
