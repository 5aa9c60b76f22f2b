"""What a kernel can be in a layer, as one letter, so that a step reads as a string.

A role says less than a module: `MATMUL` is any projection, and only its place tells which.
"""

import re

ATTENTION, LATENT_ATTENTION, SCAN = MIXERS = "AQL"
MATMUL, EXPERT_MATMUL = "M", "G"
LATENT_PROLOGUE = "B"
"""All the projections before latent attention, in one kernel. `neighbours` makes it a MATMUL."""
FINISHER = "k"
"""Completes the matmul before it, as the sum of a split K does."""
NORM, ACTIVATION, SIGMOID, SOFTMAX = "N", "a", "g", "F"
ROPE, KV_WRITE, LATENT_KV_WRITE, INDEXER, LORA = "R", "K", "J", "I", "o"
EXPERT_CHOICE, EXPERT_HELPER = "t", "e"
ALL_REDUCE, DISPATCH, COMBINE, UNNAMED_COLLECTIVE, OTHER_COLLECTIVE = COLLECTIVES = "rdcux"
SEND_OR_RECEIVE = "P"
"""Between pipeline stages. `layers` turns any other into OTHER_COLLECTIVE."""
QUANTISATION, COPY = "q", "y"
TRANSFER = "z"
"""A fill, or a copy to or from the device, which is no part of a neighbour's work."""
EMBEDDING, SAMPLING, CONVOLUTION = "E", "S", "C"
BACKWARD = "Z"
SMALL = "w"
"""Elementwise work, or a kernel that nothing is known about."""
UNKNOWN = "?"
DRAFT = "D"
ATTENTION_HELPER = "h"
SUM, ALL_TO_ALL, SHORT_CONVOLUTION, DEPTHWISE_CONVOLUTION, UNGATED_ACTIVATION = "sTVYb"
"""`neighbours` turns these into other roles."""
CONCATENATION, INDEXED_WRITE, INDEXED_READ = "jpi"
"""`neighbours` makes these COPY and SMALL, and `plain_cache` looks at them again."""

