"""moe_gemm against a float64 loop over the tokens."""

import random
import re

import pytest
import torch
from amdkern import Activation, explain, launches, moe_gemm, workspace_size
from support.moe import FORMATS, layer
from support.scaled import PLAIN, Operand, put
from support.tensors import assert_nothing_else_written, random_strides

from buildlib import tables

# The first is not sorted.
one_and_many = pytest.mark.parametrize("tokens", [1, 5])


def test_every_kernel_gathers_and_gates(backend, scaled_variant):
    """Past its tile on both axes, with an empty expert, and with the gates and ups laid out both ways."""
    variant = scaled_variant
    if (
        re.search("registers|multicast|fp8_wide", variant.name)
        or variant.a == "e5m2"
        or (variant.a == "e2m1" and variant.b != "e2m1")
    ):
        # Activations never have those formats, and a gated tile has only one block of scales in each half.
        with pytest.raises(ValueError, match="must be one of"):
            layer(backend, format=variant.b if variant.is_mx else "blocks", quantize_activations=True)(
                variant=variant.name
            )
        return
    format = "plain" if variant.b in PLAIN else variant.b if variant.is_mx else "blocks"
    format += "_fnuz" if "fnuz" in variant.b else ""
    is_native = bool(re.search("e[24]m", variant.name))
    quantizes = (
        {"quantize_activations": variant.a == "e2m1" or "fp8"} if is_native or "fp8" in variant.name else {}
    )
    unit = max(variant.k_unit, 32)
    tall, wide = (
        (variant.tokens + 2 - (variant.tokens > 1), unit),
        (2, (variant.rows // 2 // unit + 1) * unit),
    )
    for (tokens, intermediate), interleaved, shuffled in (
        (tall, False, False),
        (wide, True, False),
        (wide, False, False),
        (wide, False, True),
    ):
        case = layer(
            backend,
            tokens,
            3,
            1,
            unit if backend.is_simulated else 384 + unit,
            intermediate,
            format,
            PLAIN.get(variant.b, torch.bfloat16),
            Activation("relu2", interleaved=interleaved, limit=3.0),
            biases=True,
            **quantizes,
        )
        case.ids.fill_(2)[0] = 0 if tokens == 2 else 2
        result = case(variant.shuffled or shuffled, variant=variant.name)
        case.assert_close(result, 2**-5) if "fp8" in variant.name else case.assert_exact(result)


@pytest.mark.parametrize(
    ("tokens", "top_k", "intermediate", "options"),
    [
        (1, 1, 3080, {}),
        (1, 2, 1544, {"biases": True}),
        (2, 3, 776, {"apply_router_weight_on_input": True}),
        (4, 2, 8, {"biases": True}),
        (1, 16, 392, {}),
    ],
)
def test_a_16_bit_layer_of_few_tokens_is_two_launches(backend, dtype, tokens, top_k, intermediate, options):
    """With waves that share a route's K, and routes that are skipped."""
    count = 4 * tokens * top_k if tokens > 1 else 3
    case = layer(backend, tokens, count, top_k, 16, intermediate, dtype=dtype, **options)
    case.ids[-1, 1:2] = -1
    case.assert_exact(case())
    if backend.is_gpu:
        assert len(launches(moe_gemm, **case.arguments(), target=backend.name)) == 2


@one_and_many
@pytest.mark.parametrize("format", FORMATS)
def test_every_format(backend, dtype, format, tokens):
    case = layer(
        backend,
        tokens,
        hidden=160,
        intermediate=160 if format == "blocks" else 32,
        format=format,
        dtype=dtype,
        biases=True,
    )
    case.assert_exact(case(shuffled=dtype is torch.float16))


@one_and_many
@pytest.mark.parametrize(
    ("format", "mode"),
    [("e4m3", True), ("e5m2", True), ("e2m1", True), ("e2m1", "fp8"), ("blocks", True), ("rows", True)],
)
def test_quantised_activations(backend, format, mode, tokens):
    case = layer(backend, tokens, hidden=160, format=format, quantize_activations=mode)
    case.x.copy_(torch.randint(-40, 41, case.x.shape) / 16)
    if format in (
        "blocks",
        "rows",
    ):  # a scale that is no power of two may tip an intermediate into the next code
        case.assert_close(case(), 2**-5)
    else:
        case.assert_exact(case())
    plain = case(quantize_activations=False)
    assert not torch.equal(case(), plain)


@pytest.mark.parametrize("format", ["plain", "e2m1", "blocks"])
def test_a_tokens_precision_does_not_depend_on_how_many_there_are(backend, format):
    case = layer(backend, 9, format=format, quantize_activations=format != "plain")
    alone = case(x=case.x[:1], topk_weights=case.weights[:1], topk_ids=case.ids[:1])
    torch.testing.assert_close(alone, case()[:1], rtol=2**-7, atol=0)


ACTIVATIONS = {
    **{kind: Activation(kind) for kind in ("silu", "gelu", "gelu_tanh", "relu2")},
    **{f"{kind}_no_mul": Activation(kind, gated=False) for kind in ("silu", "gelu", "gelu_tanh", "relu2")},
    "swigluoai": Activation("silu", interleaved=True, alpha=1.702, beta=1.0, limit=7.0),
    "swiglustep": Activation("swiglustep", limit=7.0),
    "situ": Activation("situ", alpha=4.0, beta=25.0),
}
UNNAMED = [
    Activation("silu", alpha=0.5, beta=-2.0, limit=1.5),
    Activation("swiglustep", interleaved=True, beta=1.0, limit=0.75),
    Activation("situ", alpha=0.5),
    Activation("situ", alpha=1e4, beta=1e6, limit=9.0),  # where a tanh from a sigmoid would cancel
]


@pytest.mark.parametrize("activation", [*ACTIVATIONS, *UNNAMED], ids=str)
def test_activations_are_right_to_the_last_place(backend, activation):
    """The second GEMM passes the intermediate through."""
    case = layer(
        backend, 5, 1, 1, 32, 32, dtype=torch.float16, activation=ACTIVATIONS.get(activation, activation)
    )
    case.x.copy_(torch.randint(-64, 65, case.x.shape) / 32)
    case.weights.fill_(1)
    case.w2 = Operand(put(backend, torch.eye(32)[None].half()), None, torch.eye(32)[None].double())
    result = case(activation=activation)
    torch.testing.assert_close(result.cpu().double(), case.reference(), rtol=2**-10, atol=2**-18)


@pytest.mark.parametrize("name", ["silu", "gelu", "gelu_tanh", "relu2", "swigluoai", "swiglustep", "situ"])
def test_a_nan_passes_through_and_a_huge_gate_does_not_make_one(backend, name):
    case = layer(backend, 3, 1, 1, 32, 8, activation=ACTIVATIONS[name])
    case.x[0, 0] = torch.nan
    case.x[1] *= 4096
    result = case()
    assert result[0].isnan().all()
    assert result[1:].isfinite().all()


@one_and_many
@pytest.mark.parametrize("format", ["plain", "rows"])
def test_the_router_weight_on_the_input(backend, format, tokens):
    case = layer(backend, tokens, format=format, biases=True, apply_router_weight_on_input=True)
    case.assert_exact(case())


@pytest.mark.parametrize("count", [4, 64])
@pytest.mark.parametrize("id_type", [torch.int32, torch.int64])
def test_an_id_out_of_range_is_skipped_and_is_no_index(backend, id_type, count):
    case = layer(backend, 4, count, hidden=32, intermediate=8, biases=True)
    far = [2**32, -(2**32) + 1] if id_type is torch.int64 else [2**31 - 1, -(2**31)]
    case.ids = put(backend, torch.tensor([[0, -1], [-1, -1], [count, 2], far], dtype=id_type))
    case.x[1], case.weights[0, 1] = torch.nan, torch.nan
    result = case()
    assert not result[1::2].any()
    case.assert_exact(result)


@one_and_many
def test_expert_map(backend, tokens):
    case = layer(
        backend, tokens, 2, 6, 32, 8, expert_map=put(backend, torch.tensor([-1, 1, 2, 0], dtype=torch.int64))
    )
    case.ids.copy_(torch.stack([torch.randperm(6) - 1 for _ in range(tokens)]))
    case.assert_exact(case())


@pytest.mark.parametrize("ids", ["one expert", "repeated", "all skipped"])
def test_lopsided_routing(backend, ids):
    case = layer(backend, 70, 8, 2, 32, 8)
    case.ids.copy_(
        {"one expert": torch.tensor(7), "repeated": case.ids[:, :1].cpu(), "all skipped": torch.tensor(-1)}[
            ids
        ]
    )
    case.assert_exact(case())


@pytest.mark.parametrize(("tokens", "top_k"), [(1, 32), (3, 22), (17, 32)])
def test_the_most_experts_and_routes(backend, tokens, top_k):
    count = 40 if backend.is_simulated else 1024
    case = layer(backend, tokens, count, top_k, 8, 8)
    case.ids[0, 0] = count - 1
    case.assert_exact(case())


@pytest.mark.parametrize(
    ("tokens", "hidden", "intermediate"), [(0, 32, 8), (5, 0, 8), (5, 32, 0), (1, 32, 0)]
)
def test_empty_axes(backend, tokens, hidden, intermediate):
    case = layer(backend, tokens, hidden=hidden, intermediate=intermediate, biases=True)
    case.assert_exact(case())


@one_and_many
@pytest.mark.parametrize(
    ("format", "hidden", "intermediate"),
    [("plain", 96, 40), ("plain", 13, 7), ("blocks", 144, 136), ("tensor", 24, 5)],
)
def test_unaligned_sizes(backend, format, hidden, intermediate, tokens):
    case = layer(backend, tokens, 2, 2, hidden, intermediate, format)
    case.assert_exact(case())
    case.assert_exact(case(shuffled=True))


@pytest.mark.parametrize(("intermediate", "interleaved"), [(32, True), (40, False)])
def test_a_preshuffled_weight_whose_bands_mix_gates_and_ups(backend, intermediate, interleaved):
    activation = Activation("relu2", interleaved=interleaved, limit=3.0)
    case = layer(
        backend, 70, 1, 1, 32, intermediate, "blocks", activation=activation, quantize_activations=True
    )
    case.assert_close(case(shuffled=True), 2**-5)
    if backend.name == "gfx1250":  # where a box would load the wrong rows
        with pytest.raises(ValueError, match="must be one of"):
            case(shuffled=True, variant="fp8_128x128")


@one_and_many
@pytest.mark.parametrize("format", ["blocks", "blocks_fnuz"])
def test_quantising_keeps_minus_zero_a_number_and_infinity_none(backend, format, tokens):
    """FNUZ, which gfx942 multiplies, has its NaN where OCP has -0, and a number where OCP has its NaN."""
    case = layer(backend, tokens, format=format, quantize_activations=True)
    case.x[:, 1], case.x[:, 2] = -0.0, -(2.0**-30)
    case.assert_close(case(), 2**-5)
    case.x[0, 3] = torch.inf
    result = case()
    assert result[0].isnan().all()
    assert result[1:].isfinite().all()


def test_gpt_oss_weights_as_stored(backend):
    case = layer(
        backend, hidden=96, intermediate=96, format="e2m1", activation=ACTIVATIONS["swigluoai"], biases=True
    )
    blocks = {name: getattr(case, name).codes.unflatten(2, (-1, 16)) for name in ("w1", "w2")}
    case.assert_close(case(**blocks, activation="swigluoai"), 2**-6)


@one_and_many
def test_extreme_scales_and_nan_weights(backend, tokens):
    case = layer(backend, tokens, 2, 1, format="e4m3", biases=True)
    case.x[:, :32] *= 2.0**120
    case.w1.scale[:, :, 0] -= 120
    case.w1.values[:, :, :32] *= 2.0**-120
    case.w2.codes.view(torch.uint8)[:, 3, 0] = 0x7F
    case.w2.values[:, 3, 0] = torch.nan
    case.assert_exact(case())


@pytest.mark.parametrize("seed", range(10))
def test_any_strides(backend, seed):
    rng = random.Random(seed)
    for _ in range(1 if backend.is_simulated else 10):
        format = rng.choice(FORMATS)
        quantizes = {"quantize_activations": True} if format.startswith("e") and rng.random() < 0.4 else {}
        activation = Activation(
            "relu2", *rng.choice([(True, True), (True, False), (False, False)]), limit=3.0
        )
        case = layer(
            backend,
            rng.choice([1, 2, 7, 20]),
            rng.choice([1, 3, 9]),
            rng.choice([1, 3]),
            64,
            32,
            format,
            rng.choice(backend.dtypes),
            activation,
            biases=True,
            **quantizes,
        )
        given = case.arguments()
        for name, tensor in given.items():
            if torch.is_tensor(tensor) and rng.random() < 0.4:
                given[name] = put(
                    backend,
                    tensor.cpu(),
                    random_strides(rng, tensor.shape, rng.random() < 0.3),
                    rng.choice([0, 1, 16]),
                )
        out = backend.blank(case.x.shape, case.x.dtype, random_strides(rng, case.x.shape, rng.random() < 0.5))
        case.assert_exact(moe_gemm(**given, out=out))
        assert_nothing_else_written(out)


@one_and_many
@pytest.mark.parametrize(
    ("far", "axis"), [("x", 0), ("w1", 0), ("w1", 1), ("w2", 0), ("out", 0), ("topk_ids", 1)]
)
def test_offsets_past_32_bits(backend, far, axis, tokens):
    case = layer(backend, tokens, 2, 2, 16, 8)
    case.ids[0, 0] = 1
    given = {**case.arguments(), "out": backend.blank(case.x.shape, case.x.dtype)}
    near, strides = given[far], list(given[far].stride())
    strides[axis] = -(-(2**32 // near.dtype.itemsize) // max(near.shape[axis] - 1, 1) // 8) * 8
    extent = 1 + sum((size - 1) * stride for size, stride in zip(near.shape, strides, strict=True))
    given[far] = backend.storage(extent, near.dtype).as_strided(near.shape, strides).copy_(near)
    case.assert_exact(moe_gemm(**given))


@one_and_many
@pytest.mark.parametrize("quantizes", [False, True])
def test_two_runs_give_the_same_bits_whatever_the_workspace_holds(backend, quantizes, tokens):
    case = layer(
        backend, tokens, format="e4m3", activation=ACTIVATIONS["silu"], quantize_activations=quantizes
    )
    case.x.normal_()
    case.ids[0, 0] = -1
    size = workspace_size(moe_gemm, **case.arguments())
    assert torch.equal(*(case(workspace=backend.storage(size, torch.uint8).fill_(byte)) for byte in (0, 255)))


@pytest.mark.parametrize("format", ["plain", "blocks", "e2m1"])
@pytest.mark.parametrize("tokens", [1, 32, 600])
def test_model_sized_layers(backend, format, tokens):
    sizes = (tokens // 100 + 1, 2, 1, 1056, 32) if backend.device == "cpu" else (tokens, 8, 2, 2048, 1056)
    case = layer(backend, *sizes, format, biases=True)
    assert not backend.is_gpu or "gather" not in explain(moe_gemm, **case.arguments())
    case.assert_exact(case())


def test_a_long_row_is_quantised_where_it_lies(backend):
    """A workgroup takes it in several chunks, and its codes overwrite what it has read."""
    case = layer(
        backend,
        1,
        1,
        1,
        32,
        4128 if backend.is_simulated else 20000,
        "e4m3",
        activation=Activation("relu2", gated=False, limit=3.0),
        quantize_activations=True,
    )
    case.assert_exact(case())


@pytest.mark.parametrize("format", ["plain", "e2m1", "blocks"])
@pytest.mark.parametrize(("tokens", "top_k", "count"), [(9, 2, 12), (20, 4, 70)])
def test_sparse_routes_are_sorted_by_the_gemms_themselves(backend, format, tokens, top_k, count):
    """One expert has more rows than a tile, and some routes have no expert."""
    case = layer(backend, tokens, count, top_k, format=format, biases=True)
    case.ids[:, 0], case.ids[1, 1], case.ids[2, 1] = 5, -1, 5
    if backend.is_gpu and (backend.name != "sm_90a" or format == "plain"):  # its own kernels need the pass
        assert "sorted in the GEMMs" in explain(moe_gemm, **case.arguments())
    case.assert_exact(case())


@pytest.mark.parametrize("tokens", [1, 70])
@pytest.mark.parametrize("interleaved", [False, True])
def test_experts_stored_by_k_are_loaded_where_they_lie(backend, dtype, tokens, interleaved):
    activation = Activation("relu2", interleaved=interleaved, limit=3.0)
    case = layer(backend, tokens, 2, 1, 72, 72, dtype=dtype, activation=activation, biases=True)
    for weight in (case.w1, case.w2):
        weight.codes = put(backend, weight.codes.mT.contiguous()).mT
    assert (
        not backend.is_gpu or explain(moe_gemm, **case.arguments()).count("variant unscaled_transposed") == 2
    )
    tiles = tables.tiles(tables.target_named(backend.name), "transposed_experts") if backend.is_gpu else ()
    for variant in [f"unscaled_transposed_{tile}" for tile in tiles] or [None]:
        case.assert_exact(case(variant=variant))
