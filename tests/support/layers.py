"""Steps whose modules are known, with the kernel names of real engines. Times are microseconds.

A kernel is its name, its module, its duration and, if it is not the main one, its stream.
"""

import inferprof
from support.kineto import Kineto

GEMM = "nvjet_tst_64x8_64x16_TNT"
NORM = ("fused_add_rms_norm_kernel", "norm", 4)
ACT = ("act_and_mul_kernel", "activation", 3)
ROPE = ("rotary_embedding_kernel", "rope", 3)
CACHE = ("reshape_and_cache_flash_kernel", "kv_cache", 2)
FLASH = ("flash_fwd_splitkv_kernel", "attention", 20)
SCAN = ("_selective_scan_update_kernel", "linear_attention", 20)
ALL_REDUCE = ("cross_device_reduce_1stage", "all_reduce", 9)
TOP_K = ("topkGatingSoftmax", "router", 3)
OPENING = [("indexSelectSmallIndex", "embedding", 5)]
CLOSING = [NORM, (GEMM, "lm_head", 100), ("argmax_kernel", "sampling", 8)]


def gemm(module, length=20, *stream):
    return (GEMM, module, length, *stream)


ATTENTION = [NORM, gemm("qkv_proj", 30), ROPE, CACHE, FLASH, gemm("o_proj")]
MLP = [NORM, gemm("gate_up_proj", 80), ACT, gemm("down_proj", 40)]
ROUTED = [
    ("moe_align_block_size_kernel", "experts_other", 3),
    ("fused_moe_kernel", "experts_gate_up_proj", 90),
    ACT,
    ("fused_moe_kernel", "experts_down_proj", 50),
    ("moe_sum_kernel", "experts_other", 3),
]
EXPERTS = [NORM, gemm("router", 5), TOP_K, *ROUTED]
DENSE = ATTENTION + MLP


def astray(layer):
    """With each duration under the name of the kernel before, as some profilers record it."""
    lengths = [kernel[2] for kernel in layer]
    return [(*each[:2], own) for each, own in zip(layer, lengths[1:] + lengths[:1], strict=True)]


def numbered(layers, opening=OPENING, closing=CLOSING):
    """Each kernel with its layer, in a whole step."""
    inner = [(index, kernel) for index, layer in enumerate(layers) for kernel in layer]
    return [*((None, each) for each in opening), *inner, *((None, each) for each in closing)]


def write_replays(path, steps, mark="step[DECODE bs=4]", rank=None, **header):
    """Each of `steps` is a result of `numbered`, and is replayed as one graph."""
    trace, now = Kineto(rank, **header), 1000
    for step in steps:
        trace.range(mark, now - 2, 2)
        replay = trace.launch(now - 1.5, "cudaGraphLaunch")
        for _, (name, _, length, *stream) in step:
            trace.kernel(name, now, length, by=replay, stream=stream[0] if stream else 7)
            now += length
        now += 10
    return trace.save(path)


def placed_kernels(path, steps):
    """For each of the named steps, the layer and module that each kernel is given."""
    profile = inferprof.open(write_replays(path, steps.values()))
    rows = profile.sql(
        "SELECT list((layer, module) ORDER BY start_ns) FROM kernels GROUP BY step ORDER BY step"
    ).rows()
    return dict(zip(steps, (row[0] for row in rows), strict=True))