OF_OPERATION = {
    "all_reduce": ALL_REDUCE,
    "dispatch": DISPATCH,
    "combine": COMBINE,
    "all_to_all": ALL_TO_ALL,
    "send_recv": SEND_OR_RECEIVE,
    "other": UNNAMED_COLLECTIVE,
}
_OF_CLASS = {
    "attention": ATTENTION,
    "linear_attention": SCAN,
    "matmul": MATMUL,
    "moe": EXPERT_HELPER,
    "norm": NORM,
    "activation": ACTIVATION,
    "softmax": SOFTMAX,
    "rope": ROPE,
    "kv_cache": KV_WRITE,
    "lora": LORA,
    "communication": OTHER_COLLECTIVE,
    "quantization": QUANTISATION,
    "embedding": EMBEDDING,
    "sampling": SAMPLING,
    "convolution": CONVOLUTION,
    "other": UNKNOWN,
    **dict.fromkeys(("cast", "layout", "copy"), COPY),
}
_ANY = ""
_GATED = "silu|gelu|relu|swiglu|swish|_and_mul|activation"
_MULTIPLIES = (
    r"gemm(?!a\d?_)|gemv|matmul|_mm\b|\bbmm_|marlin|fused_moe_kernel|fmoe|moe_?stage|moe_wna16|wvSplitK"
    r"|cutlass(?!_kernels)|nvjet|Cijk_|fused_experts|grouped_?mm|moe_?flatmm|DispatchFFN|gmm"
    r"|DeepMoe|MegaMoe|cpu_fused_moe"
)
# Before the template's arguments, which name all sorts of things. CUTLASS's names may stay mangled.
_IN_OWN_NAME = r"^(?!_ZN7cutlass)(?:[^<(]|\(anonymous namespace\))*"
_AROUND_EXPERTS = (
    "finalize|_starts|stride|problem_size|(_|ge)mm_data|(?<!opt_)sort|reorder|preproc|expand|PrefixSum"
    "|InitRouting"
)
# The first that matches counts: a class or _ANY, and a pattern in the kernel's name and type.
_RULES = [
    (kernel_class, re.compile(pattern, re.IGNORECASE), role)
    for kernel_class, pattern, role in (
        (_ANY, r"backward|bwd|[a-z]grad(v\d)?\b|[dw]grad", BACKWARD),
        (_ANY, r"indexer|mqa_logits|clean_logits|hadamard|_set_k_and_s|index_k_cache", INDEXER),
        (_ANY, r"top_?k_?per_?row|(fast|dsa|dsv4|persistent)_topk|topk_transform", INDEXER),
        ("norm", r"gemm", NORM),
        (_ANY, r"split_?k_?(reduc|sum)|reduce_?split_?k|PostGSU|gemm\w*_reduce_kernel", FINISHER),
        (_ANY, r"execute_split_k_kernel", FINISHER),
        # With a K of 1 it is an outer product, as rope's angles are, and no projection.
        (_ANY, r"gemmk1_kernel", SMALL),
        (_ANY, r"\bdot_kernel<", MATMUL),
        ("reduction", r"sum_functor|reduce_1Block|ReduceSum|aten::sum\b|^_reduce\b", SUM),
        ("linear_attention", r"conv1d", SHORT_CONVOLUTION),
        (_ANY, r"^memset|fillBuffer|memcpy.*(HtoD|DtoH|PtoP|HostTo|ToHost)", TRANSFER),
        (
            "attention",
            r"metadata|kv_indices|prepare_varlen|slot_mapping|page_table",
            ATTENTION_HELPER,
        ),
        ("attention", r"^_?per_\w+_quant", QUANTISATION),
        ("attention", r"and_cache_mla", LATENT_KV_WRITE),
        ("matmul", r"mla_?(preprocess|prolog)", LATENT_PROLOGUE),
        ("attention", r"^_?batched_gemm", MATMUL),
        ("attention", r"mla(?![a-z])|flash_?mla|HQk576", LATENT_ATTENTION),
        ("attention", r"MultiLatent|MLAKernel|RingMLA", LATENT_ATTENTION),
        (_ANY, r"cache_\w*mla|mla_kv|mla_\w*cache|KvRmsNormRopeCache", LATENT_KV_WRITE),
        ("matmul", r"gemma\w*norm", NORM),
        ("matmul", r"^triton_tem_", MATMUL),
        ("communication", r"cross_device_store", ALL_REDUCE),
        ("moe", r"^GroupedMatmul|^gemm[12]_|^[a-z]+_moe[12]_", EXPERT_MATMUL),
        ("moe", r"^kernel_cutlass_\w*grouped_?gemm", EXPERT_MATMUL),
        ("moe", r"router_?gemm|gate_?gemm|GemmType\)0|NormalScheduler", MATMUL),
        ("moe", f"{_IN_OWN_NAME}({_AROUND_EXPERTS})", EXPERT_HELPER),
        ("moe", f"{_IN_OWN_NAME}(Activation_?Kernel|act_and_mul)", ACTIVATION),
        ("moe", _MULTIPLIES, EXPERT_MATMUL),
        (
            "moe",
            r"top_?k|gating|fused_gate|routing\w*(Main|Scores)|routing_?kernel|router|\broute_",
            EXPERT_CHOICE,
        ),
        ("moe", _GATED, ACTIVATION),
        ("moe", r"quant", QUANTISATION),
        ("softmax", r"log_?softmax", SMALL),
        ("convolution", r"depthwise|conv1d", DEPTHWISE_CONVOLUTION),
        ("activation", r"aten::(silu|gelu)\b|native::.*(silu_kernel|GeluCUDA)", UNGATED_ACTIVATION),
        ("activation", _GATED, ACTIVATION),
        ("activation", r"sigmoid|tanh|output_gate", SIGMOID),
        ("quantization", r"^dequant", SMALL),
        ("quantization", r"(?<![a-z])rms_", NORM),
        ("quantization", r"act_mul", ACTIVATION),
        (_ANY, r"^__myl_\w*Mea\w*Sqr", NORM),
        # A norm that is spelled out in plain operators, or that a compiler has generated.
        (_ANY, r"rsqrt|MeanOps|aten::mean\b|ReduceMean|^triton_(red|per)_fused_\d", NORM),
        ("copy", r"CatArrayBatchedCopy|aten::cat\b", CONCATENATION),
        ("copy", r"index_copy", INDEXED_WRITE),
        ("indexing", r"index_put", INDEXED_WRITE),
        ("indexing", r"vectorized_gather|index_kernel_impl|aten::index\b", INDEXED_READ),
    )
]


def role_of(kernel_class: str | None, name: str, kernel_type: str | None) -> str:
    """An operator gives all its kernels its class, so for experts only the name is read."""
    text = name if kernel_class == "moe" else f"{name} {kernel_type}"
    for of_class, pattern, role in _RULES:
        if of_class in (_ANY, kernel_class) and pattern.search(text):
            return role
    return _OF_CLASS.get(kernel_class or "other", SMALL)
