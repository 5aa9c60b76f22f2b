"""Whether the growth of the counters from one answer to the next was made between the two."""

from collections.abc import Iterable

from inferprof.readers.metrics.period import is_new_process, restarted_engines
from inferprof.readers.metrics.scrape import Scrape, Series

SEVERAL_SERVERS = (
    "Several servers seem to answer at this URL, so their counters cannot be compared. Use the "
    "URL of one."
)
NEWCOMER = "A server or engine that seems to have run before has begun to answer at this URL."

_CLOCK_SKEW_S = 5
# Output tokens a second. A restart takes most of its interval, which leaves little time for more.
_MOST_AFTER_A_RESTART = 10_000
_MOST_OF_A_NEWCOMER = 1_000
_TOKENS_FOR_ONE_OUTPUT = {"output_tokens": 1, "input_tokens": 50}
_TWO_RESTARTS_S = 30
# A switch to a server with higher counts looks like growth, so a doubt has to last.
_ANSWERS_IN_DOUBT = 30
_LAZY_LABELS = ("finished_reason", "mode", "priority")


class Continuity:
    """Follows the answers of one URL. Those without a time are taken on trust."""

    def __init__(self) -> None:
        self._answers_in_doubt = 0
        self._last_fall: tuple[Scrape, Scrape] | None = None

    def doubt(self, before: Scrape, after: Scrape) -> str | None:
        """Why it is not known what was done between them. `after` is then only a baseline."""
        if before.time_ns is None or after.time_ns is None:
            return None
        doubt = self._of_interval(before, after, before.time_ns / 1e9, after.time_ns / 1e9)
        left = _ANSWERS_IN_DOUBT if doubt == SEVERAL_SERVERS else self._answers_in_doubt - 1
        self._answers_in_doubt = max(left, 0)
        return SEVERAL_SERVERS if self._answers_in_doubt else doubt

    def _of_interval(self, before: Scrape, after: Scrape, from_s: float, to_s: float) -> str | None:
        seconds, engines = max(to_s - from_s, 1), restarted_engines(before, after)
        most, counts = _MOST_AFTER_A_RESTART * seconds, list(after.counters.items())
        if is_new_process(before, after):
            started_s = after.started_s or 0
            if started_s < (before.started_s or 0):
                return SEVERAL_SERVERS
            if started_s < from_s - _CLOCK_SKEW_S:
                return NEWCOMER if _most_tokens(counts) else None
            # The process may be a proxy's. A start in the future proves nothing.
            if started_s <= to_s + _CLOCK_SKEW_S:
                counts = [each for each in counts if each[0].engine not in engines]
            return NEWCOMER if _most_tokens(counts) > most else None
        anew = (each for each in counts if each[0].engine in engines)
        if engines and (self._falls_again(before, after) or _most_tokens(anew) > most):
            return SEVERAL_SERVERS
        return NEWCOMER if _has_old_newcomer(before, after, seconds) else None

    def _falls_again(self, before: Scrape, after: Scrape) -> bool:
        """As two servers that take turns do: soon, and from and to no less than the last time."""
        last, self._last_fall = self._last_fall, (before, after)
        if not last or (after.time_ns or 0) - (last[1].time_ns or 0) > _TWO_RESTARTS_S * 1e9:
            return False
        return not (restarted_engines(last[0], before) or restarted_engines(last[1], after))


def _has_old_newcomer(before: Scrape, after: Scrape, seconds: float) -> bool:
    """Whether a further engine shows more tokens than it can have made, going by the others."""
    known = {_owner(each) for each in before.counters if each.quantity in _TOKENS_FOR_ONE_OUTPUT}
    # Some servers have no counter of a quantity until its first use.
    quantities = {quantity for quantity, _ in known}
    new = [
        (series, value)
        for series, value in after.counters.items()
        if series.quantity in quantities and _owner(series) not in known
    ]
    others = _most_tokens(
        (series, value - before.counters[series])
        for series, value in after.counters.items()
        if series in before.counters
    )
    return _most_tokens(new) > max(_MOST_OF_A_NEWCOMER * seconds, 2 * others)


def _owner(series: Series) -> tuple[str, frozenset[tuple[str, str]]]:
    return series.quantity, frozenset(pair for pair in series.labels if pair[0] not in _LAZY_LABELS)


def _most_tokens(counts: Iterable[tuple[Series, float]]) -> float:
    """The largest count, in output tokens or as many prompt tokens as take no longer."""
    return max(
        (
            count / _TOKENS_FOR_ONE_OUTPUT[series.quantity]
            for series, count in counts
            if series.quantity in _TOKENS_FOR_ONE_OUTPUT
        ),
        default=0,
    )
