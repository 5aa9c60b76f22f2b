"""Each case is a step whose modules are written down beside its kernels, and then recovered."""

import pytest
from support.layers import (
    ACT,
    ALL_REDUCE,
    ATTENTION,
    CACHE,
    CLOSING,
    DENSE,
    EXPERTS,
    FLASH,
    MLP,
    NORM,
    OPENING,
    ROPE,
    ROUTED,
    TOP_K,
    gemm,
    numbered,
    placed_kernels,
    write_replays,
)

import inferprof


def named(module, name, length=3):
    return (name, module, length)


def on_stream(stream, layer):
    return [(*kernel[:3], stream) for kernel in layer]


SPLIT_K = [*DENSE, named("down_proj", "splitKreduce_kernel")]
TWO_ATTENTIONS = [*ATTENTION[:-1], named("attention", "BatchPrefillWithPagedKVCacheKernel")]
FUSED_ALL_REDUCE = named("all_reduce", "allreduce_fusion_kernel_oneshot_lamport")
QUANT = named("quantize", "per_token_group_quant_8bit_kernel")
SHARED = [gemm("shared_gate_up_proj"), ACT, gemm("shared_down_proj")]
LATENT_INPUT = [NORM, gemm("q_a_proj"), NORM, NORM, gemm("q_b_proj"), ROPE]
LATENT_CACHE = named("kv_cache", "concat_and_cache_mla_kernel")
LATENT_DECODE = [
    *(*LATENT_INPUT, LATENT_CACHE, gemm("kv_b_proj")),
    named("attention", "flash_fwd_splitkv_mla_kernel"),
    named("attention", "flash_fwd_mla_combine_kernel"),
    *(gemm("kv_b_proj"), gemm("o_proj")),
]
UNFUSED_LATENT = [
    *(NORM, gemm("q_a_proj"), NORM, gemm("q_b_proj"), gemm("kv_a_proj_with_mqa"), NORM, ROPE),
    *(gemm("kv_b_proj"), FLASH, gemm("o_proj")),
]
GATED_DELTA = [
    *(NORM, gemm("qkv_proj"), gemm("qkv_proj")),
    named("linear_attention", "_causal_conv1d_update_kernel"),
    named("linear_attention", "fused_recurrent_gated_delta_rule_fwd_kernel"),
    *(named("norm", "layer_norm_fwd_kernel"), gemm("o_proj")),
]
MAMBA = [
    NORM,
    gemm("qkv_proj"),
    named("linear_attention", "_selective_scan_update_kernel"),
    gemm("o_proj"),
]
COMPILED = [
    *(named("norm", "triton_poi_fused_0"), gemm("qkv_proj"), named("rope", "triton_poi_fused_1")),
    *(CACHE, FLASH, gemm("o_proj"), named("norm", "triton_poi_fused_2"), gemm("gate_up_proj")),
    *(named("activation", "triton_poi_fused_3"), gemm("down_proj")),
]
UNFUSED = [
    *(NORM, gemm("qkv_proj"), NORM, gemm("qkv_proj"), NORM, gemm("qkv_proj"), ROPE, FLASH),
    *(gemm("o_proj"), NORM, gemm("gate_up_proj"), ACT, gemm("gate_up_proj")),
    *(named("activation", "vectorized_elementwise_kernel"), gemm("down_proj")),
]
DISPATCH = named("dispatch", "deep_ep::internode_ll::dispatch")
COMBINE = named("combine", "deep_ep::internode_ll::combine")
VISION = [
    named("vision", name)
    for name in (
        "layer_norm",
        "gemm",
        "flash_fwd_kernel",
        "gemm",
        "layer_norm",
        "gemm",
        "gelu",
        "gemm",
    )
]

