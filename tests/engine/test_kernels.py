"""The CPU kernels at the edges of their tiles, against numpy in float64."""

import ml_dtypes
import numpy as np
import pytest

from inferprof.engine import EngineSettings
from inferprof.engine.backends.base import Attention
from inferprof.engine.backends.cpu.backend import CpuBackend
from inferprof.engine.batch import make_batch
from inferprof.engine.config import read_config
from inferprof.engine.scheduler import Chunk, Sequence


@pytest.fixture(scope="module")
def backend(tiny):
    config, _ = read_config(tiny)
    return CpuBackend(config, EngineSettings(threads=2))


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16, np.float32])
@pytest.mark.parametrize(("outputs", "inputs"), [(1, 1), (16, 3), (129, 17), (350, 64)])
def test_linear_is_right_and_a_row_never_depends_on_the_others(backend, dtype, outputs, inputs):
    random = np.random.default_rng(0)
    weight = random.normal(size=(outputs, inputs)).astype(dtype)
    bias = random.normal(size=outputs).astype(dtype)
    x = random.normal(size=(101, inputs)).astype(np.float32)
    layer = backend.load_linear("test", weight, bias)
    whole = backend.linear(x, layer)
    expected = x @ weight.astype(np.float64).T + bias.astype(np.float64)
    np.testing.assert_allclose(whole, expected, atol=2e-5)
    for rows in (*range(1, 14), 72, 73):
        np.testing.assert_array_equal(backend.linear(x[:rows], layer), whole[:rows])


@pytest.mark.parametrize("window", [None, 21])
def test_attention_of_a_crowd_that_decodes_beside_a_prompt(backend, tiny, window):
    config, _ = read_config(tiny)
    heads, kv_heads, size = config.num_attention_heads, config.kv_heads, config.head_size
    random = np.random.default_rng(0)
    lengths = [1, 2, 15, 16, 17, 31, 32, 33, 47, 48, 45]
    tables = random.permutation(3 * len(lengths)).reshape(-1, 3).tolist()
    sequences = [Sequence("", [0] * n, blocks=b) for n, b in zip(lengths, tables, strict=True)]
    qkv = random.normal(size=(sum(lengths), heads + 2 * kv_heads, size)).astype(np.float32)
    cache = Attention(*backend.make_cache(3 * len(lengths)), window, None)

    def attend(rows, starts):
        chunks = zip(sequences, starts, lengths, strict=True)
        batch = make_batch([Chunk(each, start, end - start, False) for each, start, end in chunks])
        unrotated = np.tile(np.repeat(np.float32([1, 0]), size // 2), (len(rows), 1))
        with backend.running(batch, unrotated):
            queries = backend.rope_kv_write(qkv[rows].reshape(len(rows), -1), cache)
            return backend.paged_attention(queries, cache)

    whole = attend(np.arange(len(qkv)), [0] * len(lengths))
    ends = np.cumsum(lengths)
    for end, length in zip(ends, lengths, strict=True):
        seen = qkv[end - min(length, window or length) : end].astype(np.float64)
        keys, values = np.split(seen[:, heads:].repeat(heads // kv_heads, axis=1), 2, axis=1)
        weights = np.exp(np.einsum("hs,ths->th", seen[-1, :heads], keys) / np.sqrt(size))
        expected = np.einsum("th,ths->hs", weights / weights.sum(0), values)
        np.testing.assert_allclose(whole[end - 1], expected.ravel(), atol=1e-5)
    rows = [*(ends[:-1] - 1), *range(ends[-1] - 20, ends[-1])]
    starts = [*(length - 1 for length in lengths[:-1]), lengths[-1] - 20]
    np.testing.assert_array_equal(attend(rows, starts), whole[rows])


def test_silu_over_the_whole_range_of_its_exponential(backend):
    gate = np.linspace(-200, 200, 20_000, dtype=np.float32).reshape(-1, 100)
    product = backend.silu_mul(np.hstack([gate, np.full_like(gate, 2)]))
    expected = 2 * gate / (1 + np.exp(-gate.astype(np.float64)))
    np.testing.assert_allclose(product, expected, rtol=5e-7, atol=1e-34)
