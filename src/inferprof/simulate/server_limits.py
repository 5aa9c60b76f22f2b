"""What vLLM 0.32 and SGLang 1.0 refuse to start with, though the load itself would fit."""

from math import ceil, gcd

from inferprof.limits.model.architecture import Linear
from inferprof.simulate.case import Case
from inferprof.simulate.constants import is_nvidia
from inferprof.simulate.deployment import Catalogue, Replica
from inferprof.simulate.loads import OUTPUT_SPREAD

_DOUBTFUL_SHARE = 0.05
"""Of a device. A server's own needs are known only roughly, and a miss stops it from starting."""
_FINEST_BLOCK = 32
"""To which SGLang can cut the scale blocks of routed experts."""


def shorter_context(case: Case, replica: Replica, catalogue: Catalogue) -> int | None:
    """vLLM must have room for one request of its longest length. None if the model's own fits."""
    config, share = catalogue.config(case.model), catalogue.memory_share(case, replica)
    # It takes the stated length even where scaled rotary embeddings would reach further.
    own = replica.stages[0].context_tokens and config.value("max_position_embeddings")
    if not isinstance(own, int):
        return None

    def surely_fits(length: int) -> bool:
        twice = replica.requests_that_fit(length, share) >= 2
        return twice or replica.requests_that_fit(length, share - _DOUBTFUL_SHARE) >= 1

    longest = (case.input_len or 0) + ceil((case.output_len or 0) * (1 + OUTPUT_SPREAD))
    length = own
    while length > longest and not surely_fits(length):
        length = max(length // 2, longest)
    return length if length < own else None


def most_states(case: Case, replica: Replica, catalogue: Catalogue) -> int | None:
    """vLLM must have a recurrent state for each place in the batch. No more prompts fit anyway."""
    if not replica.has_states:
        return None
    fitting = replica.requests_that_fit(case.input_len or 1, catalogue.memory_share(case, replica))
    return max(int(fitting), 1)


def split_blocks(case: Case, replica: Replica, catalogue: Catalogue) -> str | None:
    """Why the layout cannot load fp8 weights that have a scale for each block, if it cannot."""
    server = catalogue.framework(case).name
    sizes = catalogue.config(case.model).section("quantization_config").items("weight_block_size")
    if server not in ("vllm", "sglang") or not sizes or type(block := sizes[-1]) is not int:
        return None
    for each in (each for stage in replica.stages for each in stage.operators):
        if not (isinstance(each, Linear) and each.precision.block_scaled):
            continue
        shared = gcd(each.inputs, block)
        dense = each.name == "down_proj" and replica.layout.tp > 1 and shared < block
        # vLLM pads the experts instead, as does SGLang on AMD.
        routed = each.name == "experts_down_proj" and replica.layout.expert_tp > 1
        routed &= server == "sglang" and is_nvidia(replica.chip)
        if dense or (routed and shared < min(block, _FINEST_BLOCK)):
            return (
                f"The server refuses a layout that leaves a rank {each.inputs:,} inputs of "
                f"{each.name}, as that cuts through the checkpoint's fp8 blocks of {block}."
            )
    return None
