"""Layers with the kernel names and order of published profiles, with their modules written in.

`module:` holds for the kernels that follow it, and `@9` puts a kernel on a side stream.
"""

import pytest
from support.layers import numbered, placed_kernels

COMMON = {
    "M": "nvjet_tst_64x8_TNT",
    "SUM": "cublasLt::splitKreduce_kernel",
    "N": "RMSNormKernel",
    "ACT": "act_and_mul_kernel",
    "AR": "allreduce_fusion_kernel_oneshot_lamport",
    "BMM": "bmm_Bfloat16_E2m1E2m1_Fp32_t128x8x512_dynB_sm100f",
}


def layer(text):
    kernels = []
    for word in text.split():
        if word.endswith(":"):
            module = word[:-1]
        else:
            name, _, stream = word.partition("@")
            kernels.append((COMMON.get(name, name), module, 5, int(stream or 7)))
    return kernels


def experts(up, down):
    return f"""norm: N router: M topkGatingSoftmax experts_other: opus_moe_sorting_entry
        experts_gate_up_proj: {up} experts_other: mxfp4_moe_sort_kernel
        experts_down_proj: {down} """


PLAIN = """norm: N qkv_proj: M kv_cache: reshape_and_cache_flash_kernel attention: fmhaSm100fKernel
    o_proj: M """
MLP = "norm: N gate_up_proj: M activation: ACT down_proj: M "
SHARED = "shared_gate_up_proj: M activation: ACT shared_down_proj: M "
WITH_SHARED = f"norm: N {SHARED} router: M topkGatingSoftmax experts_other: moe_sorting_entry "
OFFSETS = "deep_gemm::fp8_gemm_kernel<4096u,deep_gemm::GroupedWithOffsetScheduler<4096u>>"
CUTE = "kernel_cutlass_kernel_blockscaled_contiguous_"

ASCEND_LATENT_PREFILL = """norm: AddRmsNormBias q_a_proj: QuantBatchMatmulV3 norm: RmsNorm
    q_b_proj: QuantBatchMatmulV3 rope: InterleaveRope kv_cache: KvRmsNormRopeCache
    kv_b_proj: MatMulV2 attention: RINGMLAPrefillBF16Kernel kv_cache: PagedCacheLoadNdKernel
    kv_b_proj: MatMulV2 attention: RINGMLAPrefillBF16Kernel o_proj: QuantBatchMatmulV3 """
ASCEND_SPARSE = """norm: AddRmsNormBias q_a_proj: mla_preprocess_0_mix_aic indexer: MatMulV2
    norm: LayerNormV3 indexer: ScatterNdUpdate MatMulV2 QuantBatchMatmulV3 LightningIndexer
    attention: SparseFlashAttention kv_b_proj: TransposeBatchMatMul o_proj: QuantBatchMatmulV3 """
ASCEND_ROUTER = "norm: AddRmsNormBias router: MatMulV2 MoeGatingTopK "
UNNAMED_SPARSE = """norm: N q_a_proj: M norm: N N q_b_proj: M indexer: M M norm: N
    rope: aiter::kn_entry_2c_sbhd_cached_indirect_inplace
    indexer: _set_k_and_s_triton_kernel M _gluon_deepgemm_fp8_paged_mqa_logits kv_b_proj: M
    kv_cache: _fused_qk_rope_cat_and_cache_mla_kernel attention: main_kernel main_kernel
    kv_b_proj: M o_proj: M """

RESIDUAL = "norm: attn_res_fwd_online_v2_kernel<7168> "
K3_LINEAR = f"""{RESIDUAL} qkv_proj: M SUM M
    linear_attention: kernel_cutlass__kda_replay_ssm_conv_gated_wychunk_kernel o_proj: M
    all_reduce: AR """
K3_LATENT = f"""{RESIDUAL} q_a_proj: fused_a_gemm_kernel qkv_proj: M@9 norm: N N q_b_proj: M
    qkv_proj: SUM@9 kv_b_proj: M rope: applyMLARopeAndAssignQKVKernelGeneration
    attention: kernel_cutlass_split_kv_kernel_flashinfercute_dslattentionmonolithicmla
    kv_b_proj: M attention: sigmoid_kernel_cuda o_proj: M all_reduce: AR """
K3_ROUTED = "experts_gate_up_proj: BMM experts_down_proj: BMM all_reduce: AR "
K3_EXPERTS = f"""{RESIDUAL} router: M experts_other: M@8 router: SUM shared_gate_up_proj: M@9 SUM@9
    activation: _situ_and_mul_kernel@9 shared_down_proj: M@9 experts_other: SUM@8 {K3_ROUTED}
    experts_other: M"""
