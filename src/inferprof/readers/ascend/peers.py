"""The ranks that a rank's collectives reach, which show a job to be larger than its capture."""

import re

import msgspec

from inferprof.readers.ascend.companions import read_companion
from inferprof.readers.base import Part, Source
from inferprof.readers.sqlite import Database

FILE_NAME = "communication_matrix.json"
_LARGEST_BYTES = 256 * 2**20
_LINK = re.compile(r"[0-9]{1,6}-([0-9]{1,6})")
_MOST_RANKS = 1_000_000
"""A task without a peer has 2**32 - 1."""
_TASKS_READ = 100_000
_Matrix = dict[str, dict[str, dict[str, dict[str, msgspec.Raw]]]]
"""By step, kind of call, operation and link."""


def note_peers_of_matrix(source: Source, part: Part) -> None:
    decode = msgspec.json.Decoder(_Matrix).decode
    steps = read_companion(source, part, FILE_NAME, decode, _LARGEST_BYTES) or {}
    calls = (call for step in steps.values() for kind in step.values() for call in kind.values())
    links = (_LINK.fullmatch(link) for call in calls for link in call)
    _note(part, max((int(link[1]) for link in links if link), default=None))


def note_peers_of_database(export: Database, part: Part) -> None:
    _note(part, export.largest("COMMUNICATION_TASK_INFO", "dstRank", _MOST_RANKS, _TASKS_READ))


def _note(part: Part, highest: int | None) -> None:
    """Peers are numbered within their group, and a ring has few, so this is only the least."""
    if highest:
        part.add("metadata", key="least_ranks", value=str(highest + 1))
