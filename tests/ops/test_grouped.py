"""grouped_gemm, and what it and moe_gemm refuse."""

import re

import pytest
import torch
from amdkern import Activation, grouped_gemm, moe_gemm, preshuffle
from support.moe import FORMATS, experts, layer
from support.scaled import put
from support.tensors import assert_nothing_else_written, integers


def assert_grouped_exact(result, x, weights, ends, bias=None):
    wanted = torch.zeros(result.shape, dtype=torch.float64)
    for expert, (start, end) in enumerate(zip([0, *ends], ends, strict=False)):
        wanted[start:end] = x[start:end].cpu().double() @ weights.values[expert].T + (
            0 if bias is None else bias[expert].cpu()
        )
    assert torch.equal(result.cpu(), wanted.to(result.dtype))


@pytest.mark.parametrize("format", FORMATS)
def test_every_format(backend, format):
    x, weights = (
        put(backend, integers(80, 160, dtype=torch.bfloat16)),
        experts(backend, (5, 24, 160), format, torch.bfloat16),
    )
    ends, bias = [0, 3, 70, 70, 77], put(backend, integers(5, 24, dtype=torch.float32))
    offsets = put(backend, torch.tensor(ends, dtype=torch.int32))
    assert_grouped_exact(
        grouped_gemm(x, weights.codes, offsets, weight_scale=weights.scale, bias=bias), x, weights, ends, bias
    )
    assert_grouped_exact(
        grouped_gemm(x, preshuffle(weights.codes, weights.scale), offsets.long()), x, weights, ends
    )