# One matmul serves the router, the shared expert and the narrowing.
K3_FUSED_EXPERTS = f"""{RESIDUAL} other: M router: sglang::route_quant_fused_kernel
    activation: situ_and_mul_kernel@9 other: M@9 {K3_ROUTED}
    experts_other: gemm_ag::gemm_ag_gemv_kernel norm: gemm_ag::spin_add3_kernel"""

HYPER = """norm: mhc_post_tilelang_kernel deep_gemm::sm90_tf32_hc_prenorm_gemm_impl
    mhc_pre_big_fuse_tilelang_kernel """
V4_REST = f"""kv_cache: fusedDeepseekV4QNormRopeKVRopeQuantInsertKernel
    attention: flash_fwd_splitkv_mla_fp8_sparse_kernel rope: _fused_inv_rope_fp8_quant_per_head
    o_proj: M M {HYPER} {experts("BMM", "BMM")}"""
V4_COMPRESSED = f"{HYPER} q_a_proj: M kv_a_proj_with_mqa: M@9 norm: N q_b_proj: M {V4_REST}"
V4_SPARSE = f"""{HYPER} q_a_proj: M kv_a_proj_with_mqa: M@8 indexer: M@9 norm: N q_b_proj: M
    indexer: M@9 deep_gemm::sm100_paged_mqa_logits _dsv4_topk_kernel {V4_REST}"""

# PyTorch's own kernels on an H100.
GATHER = "vectorized_gather_kernel<16,long>"
PUT = "index_elementwise_kernel<128,4,gpu_index_kernel<index_put_kernel_impl<OpaqueType<2>>>>"
CAT = "CatArrayBatchedCopy_vectorized<OpaqueType<2u>>"
MUL = "elementwise_kernel<128,4,gpu_kernel_impl_nocast<BinaryFunctor<MulFunctor<float>>>>"
SILU = "at::native::silu_kernel"
ADD_UP = "reduce_kernel<128,4,ReduceOp<sum_functor<float>>>"
SDPA = "cudnn_generated_fort_native_sdpa_sm80_flash_fprop_wmma_f16"
GROWING = f"""norm: N qkv_proj: M M M rope: {MUL} {CAT} {MUL} {CAT} {CAT} kv_cache: {CAT} {CAT}
    attention: {SDPA} o_proj: M """
PAGED = f"""norm: N qkv_proj: M rope: {MUL} {CAT} kv_cache: {PUT} {PUT} rope: {MUL} {CAT}
    attention: {GATHER} {GATHER} {GATHER} {SDPA} {PUT} o_proj: M """
GROUPED = "experts_other: prepare_grouped_gemm_data {}: cutlass::GemmUniversal<GroupProblemShape>"

MAMBA = """qkv_proj: M linear_attention: _causal_conv1d_update_kernel _selective_scan_update_kernel
    norm: _layer_norm_fwd_1pass_kernel o_proj: M"""
SUMMED = "all_reduce: cross_device_reduce_1stage"


def unnamed_latent(projections):
    """Decode with no kernel that is named after latent attention, in a model with experts."""
    return f"""norm: N {projections} kv_b_proj: M rope: rotary_embedding_kernel kv_cache: {PUT}
        attention: _fwd_grouped_kernel_stage1 kv_b_proj: M o_proj: M norm: N router: M
        topkGatingSoftmax experts_gate_up_proj: fused_moe_kernel activation: ACT
        experts_down_proj: fused_moe_kernel experts_other: moe_sum_kernel"""