BY_HEADS = named("kv_b_proj", "deep_gemm::sm90_fp8_gemm_1d2d_impl<512u, (deep_gemm::GemmType)2>")
TRTLLM = "tensorrt_llm::kernels::cutlass_kernels::"
GROUPED = "cutlass::device_kernel<GemmUniversal<GroupProblemShape<T>, EpilogueMoeFusedFinalize>>"
TRTLLM_ROUTED = [
    named("router", "customMoeRoutingKernel<bf16>"),
    named("experts_other", f"{TRTLLM}blockExpertPrefixSumKernel<1024>"),
    named("experts_other", f"{TRTLLM}expandInputRowsKernel<T>(TmaWarpSpecializedGroupedGemmInput)"),
    named("experts_gate_up_proj", GROUPED),
    named("activation", f"{TRTLLM}doActivationKernel<cutlass::epilogue::thread::SiLu>"),
    named("experts_down_proj", GROUPED),
]
SUM = "at::native::reduce_kernel<128, 4, ReduceOp<sum_functor>>"
XMMA_SUM = "sm90_xmma_gemm_bf16bf16_tilesize64x64x64_execute_split_k_kernel__5x_cublas"
FIRST_MAMBA = [
    *(*MAMBA[:2], named("linear_attention", "_causal_conv1d_update_kernel")),
    *(gemm("linear_attention"), NORM, gemm("linear_attention"), *MAMBA[2:]),
]
DRAFT_PASS = [*OPENING, *DENSE, *CLOSING]
# As vLLM runs them: EAGLE with no norm before its attention or its head, and Medusa's heads.
EAGLE = [*OPENING, gemm("fc"), *ATTENTION[1:], *MLP, *CLOSING[1:]]
MEDUSA = [*[gemm("block"), ACT] * 3, *[gemm("head")] * 3, *[CLOSING[-1]] * 3]


def drafting(kernels):
    return [(None, named("draft", kernel[0])) for kernel in kernels]


UPLOAD = named("copy", "Memcpy HtoD (Pinned -> Device)")

STAGES = [
    *(ATTENTION[:4], [*ATTENTION[4:], *EXPERTS[:3]], [DISPATCH, *SHARED]),
    *([DISPATCH, *ROUTED[1:4], COMBINE], [COMBINE], []),
]
TURNS = [[(layer, kernel) for kernel in stage] for layer in (2, 3, 4) for stage in STAGES]
FUSED_WITH_NORM = "MatmulAllReduceAddRmsNorm"

