"""Derived tables. Each is a `.sql` file in a folder here, and `Views` builds them on demand."""

from inferprof.views.definitions import View, known_views
from inferprof.views.registry import (
    Views,
    cached_per_capture,
    cached_per_model,
    cached_per_reading,
    per_capture,
    per_model,
    per_target,
)

__all__ = [
    "View",
    "Views",
    "cached_per_capture",
    "cached_per_model",
    "cached_per_reading",
    "known_views",
    "per_capture",
    "per_model",
    "per_target",
]
