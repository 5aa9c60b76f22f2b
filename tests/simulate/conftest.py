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
