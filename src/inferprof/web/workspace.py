"""The captures that a viewer was started with, under whichever chip and model a page asks for."""

from dataclasses import replace
from functools import lru_cache, partial
from threading import Lock

from inferprof.analysis.chips import baseline_setup
from inferprof.analysis.report import report
from inferprof.analysis.steps import measured_steps
from inferprof.analysis.tallies import tallies
from inferprof.capture.store import Capture
from inferprof.errors import InputError
from inferprof.limits.chips import known_chips
from inferprof.limits.chips.files import HOST
from inferprof.slo import Slo
from inferprof.tokens.hub import is_hub_id

_SETUPS_KEPT = 4


class Workspace:
    """Only the command line can name a file. A page names built-in chips and hub ids."""

    def __init__(
        self,
        title: str,
        capture: Capture,
        baseline: Capture | None = None,
        *,
        tokenizer: str,
        slo: Slo | None = None,
    ) -> None:
        self.title, self.tokenizer, self.slo = title, tokenizer, slo
        self.baseline, self._setup = baseline, capture.setup
        self._lock = Lock()
        self._under = lru_cache(_SETUPS_KEPT)(capture.with_setup)
        self.report = lru_cache(_SETUPS_KEPT)(partial(report, slo=slo))
        self._baseline_for = lru_cache(_SETUPS_KEPT)(self._open_baseline)

    def capture(
        self, chip: str | None = None, model: str | None = None, tp: int | None = None
    ) -> Capture:
        if chip and chip not in chip_names():
            raise InputError(f"'{chip}' is no built-in chip. For a chip file, start with --chip.")
        if model:
            require_hub_id(model, "--model")
        given = self._setup
        chip, model, tp = chip or given.chip, model or given.model, tp or given.tp
        with self._lock:
            return self._under(replace(given, chip=chip, model=model, tp=tp))

    def summarise(self) -> None:
        """Make the passes over all kernels that every page shares, under any chip and model."""
        self.report(self.capture())
        if self.baseline:
            self.baseline.once(measured_steps)
            self.baseline.once(tallies)

    def baseline_for(self, capture: Capture) -> Capture | None:
        with self._lock:
            return self._baseline_for(capture)

    def _open_baseline(self, capture: Capture) -> Capture | None:
        baseline = self.baseline
        return baseline and baseline.with_setup(baseline_setup(capture, baseline))


def chip_names() -> list[str]:
    return [*(chip.name for chip in known_chips()), HOST]


def require_hub_id(name: str, option: str) -> None:
    if not is_hub_id(name):
        raise InputError(
            f"'{name}' is not a hub id like owner/name. For a local path, start with {option}."
        )
