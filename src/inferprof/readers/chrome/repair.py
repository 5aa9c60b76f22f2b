"""Reads damaged trace text one event at a time, mending what profilers are known to get wrong."""

import json
import re
from dataclasses import dataclass, field
from decimal import Decimal

import msgspec

# The opening key tells an event from most objects in an argument's list.
_EVENT_KEYS = "ph|name|cat|pid|tid|ts|dur|args|id|bp|s|cname|tts|tdur|id2|bind_id|sf"
_BEFORE_EVENT = rf'(?=\{{\s*"(?:{_EVENT_KEYS})"\s*:)'
BETWEEN_EVENTS = re.compile(rf"\}}\s*,\s*{_BEFORE_EVENT}")

_SEPARATOR = re.compile(r"[\s,]*")
_STRAY_BRACKET = re.compile(rf"\][\]}}\s,]*{_BEFORE_EVENT}")
_NO_VALUE = re.compile(r'("\s*:)\s*(?:N/A|-?(?:nan|inf)\w*)?(?=\s*[,}])', re.IGNORECASE)
_NAME = re.compile(
    r'("name"\s*:\s*")(.*?)("\s*,\s*"(?:ph|cat|pid|tid|ts|dur|args)"\s*:)', re.DOTALL
)
_NOT_TEXT = re.compile("[\ud800-\udfff]")
_ARRAY_END = re.compile(r'\}\s*(\]\s*(,\s*"\w+"\s*:.*)?\}?\s*)\Z', re.DOTALL)
_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]..")

_lenient = json.JSONDecoder(strict=False, parse_float=Decimal, parse_constant=lambda _: None)
_encode = msgspec.json.Encoder(decimal_format="number").encode
_check = msgspec.json.Decoder(dict).decode


@dataclass
class Salvage:
    events: list[bytes] = field(default_factory=list)
    """Each is valid JSON."""
    repaired: int = 0
    lost: int = 0
    closed: bool = False
    rest: str = ""
    """What follows the array if it closed, or else the start of an event still to come."""


def salvage(text: str, *, final: bool) -> Salvage:
    """`text` starts at an event. Unless it is `final`, more of the file follows it."""
    found = Salvage()
    position = stop = 0
    while (position := _skip_separator(text, position)) < len(text):
        if stray := _STRAY_BRACKET.match(text, position):
            position, found.repaired = stray.end(), found.repaired + 1
        elif text[position] == "]":
            # An event may yet follow it.
            found.closed = final or bool(BETWEEN_EVENTS.search(text, position))
            break
        if stop <= position:
            between = BETWEEN_EVENTS.search(text, position)
            if not between and not final:
                break
            stop = between.start() + 1 if between else len(text)
        end = _read_event(text, position, stop, found, final=final)
        if end is None:
            break
        position = end
    found.rest = text[position:]
    return found


def _skip_separator(text: str, position: int) -> int:
    match = _SEPARATOR.match(text, position)
    return match.end() if match else position


def _read_event(text: str, start: int, stop: int, found: Salvage, *, final: bool) -> int | None:
    """Take the event at `start`, which seems to end by `stop`. Returns where it really ends."""
    piece = text[start:stop]
    if length := _take(piece, found):
        return start + length
    mended = _mend(piece)
    if length := _take(mended, found, mended=True):
        return stop - (len(mended) - length)
    if _is_unfinished(piece):
        # The boundary may lie in a list of objects, with the event's end further on or yet to come.
        if length := _take(text[start:], found):
            return start + length
        if not final and _is_unfinished(text[start:]):
            return None
    found.lost += 1
    closing = _ARRAY_END.search(piece) if stop == len(text) else None
    return start + closing.start(1) if closing else stop


def _take(text: str, found: Salvage, *, mended: bool = False) -> int:
    """Keep the event that `text` starts with. Returns its length, or 0 if it does not parse."""
    try:
        event, length = _lenient.raw_decode(text)
    except (ValueError, RecursionError):
        return 0
    try:
        clean = text[:length].encode()
        _check(clean)
    except (ValueError, msgspec.DecodeError):
        if not isinstance(event, dict):
            return 0
        readable = _ESCAPED_SURROGATE.sub("\ufffd", _NOT_TEXT.sub("\ufffd", text[:length]))
        clean, mended = _encode(_lenient.decode(readable)), True
    found.events.append(clean)
    found.repaired += mended
    return length


def _mend(piece: str) -> str:
    def escape(match: re.Match[str]) -> str:
        return match[1] + json.dumps(match[2].replace('\\"', '"'))[1:-1] + match[3]

    return _NO_VALUE.sub(r"\1 null", _NAME.sub(escape, piece, count=1))


def _is_unfinished(text: str) -> bool:
    """Whether the value that `text` starts with is sound as far as it goes."""
    try:
        _lenient.raw_decode(text)
    except json.JSONDecodeError as error:
        return error.msg.startswith("Unterminated") or len(text) - error.pos < len("false")
    except (ValueError, RecursionError):
        pass
    return False