CASES = {
    "a cache that grows": [GROWING + MLP],
    "a paged cache in plain operators": [PAGED + MLP],
    "PyTorch's grouped matmul": [
        f"""{GROWING} norm: N router: M gatherTopK {GROUPED.format("experts_gate_up_proj")}
            activation: {SILU} {GROUPED.format("experts_down_proj")} experts_other: {ADD_UP}"""
    ],
    "gathered experts with no named choice or activation": [
        f"""{GROWING} norm: N router: M experts_other: {GATHER} experts_gate_up_proj: M
            experts_other: {MUL} {GATHER} experts_down_proj: M experts_other: {MUL} {ADD_UP}"""
    ],
    "Ascend: latent prefill in chunks": [ASCEND_LATENT_PREFILL + MLP],
    "Ascend: an indexer beside the fused prologue": [ASCEND_SPARSE + MLP],
    "Ascend: experts fused with their exchange": [
        f"{PLAIN} {ASCEND_ROUTER} experts_gate_up_proj: {name} {SHARED}"
        for name in ("DispatchFFNCombine", "DispatchGmmCombineDecode", "FusedDeepMoe")
    ],
    "AITER's MXFP4 experts": [
        PLAIN + experts("gemm1_a4w4_port_h6144", "gemm2_a4w4_port_hmax8192"),
        PLAIN + experts("mfma_moe1_silu_mul_afp8_wfp4_fp8q_sort_async", "mfma_moe2_afp4_wfp4_bf16"),
    ],
    "TensorRT-LLM's FP8 and FP4 experts": [
        PLAIN + experts(OFFSETS, OFFSETS),
        PLAIN + experts(f"{CUTE}grouped_gemm_act_fusion", f"{CUTE}grouped_gemm_finalize_fusion"),
    ],
    "unnamed experts with a fused activation": [PLAIN + experts("M", "M")],
    "a shared expert before unknown ones": [f"{PLAIN} {WITH_SHARED} other: brand_new brand_new"],
    "sparse attention with no name": [UNNAMED_SPARSE + MLP],
    "latent attention in one layer of four": [
        *["norm: N qkv_proj: M linear_attention: RecurrentKda o_proj: M " + MLP] * 3,
        """norm: N qkv_proj: M kv_a_proj_with_mqa: M norm: N kv_b_proj: M
            attention: fmhaSm100fKernel kv_b_proj: M o_proj: M """
        + MLP,
    ],
    "latent attention with no name": [unnamed_latent("q_a_proj: M norm: N N q_b_proj: M")],
    "the same with no name for its norms": [
        unnamed_latent("q_a_proj: M rope: triton_poi_fused_1 q_b_proj: M")
    ],
    "a router after an unnamed norm": [
        """norm: N qkv_proj: M M M rope: rotary_embedding_kernel
            kv_cache: reshape_and_cache_flash_kernel attention: flash_fwd_splitkv_kernel o_proj: M
            norm: triton_poi_fused_add_1 router: M topkGatingSoftmax
            experts_gate_up_proj: fused_moe_kernel experts_down_proj: fused_moe_kernel"""
    ],
    "a gate after plain attention": [
        f"""norm: N qkv_proj: M kv_cache: reshape_and_cache_flash_kernel attention: fmhaSm100fKernel
            qkv_proj: M attention: triton_poi_fused_0 o_proj: M {MLP}"""
    ],
    "a gate after norms of Q and K, with no named KV write": [
        f"""norm: N qkv_proj: M M M norm: N N rope: {MUL} attention: {SDPA} qkv_proj: M
            attention: {MUL} o_proj: M {MLP}"""
    ],
    "a gate after linear attention's norm": [
        f"""norm: N qkv_proj: M linear_attention: {SILU} _linear_attn_decode_kernel norm: N
            qkv_proj: M linear_attention: sigmoid_kernel_cuda {MUL} o_proj: M {MLP}""",
        PLAIN + MLP,
    ],
    "attention and Mamba side by side": [f"{PLAIN} {MAMBA} {MLP}"],
    "the same with tensor parallelism": [f"{PLAIN} {SUMMED} {MAMBA} {SUMMED} {MLP} {SUMMED}"],
    "the same with Mamba first, and Q, K and V apart": [
        f"norm: N {MAMBA} norm: {MUL} qkv_proj: M M M attention: {SDPA} o_proj: M {MLP}"
    ],
    "a layer with no norm before its attention": [
        f"norm: N qkv_proj: M M {MAMBA} {MLP}",
        f"""norm: {MUL} qkv_proj: M norm: N N kv_cache: reshape_and_cache_flash_kernel
            attention: fmhaSm100fKernel o_proj: M {MLP} norm: N""",
    ],
    "Kimi K3": [K3_LINEAR + K3_EXPERTS, K3_LATENT + K3_EXPERTS],
    "Kimi K3 with a fused front": [K3_LINEAR + K3_FUSED_EXPERTS],
    "DeepSeek V4": [V4_COMPRESSED, V4_SPARSE],
}
STEPS = {case: numbered([layer(text) for text in texts] * 3) for case, texts in CASES.items()}
STEPS["rope's angles before layers with one norm"] = numbered(
    [layer(f"{GROWING} gate_up_proj: M activation: {SILU} down_proj: M")] * 3,
    opening=layer(f"embedding: {GATHER} M {CAT} {MUL} {MUL} {MUL} {MUL}"),
)
STEPS["rope's angles as complex numbers"] = numbered(
    [layer(f"{GROWING} gate_up_proj: M activation: {SILU} down_proj: M")] * 3,
    opening=layer(f"embedding: {GATHER} M {MUL} {MUL} {MUL} direct_copy_kernel {MUL}"),
)
STEPS["rope's angles, known by their kernel alone"] = numbered(
    [layer(f"{GROWING} gate_up_proj: M activation: {SILU} down_proj: M")] * 3,
    opening=layer(f"embedding: {GATHER} gemmk1_kernel"),
)


@pytest.fixture(scope="module")
def placed(tmp_path_factory):
    return placed_kernels(tmp_path_factory.mktemp("engines") / "trace.json", STEPS)


@pytest.mark.parametrize("case", STEPS)
def test_every_kernel_gets_its_layer_and_module(placed, case):
    assert placed[case] == [(number, kernel[1]) for number, kernel in STEPS[case]]