CASES = {
    "every norm within a matmul": numbered(
        [
            [
                *(*ATTENTION[1:-1], named("o_proj", FUSED_WITH_NORM)),
                *(*MLP[1:-1], named("down_proj", FUSED_WITH_NORM)),
            ]
        ]
        * 3,
        closing=CLOSING[1:],
    ),
    "an indexer after kv_b_proj": numbered(
        [
            [
                *(*LATENT_INPUT, gemm("kv_b_proj"), LATENT_CACHE, gemm("indexer")),
                *(named("indexer", "LightningIndexer"), *LATENT_DECODE[-4:], *EXPERTS[:-2]),
                named("experts_down_proj", "GroupedMatmulFinalizeRouting"),
            ]
        ]
        * 3
    ),
    "kv_b_proj as a grouped matmul": numbered(
        [
            [
                *(*LATENT_INPUT, BY_HEADS, named("kv_cache", "qk_rope_cat_and_cache_mla_kernel")),
                *(FLASH, named("quantize", "_per_token_group_quant_mla_deep_gemm"), BY_HEADS),
                *(gemm("o_proj"), *EXPERTS),
            ]
        ]
        * 3
    ),
    "helpers from CUTLASS's namespace": numbered([[*ATTENTION, *EXPERTS[:2], *TRTLLM_ROUTED]] * 3),
    "plain sums after matmuls": numbered(
        [
            [*DENSE, named("down_proj", SUM)],
            [*ATTENTION, *EXPERTS[:-1], named("experts_other", SUM)],
        ]
        * 2
    ),
    "a split K whose sum is named like a matmul": numbered(
        [[*ATTENTION, named("o_proj", XMMA_SUM), *MLP, named("down_proj", XMMA_SUM)]] * 3
    ),
    "experts between plain all-to-alls": numbered(
        [
            [
                *(*ATTENTION, *EXPERTS[:3], named("dispatch", "hcom_alltoallv_")),
                *(*ROUTED, named("combine", "hcom_alltoallv_")),
            ]
        ]
        * 3
    ),
    "four norms to a layer": numbered(
        [[*ATTENTION, gemma := named("norm", "_gemma_rmsnorm_kernel"), *MLP, gemma]] * 3
    ),
    "experts of a narrower width": numbered(
        [[*ATTENTION, *EXPERTS[:3], gemm("experts_other"), *ROUTED, gemm("experts_other")]] * 3
    ),
    "a shared expert between norms of its own": numbered(
        [[*ATTENTION, NORM, *SHARED, NORM, *EXPERTS, NORM]] * 3
    ),
    "projections within Mamba": numbered([FIRST_MAMBA + MLP, DENSE] * 2),
    "a helper of linear attention that is named after attention": numbered(
        [[*GATED_DELTA[:3], named("linear_attention", "attn_split"), *GATED_DELTA[3:], *MLP]] * 3
    ),
    "attention's helpers, and the next batch's": numbered(
        [[*DENSE[:4], named("attention", "flash::prepare_varlen_num_blocks"), *DENSE[4:]]] * 3,
        closing=[*CLOSING, named("sampling", "_prepare_attn_inputs_kernel")],
    ),
    "a draft model with no marks": numbered([DENSE] * 3) + drafting(DRAFT_PASS * 2),
    "EAGLE": numbered([DENSE] * 3) + drafting(EAGLE * 3),
    "EAGLE before the verification": drafting(EAGLE * 2) + numbered([DENSE] * 3),
    "EAGLE-3": numbered([DENSE] * 3) + drafting([gemm("fc"), *EAGLE * 2]),
    "MTP": numbered([DENSE] * 3)
    + drafting([NORM, NORM, gemm("eh"), *ATTENTION, *EXPERTS, *CLOSING]),
    "a draft model of two layers": numbered([DENSE] * 4)
    + drafting([*OPENING, *DENSE * 2, *CLOSING]),
    "Medusa": numbered([DENSE] * 3) + drafting(MEDUSA),
    "weights that are fetched from the host": numbered([[*ATTENTION, UPLOAD, *MLP]] * 3),
    "dense": numbered([DENSE] * 4),
    "a split K in some layers": numbered([DENSE, SPLIT_K, DENSE, SPLIT_K]),
    "two attention kernels": numbered([[*TWO_ATTENTIONS, gemm("o_proj"), *MLP]] * 3),
    "tensor parallel": numbered([[*ATTENTION, ALL_REDUCE, *MLP, ALL_REDUCE]] * 3),
    "all-reduce fused with the norm": numbered(
        [[*ATTENTION[1:], FUSED_ALL_REDUCE, *MLP[1:], FUSED_ALL_REDUCE]] * 3, closing=CLOSING[1:]
    ),
    "a collective with no name": numbered(
        [[*ATTENTION, rccl := named("all_reduce", "ncclDevKernel_Generic_2"), *MLP, rccl]] * 3
    ),
    "fp8": numbered([[NORM, QUANT, *ATTENTION[1:-1], QUANT, gemm("o_proj"), *MLP]] * 3),
    "activation fused away": numbered([[*ATTENTION, *MLP[:2], MLP[3]]] * 3),
    "generated kernels": numbered([COMPILED] * 3, closing=CLOSING[1:], opening=[])[1:],
    "nothing fused": numbered([UNFUSED] * 3),
    "an attention kernel with no known name": numbered(
        [[*ATTENTION[:4], named("attention", "brand_new"), gemm("o_proj"), *MLP]] * 3
    ),
    "experts": numbered([ATTENTION + EXPERTS] * 3),
    "one kernel for both expert matmuls": numbered(
        [[*ATTENTION, *EXPERTS[:3], named("experts_gate_up_proj", "aiter::fmoe_bf16_g1u1")]] * 3
    ),
    "leading dense layers, latent, shared experts first": numbered(
        [LATENT_DECODE + MLP] + [[*LATENT_DECODE, NORM, *SHARED, *EXPERTS[1:]]] * 3
    ),
    "shared experts after the router": numbered(
        [[*ATTENTION, *EXPERTS[:2], *SHARED, *EXPERTS[2:]]] * 3
    ),
    "shared experts on a side stream": numbered(
        [
            [
                *(*LATENT_DECODE, NORM, *on_stream(9, SHARED[:1]), gemm("router")),
                *(
                    *on_stream(9, SHARED[1:2]),
                    TOP_K,
                    *ROUTED[:2],
                    *on_stream(9, SHARED[2:]),
                    *ROUTED[2:],
                ),
            ]
        ]
        * 3
    ),
    "latent prefill": numbered([UNFUSED_LATENT + MLP] * 3),
    "expert matmuls named like dense ones": numbered(
        [
            [
                *(*ATTENTION, *EXPERTS[:3], DISPATCH, *SHARED, DISPATCH),
                *(gemm("experts_gate_up_proj"), ACT, gemm("experts_down_proj"), COMBINE),
            ]
        ]
        * 3
    ),
    "linear attention in three layers of four": numbered(
        ([GATED_DELTA + EXPERTS] * 3 + [ATTENTION + EXPERTS]) * 2
    ),
    "mixers and MLPs as layers of their own": numbered([MAMBA, MLP, MAMBA, ATTENTION, MLP] * 2),
    "the same in turn, with all-reduces that do the norms' work": numbered(
        [[*part[1:], FUSED_ALL_REDUCE] for part in (MAMBA, ATTENTION, MLP)] * 3, closing=CLOSING[1:]
    ),
    "no head, as on a first pipeline stage": numbered([DENSE] * 3, closing=[]),
    "cut by the end of the recording": numbered([DENSE, DENSE, DENSE[:-2]], closing=[]),
    "cut before attention": numbered([DENSE, DENSE, DENSE[:4]], closing=[]),
    "two passes in one step": numbered([DENSE] * 3) * 2,
    "a vision encoder": numbered([DENSE] * 3, opening=VISION * 3),
    "a vision encoder, and then passes with under half as many layers as both": (
        numbered([DENSE] * 3, opening=VISION * 4) + numbered([DENSE] * 3) * 2
    ),
    "a vision encoder, and KV writes with no name": numbered(
        [[kernel for kernel in DENSE if kernel != CACHE]] * 3,
        opening=[*VISION * 3, *VISION[4:], named("vision", "embedding_kernel")],
    ),
    "a vision encoder that is known by its patches": numbered(
        [[kernel for kernel in DENSE if kernel != CACHE]] * 3,
        opening=[named("vision", "cudnn::conv2d_kernel"), *VISION * 3],
    ),
    "a vision encoder with depthwise convolutions": numbered(
        [DENSE] * 3, opening=[*VISION[:6], named("vision", "conv_depthwise2d"), *VISION[6:]] * 3
    ),
    "a plain convolution before a named scan": numbered(
        [
            [
                *(NORM, gemm("qkv_proj"), named("linear_attention", "conv_depthwise2d")),
                *(named("linear_attention", "gated_delta_rule_fwd"), NORM, gemm("o_proj"), *MLP),
            ],
            DENSE,
        ]
    ),
    "a shared expert on a side stream, and routed ones named like it": numbered(
        [
            [
                *(*ATTENTION, *EXPERTS[:3], *on_stream(9, SHARED)),
                *(gemm("experts_gate_up_proj"), ACT, gemm("experts_down_proj")),
            ]
        ]
        * 3
    ),
    "another stream prepares the batch": [
        *numbered([DENSE] * 3)[:14],
        (None, ("vectorized_elementwise_kernel", "other", 2, 9)),
        *numbered([DENSE] * 3)[14:],
    ],
    "micro-batches on a stream each": [
        each
        for pair in zip(*(numbered([on_stream(n, DENSE)] * 3, [], []) for n in (7, 8)), strict=True)
        for each in pair
    ],
}