@pytest.mark.parametrize("count", [63, 65, 1024])
def test_a_tile_finds_its_expert_among_many(backend, count):
    """Most are empty, and a search takes two levels past a wave's worth."""
    sizes = torch.zeros(count, dtype=torch.int32)
    sizes[[0, 31, 32, count // 2 + 2, count - 2, count - 1]] = torch.tensor(
        [1, 17, 2, 33, 1, 3], dtype=torch.int32
    )
    x, weights = (
        put(backend, integers(60, 8, dtype=torch.bfloat16)),
        experts(backend, (count, 8, 8), "plain", torch.bfloat16),
    )
    ends = sizes.cumsum(0)
    assert_grouped_exact(grouped_gemm(x, weights.codes, put(backend, ends)), x, weights, ends.tolist())


@pytest.mark.parametrize("strides", [(16, 1), (1, 24), (19, 2)])
@pytest.mark.parametrize("k", [0, 13, 32])
def test_any_sizes_and_strides(backend, dtype, k, strides):
    x, weights = put(backend, integers(16, k, dtype=dtype)), experts(backend, (2, 8, k), "plain", dtype)
    out = backend.blank((16, 8), dtype, strides)
    assert_grouped_exact(
        grouped_gemm(x, weights.codes, put(backend, torch.tensor([3, 14])), out=out), x, weights, [3, 14]
    )
    assert_nothing_else_written(out)


@pytest.mark.parametrize("ends", [[5, 2], [-3, 4], [2, 2**40]])
def test_bad_offsets_are_refused_on_the_host_and_stay_in_bounds_on_a_gpu(backend, ends):
    x, weights = (
        put(backend, integers(6, 32, dtype=torch.bfloat16)),
        experts(backend, (2, 8, 32), "plain", torch.bfloat16),
    )
    out, offsets = backend.blank((6, 8), torch.bfloat16, (16, 1), 64), put(backend, torch.tensor(ends))
    if backend.device == "cpu":
        with pytest.raises(ValueError, match="offsets are cumulative row ends"):
            grouped_gemm(x, weights.codes, offsets, out=out)
    else:
        grouped_gemm(x, weights.codes, offsets, out=out)
    assert_nothing_else_written(out)


@pytest.mark.parametrize(
    ("name", "change", "kind", "message"),
    [
        ("x", lambda t: t[None], ValueError, "x has shape [1, 5, 160], but must be a matrix"),
        ("x", lambda t: t.double(), TypeError, "x is float64"),
        ("x", lambda t: t[:, :128], ValueError, "w1 has 160 elements in a row, but must have 128 like x"),
        ("w1", lambda t: t[0], ValueError, "w1 has shape [320, 160], but must be [E, N, K]"),
        ("w1", lambda t: t.half(), TypeError, "w1_scale was given, but must be None"),
        (
            "w1_scale",
            lambda t: t[:, :2],
            ValueError,
            "[3, 2, 2], but must be [3, 3, 2] for blocks of 128 x 128, [3, 4, 2] for blocks that restart",
        ),
        (
            "w2_scale",
            lambda t: None,
            TypeError,
            "w2_scale is None, but must be float32, bfloat16, float16 or E8M0, of shape [3, 2, 2]",
        ),
        ("w2", lambda t: t[:, :-1], ValueError, "w2 has 3 experts of 159 rows, but must be [3, 160, I]"),
        ("w2", lambda t: t[:, :, :-1], ValueError, "w1 has 320 rows for each expert, but must have 318"),
        ("topk_ids", lambda t: t.short(), TypeError, "topk_ids is int16, but must be int32 or int64"),
        ("topk_ids", lambda t: t[:4], ValueError, "topk_ids has shape [4, 2], but must be [5, top_k]"),
        ("topk_ids", lambda t: t[:, :1].expand(5, 33), ValueError, "with top_k from 1 to 32"),
        ("topk_weights", lambda t: t[:, :1], ValueError, "topk_weights has shape [5, 1], but must be [5, 2]"),
        ("topk_weights", lambda t: t.int(), TypeError, "topk_weights is int32"),
        (
            "expert_map",
            lambda t: t[None],
            ValueError,
            "expert_map has shape [1, 3], but must be [global experts]",
        ),
        (
            "activation",
            lambda t: "swish",
            ValueError,
            "activation is 'swish', but must be an Activation or one of silu",
        ),
        ("activation", lambda t: None, TypeError, "activation is None"),
        ("quantize_activations", lambda t: "int8", ValueError, "must be False, True or 'fp8'"),
        ("apply_router_weight_on_input", lambda t: "no", TypeError, "must be True or False"),
    ],
)
def test_bad_layers(backend, name, change, kind, message):
    case = layer(
        backend, hidden=160, intermediate=160, format="blocks", expert_map=put(backend, torch.arange(3))
    )
    given, out = case.arguments(), backend.blank((5, 160), torch.bfloat16)
    with pytest.raises(kind, match=re.escape(message)):
        moe_gemm(**{**given, name: change(given.get(name))}, out=out)
    assert out.isnan().all()


def test_more_bad_layers(backend):
    case = layer(backend, biases=True)
    with pytest.raises(ValueError, match="w1 has 1025 experts, but must have from 1 to 1024"):
        case(w1=case.w1.codes[:1].expand(1025, -1, -1))
    with pytest.raises(ValueError, match="needs w1 and w2 to be quantised"):
        case(quantize_activations=True)
    with pytest.raises(TypeError, match="w2 is float16, but must be quantised, or bfloat16 like x"):
        case(w2=case.w2.codes.half())
    with pytest.raises(ValueError, match=re.escape("w2_bias has shape [64], but must be [3, 64]")):
        case(w2_bias=case.options["w2_bias"][0])
    with pytest.raises(ValueError, match="out"):
        case(out=case.x)
    with pytest.raises(ValueError, match=re.escape("offsets has shape [2], but must be [3]")):
        grouped_gemm(case.x, case.w1.codes, case.ids[0])


@pytest.mark.parametrize(
    ("settings", "kind"),
    [
        ({"kind": "tanh"}, ValueError),
        ({"kind": "gelu", "alpha": 2.0}, ValueError),
        ({"kind": "silu", "gated": False, "beta": 1.0}, ValueError),
        ({"kind": "silu", "limit": 0}, ValueError),
        ({"kind": "silu", "alpha": float("nan")}, ValueError),
        ({"kind": "silu", "beta": "1"}, TypeError),
        ({"kind": "silu", "gated": 1.702}, TypeError),
    ],
)
def test_bad_activations(settings, kind):
    with pytest.raises(kind, match=list(settings)[-1]):
        Activation(**settings)


@pytest.mark.parametrize(
    ("kind", "fields", "message"),
    [
        ("swiglustep", {}, "swiglustep needs one"),
        ("swiglustep", {"limit": 7, "alpha": 2}, "only silu and situ have one"),
        ("situ", {"gated": False}, "situ is always gated"),
        ("situ", {"alpha": 0}, "situ's caps must be positive"),
        ("situ", {"beta": -1}, "situ's caps must be positive"),
    ],
)
def test_bad_limits_and_caps(kind, fields, message):
    with pytest.raises(ValueError, match=message):
        Activation(kind, **fields)
