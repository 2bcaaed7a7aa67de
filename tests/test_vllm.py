"""vLLM's signatures. What needs vLLM itself is in tests/vllm, and runs in a process of its own."""

import pytest
import torch
from amdkern import vllm
from support.processes import need, run_suite
from support.tensors import assert_exact, integers

from buildlib.tables import ROOT


@pytest.mark.parametrize("tokens", [1, 6, 40])
def test_the_skinny_gemms_take_vllms_order(backend, tokens):
    x, weight, bias = (
        backend.place(integers(*shape, dtype=torch.bfloat16)) for shape in ((tokens, 64), (24, 64), (24,))
    )
    assert_exact(vllm.wvSplitK(weight, x, 304, bias), x, weight, bias)
    assert_exact(vllm.wvSplitKrc(x, weight, 304, bias), x, weight, bias)
    assert_exact(vllm.LLMM1(weight, x, 4), x, weight)
    codes = (each.to(torch.float8_e4m3fnuz) for each in (weight, x))
    scales = (torch.tensor(value, device=backend.device) for value in (0.5, [4.0]))
    result = vllm.wvSplitKQ(*codes, torch.bfloat16, *scales, 304, bias)
    assert_exact(result, x * 0.5, weight * 4, bias)


@pytest.mark.parametrize("shape", [(5,), (1, 24), (2, 24), (4, 7), (6, 24)])
def test_a_bias_is_tiled(backend, shape):
    x, weight, bias = (
        backend.place(integers(*each, dtype=torch.float16)) for each in ((6, 64), (24, 64), shape)
    )
    assert_exact(vllm.wvSplitK(weight, x, 304, bias), x, weight, bias.tile(6, 24)[:6, :24])


def test_the_skinny_gemms_compile(backend):
    def products(x, weight, bias, one):
        codes = (each.to(torch.float8_e4m3fnuz) for each in (weight, x))
        return (
            vllm.wvSplitK(weight, x, 304, bias),
            vllm.wvSplitKrc(x, weight, 304, bias),
            vllm.wvSplitKQ(*codes, x.dtype, one, one, 304, bias),
            vllm.LLMM1(weight, x, 4),
        )

    compiled = torch.compile(products, backend="aot_eager", fullgraph=True, dynamic=True)
    for tokens in (6, 2):
        x, weight, bias = (
            backend.place(integers(*shape, dtype=torch.bfloat16))
            for shape in ((tokens, 64), (24, 64), (2, 8))
        )
        *biased, plain = compiled(x, torch.nn.Parameter(weight, False), bias, torch.ones(1, device=x.device))
        assert_exact(plain, x, weight)
        for result in biased:
            assert_exact(result, x, weight, bias.tile(tokens // 2, 3))


@pytest.mark.long
@pytest.mark.parametrize("suite", ["test_plugin.py", "test_engine.py"])
@pytest.mark.parametrize("release", ["newest", "previous"])
def test_the_plugin_in_vllm(suite, release):
    """The previous release borrows the newest one's dependencies, and runs only the engine's main cases."""
    folders = [ROOT / "build" / name for name in ("vllm-previous", "vllm")[release == "newest" :]]
    need(all((folder / "vllm").is_dir() for folder in folders), "vLLM")
    chosen = (
        ("-k", "expert_model and eager or wins and none")
        if (release, suite) == ("previous", "test_engine.py")
        else ()
    )
    paths = f"pythonpath=. tests tests/vllm {' '.join(map(str, folders))}"
    assert " passed" in run_suite(f"tests/vllm/{suite}", *chosen, "-o", paths)