@pytest.fixture(scope="module")
def placed(tmp_path_factory):
    return placed_kernels(tmp_path_factory.mktemp("layers") / "trace.json", CASES)


@pytest.mark.parametrize("case", CASES)
def test_every_kernel_gets_its_layer_and_module(placed, case):
    assert placed[case] == [(layer, kernel[1]) for layer, kernel in CASES[case]]


def test_a_step_that_begins_late_ends_with_the_last_layer(tmp_path):
    whole = numbered([DENSE] * 4)
    path = write_replays(tmp_path / "trace.json", [whole[17:], whole])
    rows = inferprof.open(path).modules("layer", step=0)
    assert sorted(row["layer"] for row in rows if row["module"] == "o_proj") == [2, 3]


def test_micro_batches_two_stages_apart_after_dense_layers(tmp_path):
    pairs = zip([*TURNS, [], []], [[], [], *TURNS], strict=True)
    turns = [kernel for pair in pairs for stage in pair for kernel in stage]
    step = [*numbered([DENSE] * 2, closing=[]), *turns, *numbered([], opening=[])]
    profile = inferprof.open(write_replays(tmp_path / "trace.json", [step]))
    found = profile.sql("SELECT layer, module FROM kernels ORDER BY start_ns").rows()
    # The end of a combine may run within the next layer.
    assert [(layer * (module != "combine"), module) for layer, module in found if layer] == [
        (layer * (kernel[1] != "combine"), kernel[1]) for layer, kernel in step if layer
    ]


