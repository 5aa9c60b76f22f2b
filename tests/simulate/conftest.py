import pytest
import tomli_w
from support.limits import CHIP, toy_model

from inferprof.simulate.constants import TYPICAL


@pytest.fixture
def toy(tmp_path):
    """The keywords of a small deployment. Its weights take 77.6 MB, and a token's KV 1,600 B."""
    chip = tmp_path / "toy.toml"
    chip.write_text(CHIP.replace("cores = 10", "cores = 10\nlink_gb_per_s = 100"))
    return {"model": toy_model(tmp_path), "chip": chip, "input_len": 200, "output_len": 20}


@pytest.fixture
def flags():
    return lambda keywords: [
        word for name, value in keywords.items() for word in (f"--{name.replace('_', '-')}", value)
    ]


@pytest.fixture
def ideal(tmp_path):
    """Constants with which a step takes its limit and 1 ms."""
    own = dict.fromkeys(TYPICAL, 0) | {"host_step_us": 1000}
    serving = {"default": own, "interval": {"low_factor": 0.8, "high_factor": 1.25}}
    path = tmp_path / "ideal.toml"
    path.write_text(tomli_w.dumps({"version": 1, "serving_chips": ["toy"], "serving": serving}))
    return path


@pytest.fixture
def hybrid():
    """The toy's first layer with a state of 1,000 x 2,000 numbers, 4 MB, in place of attention.

    That layer's projections have 6 M + 2 M weights and not 2.4 M, so all weights take 88.8 MB.
    """
    return {
        "model_type": "qwen3_5_text",
        "head_dim": 100,
        "attn_output_gate": False,
        "layer_types": ["linear_attention", "full_attention"],
        "linear_num_key_heads": 1,
        "linear_num_value_heads": 1,
        "linear_key_head_dim": 1000,
        "linear_value_head_dim": 2000,
        "linear_conv_kernel_dim": 1,
    }
