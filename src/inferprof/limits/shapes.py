"""A tensor's sizes as profilers write them."""

import re
from functools import lru_cache

_SIZES = re.compile(r" *\d{1,15}( *, *\d{1,15}){0,15} *")


@lru_cache(maxsize=4096)
def parse_sizes(text: str) -> tuple[int, ...]:
    """The numbers of `8,4096`. A scalar, or anything else, has none."""
    return tuple(map(int, text.split(","))) if _SIZES.fullmatch(text) else ()
