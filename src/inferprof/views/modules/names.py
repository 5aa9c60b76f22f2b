"""The names of a model's modules."""

OTHER = "other"
PROJECTIONS = (
    *("qkv_proj", "q_a_proj", "q_b_proj", "kv_a_proj_with_mqa", "kv_b_proj", "o_proj"),
    *("gate_up_proj", "down_proj", "shared_gate_up_proj", "shared_down_proj", "lm_head"),
)
EXPERTS = ("experts_gate_up_proj", "experts_down_proj")
MIXERS = ("attention", "linear_attention", "indexer")
SMALL_MODULES = ("norm", "rope", "kv_cache", "activation", "quantize", "experts_other", "copy")
COLLECTIVES = ("all_reduce", "dispatch", "combine", "communication")
MODULES = (
    *(OTHER, *PROJECTIONS, *EXPERTS, *MIXERS, *SMALL_MODULES, *COLLECTIVES),
    *("router", "embedding", "sampling", "lora", "vision", "draft"),
)
CODES = {name: code for code, name in enumerate(MODULES)}
CODE_OF_MODULE = f"enum_code(module::ENUM {MODULES})"
"""The same in SQL."""