def test_micro_batches_that_take_turns_on_one_stream_share_their_layers(tmp_path):
    routes = [*ATTENTION, *EXPERTS[:3], DISPATCH]
    layer = [*routes, *routes, *ROUTED, COMBINE, *ROUTED, COMBINE]
    path = write_replays(tmp_path / "trace.json", [numbered([layer] * 3)])
    rows = {row["module"]: row for row in inferprof.open(path).modules()}
    found = [
        (rows[name]["layers"], rows[name]["total_us"]) for name in ("o_proj", "experts_down_proj")
    ]
    assert found == [(3, 6 * 20), (3, 6 * 50)]


def test_a_diffusion_model_with_two_kinds_of_blocks_has_no_vision_encoder(tmp_path):
    block = [kernel for kernel in DENSE if kernel != CACHE]
    step = numbered([[*block, ACT]] * 4 + [block] * 4, [named("other", "cudnn::conv2d_kernel")], [])
    placed = placed_kernels(tmp_path / "trace.json", {"step": step})["step"]
    assert [layer for layer, module in placed if module == "attention"] == list(range(8))


SEND = named("communication", "ncclDevKernel_SendRecv")


@pytest.mark.parametrize(
    ("layers", "expected"),
    [
        ([*[DENSE] * 3, [*DENSE, SEND]] * 2, [0, 1, 2, 3] * 2),
        ([[*DENSE, SEND]] * 8, list(range(8))),
    ],
    ids=["a stage's two micro-batches", "a cache sent layer by layer"],
)
def test_only_a_pipelines_send_starts_the_layers_again(tmp_path, layers, expected):
    profile = inferprof.open(write_replays(tmp_path / "trace.json", [numbered(layers, [], [])]))
    found = profile.sql("SELECT layer FROM kernels WHERE module = 'o_proj' ORDER BY start_ns")
    assert [row["layer"] for row in found] == expected
