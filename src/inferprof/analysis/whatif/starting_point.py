"""All that a change is held against. It is kept, as a user tries one change after another."""

from collections.abc import Sequence
from functools import cached_property

from inferprof.analysis.whatif.changes import Changes
from inferprof.analysis.whatif.means import means_with
from inferprof.analysis.whatif.ranks import MeasuredRank, measured_ranks, with_lengths
from inferprof.analysis.whatif.replay import Outcome, replay, served_requests
from inferprof.analysis.whatif.server import Rerun, Server
from inferprof.views import Views, per_target


class StartingPoint:
    def __init__(
        self, views: Views, ranks: Sequence[MeasuredRank], assumptions: Sequence[str] = ()
    ) -> None:
        self._views, self.ranks, self.assumptions = views, ranks, assumptions
        self.steps = [step for rank in ranks for step in rank.steps]
        self.means = means_with((step, step.times_us) for step in self.steps)
        self.requests = served_requests(views) if ranks[0].knows_both_phases else []
        """Empty if they cannot be replayed."""

    @cached_property
    def server(self) -> Server:
        return Server(self._views, self.ranks, self.requests)

    @cached_property
    def replayed(self) -> tuple[Rerun, Outcome]:
        rerun = Rerun(self.server, Changes())
        return rerun, replay(self.requests, rerun.groups, Changes(), rerun.policy.max_step_tokens)


@per_target
def as_recorded(views: Views) -> StartingPoint:
    return StartingPoint(views, measured_ranks(views))


@per_target
def with_contexts(views: Views) -> StartingPoint:
    """For the changes that the cost model answers."""
    ranks, assumed = zip(
        *(with_lengths(views, each) for each in measured_ranks(views)), strict=True
    )
    assumptions = [sentence for sentences in assumed for sentence in sentences]
    return StartingPoint(views, ranks, assumptions) if assumptions else as_recorded(views)


def prepare(views: Views) -> None:
    """Works out now what the first change would wait for."""
    start = with_contexts(views)
    if start.requests:
        _ = start.replayed
    for rank in start.ranks:
        for step in rank.steps:
            if step.batch and rank.modelled:
                rank.fitted_us(step.batch, step.mean_tokens)
