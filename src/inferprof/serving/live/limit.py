"""The least time between two tokens of a request."""

from collections import defaultdict
from functools import cache

from inferprof.limits.chips import Chip
from inferprof.limits.layout import Layout
from inferprof.limits.model import Batch, Config, Dtypes, Requests, read_model


class DecodeLimit:
    def __init__(self, config: Config, chip: Chip, layout: Layout, dtypes: Dtypes) -> None:
        self._chip, self._kv_dtype = chip, dtypes.kv
        self._stages = cache(
            lambda kv: [
                read_model(config, layout, dtypes._replace(kv=kv), stage)
                for stage in range(layout.pp)
            ]
        )
        self._stages(dtypes.kv)  # A wrong option is refused at once.

    def step_ms(
        self, running: float, context_tokens: float, kv_dtype: str | None
    ) -> tuple[float, str]:
        """For the requests of one engine, and what bounds most of that time.

        A token passes through every pipeline stage, and the stages share the requests. The user's
        type for the KV cache overrules the server's `kv_dtype`.
        """
        stages = self._stages(self._kv_dtype or kv_dtype)
        requests = max(int(running / len(stages)), 1)
        batch = Batch(decode=Requests.alike(requests, requests, requests * context_tokens))
        by_bound_us: dict[str, float] = defaultdict(float)
        for stage in stages:
            for operator, layers in stage.operators.items():
                limit_us, bound = operator.work(batch, self._chip).limit(self._chip)
                by_bound_us[bound] += layers * limit_us
        return sum(by_bound_us.values()) / 1000, max(by_bound_us, key=by_bound_us.__getitem__)
