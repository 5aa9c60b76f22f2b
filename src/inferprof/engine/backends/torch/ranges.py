"""Names a step for PyTorch's profiler, as serving engines do, so that its trace has limits."""

import numpy as np

from inferprof.engine.batch import ForwardBatch


def range_name(batch: ForwardBatch) -> str:
    """In SGLang's keys: `c` sums over the prompts and `g` over the sequences that decode."""
    first_rows, new = batch.first_rows[:-1], np.diff(batch.first_rows)
    kv = batch.positions[first_rows] + new
    is_sampled = np.bincount(batch.sampled_rows, minlength=len(batch.tokens)) > 0
    decodes = is_sampled[first_rows] & (kv > new)
    terms = {"sq": new, "sk": kv, "sqsq": new * new, "sqsk": new * kv}
    sums = (
        f"{kind}_{key}={term @ members}"
        for kind, members in (("c", ~decodes), ("g", decodes))
        for key, term in terms.items()
    )
    prompts = np.count_nonzero(~decodes)
    phase = "decode" if not prompts else "prefill" if prompts == len(new) else "mixed"
    return f"{phase}[bs={len(new)} c={prompts} {' '.join(sums)}]"
