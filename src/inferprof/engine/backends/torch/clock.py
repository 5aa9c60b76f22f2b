"""Times operators with the device's own events, which are read once the whole step is launched."""

from time import perf_counter_ns
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from inferprof.engine.backends.timing import Call, Timing

# With more of a step's time than this in doubt, its operators' times are not the device's.
_TOLERATED_WAITING = 0.1


class Clock:
    """`driver` is a module such as `torch.cuda`. In a graph, events must be `external`."""

    def __init__(self, driver: Any, **event_options: bool) -> None:
        self._driver, self._event_options = driver, event_options
        self._events: list[Any] = []
        # Just before and just after each event's launch. The host may stall in between.
        self._launching_ns: list[int] = []
        self._launched_ns: list[int] = []
        self.start()

    def start(self) -> None:
        """The first mark is not before this. For a graph, call it before each replay."""
        self._start_ns = perf_counter_ns()

    def mark(self) -> None:
        if self._driver is not torch.cpu:
            self._launching_ns.append(perf_counter_ns())
            self._events.append(self._recorded(**self._event_options))
        self._launched_ns.append(perf_counter_ns())

    def timing(self, calls: tuple[Call, ...]) -> Timing:
        if self._driver is torch.cpu:
            return Timing(calls, self._launched_ns)
        marks_ns = self._reached_ns()
        # Until an operator is launched in full, the device may be waiting for it.
        waiting_ns = np.clip(self._launched_ns[1:], marks_ns[:-1], marks_ns[1:]) - marks_ns[:-1]
        host_bound = bool(waiting_ns.sum() > _TOLERATED_WAITING * np.ptp(marks_ns))
        return Timing(calls, marks_ns, host_bound)

    def _reached_ns(self) -> NDArray[np.int64]:
        """Reading takes about as long as a small model's step, so it keeps pace with the device."""
        first, after_ms = self._events[0], []
        for event in self._events:
            if not event.query():
                event.synchronize()
            after_ms.append(first.elapsed_time(event))
        # No event is reached before it is launched, and on an idle device, as now, just after. That
        # ties the clocks together, where the end of a wait may come late to a busy interpreter.
        launching_ns = [*self._launching_ns, perf_counter_ns()]
        (now := self._recorded()).synchronize()
        after_ns = np.rint(1e6 * np.array([*after_ms, first.elapsed_time(now)])).astype(np.int64)
        first_ns = max(int((launching_ns - after_ns).max()), self._start_ns)
        # The device's clock may run a little fast.
        return np.asarray(np.minimum(first_ns + after_ns[:-1], perf_counter_ns()))

    def _recorded(self, **options: bool) -> Any:
        event = self._driver.Event(enable_timing=True, **options)
        event.record()
        return event
