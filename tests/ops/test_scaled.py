"""mxfp8_gemm, blockscale_gemm and wvsplitk_gemm on fp8, against float64 on the dequantised operands."""

import dataclasses
import os
import random
import re

import pytest
import torch
from amdkern import blockscale_gemm, explain, mxfp8_gemm, preshuffle, workspace_size, wvsplitk_gemm
from support import scaled
from support.scaled import FP8, Operand, assert_exact, call, fp8, mx, mx_of, put, variants_for
from support.tensors import assert_near, assert_nothing_else_written, integers, random_strides

F32 = {"out_dtype": torch.float32}
NARROW = (*FP8, "e2m1")
few_and_many = pytest.mark.parametrize("tokens", [3, 17])


def test_every_kernel_at_the_edges_of_its_pipeline(backend, scaled_variant):
    """From one partial step to so many that stages are refilled."""
    variant = scaled_variant
    refilling = max(variant.stages + 2, 2 * variant.stages * (variant.tokens == 256))  # for an unrolled trip
    for steps in (1, refilling) if backend.is_simulated else range(1, 2 * variant.stages + 3):
        a, b = variant.operands(backend, 3, 19, max(steps * variant.step - variant.k_unit, variant.k_unit))
        assert_exact(variant(a, b, **F32), a, b)
    # A trip of these takes a step from each stage.
    if re.fullmatch(r"(e4m3_e4m3|\w+_words)_\d+x\d+", variant.name):
        for steps in range(2, 3 * variant.stages + 1):
            a, b = variant.operands(backend, variant.tokens - 1, 19, steps * variant.step - variant.k_unit)
            assert_exact(variant(a, b, **F32), a, b)


def test_every_kernel_past_the_edges_of_its_tile(backend, scaled_variant):
    variant = scaled_variant
    # The self-test has a whole tile, and a model of a chip would take long over four.
    shapes = (
        [(variant.tokens + 1, 8), (2, variant.rows + 8)]
        if backend.is_simulated
        else [
            (3 * variant.tokens + 1, 2 * variant.rows + 8),
            (max(variant.tokens - 1, 1), 3 * variant.rows - 3),
        ]
    )
    for tokens, rows in shapes:
        a, b = variant.operands(backend, tokens, rows, 128 if backend.is_simulated else 1280)
        bias, out = (
            backend.place(integers(rows, dtype=torch.float32)),
            backend.blank((tokens, rows), torch.float32, (rows + 8, 1)),
        )
        assert_exact(variant(a, b, bias, out=out, **F32), a, b, bias)
        assert_nothing_else_written(out)


def test_every_kernel_takes_a_preshuffled_weight(backend, scaled_variant):
    """Into a second tile and a partial band, and split so that one part refills its stages."""
    variant = dataclasses.replace(scaled_variant, shuffled=True)
    if scaled_variant.shuffled:  # as it was in the tests above
        pytest.skip("this kernel takes no other")
    long_k = 2 * (variant.stages + 1) * min(variant.step, 128) - variant.k_unit
    for rows, k, splits in ((variant.rows + 19, 128, 1), (19, long_k, 2)):
        a, b = variant.operands(backend, 2, rows, k)
        assert_exact(variant(a, b, split_k=splits, **F32), a, b)


def assert_close(backend, result, op, a, b):
    magnitudes = a.values.abs() @ b.values.abs().T
    # Within one fp8 wgmma, products are aligned and added in 14 bits.
    is_fp8_wgmma = backend.name == "sm_90a" and "variant fp8_" in explain(
        op, a.codes, b.codes, a.scale, b.scale
    )
    assert_near(result, scaled.reference(a, b), magnitudes * (2**7 if is_fp8_wgmma else 1))


@few_and_many
@pytest.mark.parametrize("b_kind", ["e4m3", "e5m2", "e2m1"])
@pytest.mark.parametrize("a_kind", ["e4m3", "e5m2", "e2m1", "bf16", "fp16"])
def test_mx_formats_on_random_values(backend, a_kind, b_kind, tokens):
    a, b = mx(backend, (tokens, 160), a_kind, exact=False), mx(backend, (9, 160), b_kind, exact=False)
    assert_close(backend, call(mxfp8_gemm, a, b, **F32), mxfp8_gemm, a, b)


@few_and_many
@pytest.mark.parametrize(
    ("a_kind", "a_block", "b_kind", "b_block", "scale_type", "k"),
    [
        ("e4m3", (1, 128), "e4m3", (128, 128), torch.float32, 144),
        ("e4m3", (1, 128), "e4m3", (128, 128), torch.bfloat16, 141),
        ("e4m3", (1, 128), "e4m3", (128, 128), torch.float8_e8m0fnu, 144),
        ("e4m3fnuz", (1, 128), "e4m3", (128, 128), torch.float16, 144),
        ("e4m3fnuz", (1, None), "e4m3fnuz", (1, None), torch.float32, 144),
        ("e4m3fnuz", (1, 128), "e4m3fnuz", (128, 128), torch.float32, 144),
        ("e5m2", (None, None), "e4m3", (1, None), torch.bfloat16, 136),
        ("e4m3", (1, 128), "e5m2", (None, None), torch.float32, 144),
        ("bf16", None, "e4m3", (128, 128), torch.float32, 136),
        ("fp16", None, "e5m2fnuz", (128, 128), torch.float32, 131),
        ("bf16", None, "e4m3", (1, None), torch.float8_e8m0fnu, 7),
        ("fp16", None, "e4m3", (None, None), torch.float16, 144),
    ],
)
def test_block_row_and_tensor_scales_on_random_values(
    backend, a_kind, a_block, b_kind, b_block, scale_type, k, tokens
):
    a = fp8(backend, (tokens, k), a_kind, a_block, exact=False)
    b = fp8(backend, (130, k), b_kind, b_block, exact=False, scale_type=scale_type)
    assert_close(backend, call(blockscale_gemm, a, b, **F32), blockscale_gemm, a, b)


@pytest.mark.parametrize("x_kind", ["e4m3", "bf16", "fp16"])
@pytest.mark.parametrize("scale_shape", [(), (1,), (1, 1), (20,), (20, 1)])
def test_wvsplitk_takes_fp8_with_scales_for_the_tensor_or_each_channel(backend, x_kind, scale_shape):
    x = fp8(backend, (4, 64), x_kind, (None, None))
    weight = fp8(backend, (20, 64), block=(1 if 20 in scale_shape else None, None))
    weight.scale = weight.scale.reshape(scale_shape)
    result = call(wvsplitk_gemm, x, weight)
    assert result.dtype is (torch.float16 if x_kind == "fp16" else torch.bfloat16)
    assert_exact(result, x, weight)


def every_code(kind):
    """Each byte in a row of zeros, so that a NaN spoils no other."""
    codes = torch.zeros(256, 16 if kind == "e2m1" else 32, dtype=torch.uint8)
    codes[range(256), torch.arange(256) % codes.shape[1]] = torch.arange(256, dtype=torch.uint8)
    return codes if kind == "e2m1" else codes.view(FP8[kind])


@pytest.mark.parametrize("op", [mxfp8_gemm, blockscale_gemm])
@pytest.mark.parametrize("kind", NARROW)
def test_every_byte_decodes_rightly(backend, kind, op):
    """Once with the finite codes alone, which keeps a kernel on its quick path."""
    if op is blockscale_gemm and kind == "e2m1":
        kind, scale_kind = "e4m3", torch.float8_e8m0fnu
    else:
        scale_kind = torch.float32
    probe = torch.ones(2, 32).double()
    probe[1, ::2] = 0.5
    every = every_code(kind)
    finite = every.view(torch.uint8)[scaled.decoded(every).isfinite().all(1)].view(every.dtype)

    def operand(codes, is_weight):
        if op is mxfp8_gemm:
            return mx_of(backend, codes, torch.full((len(codes), 1), 126, dtype=torch.uint8))
        return Operand(
            put(backend, codes),
            put(backend, torch.tensor([0.5]).to(scale_kind if is_weight else torch.float32)),
            codes.double() / 2,
        )

    for codes in (
        finite,
        every.view(torch.uint8)[120:136].view(every.dtype),
        every.view(torch.uint8)[240:].view(every.dtype),
    ):
        for a_codes, b_codes in (
            (scaled.encoded(probe, "e4m3"), codes),
            (codes, scaled.encoded(probe, "e4m3")),
        ):
            a, b = operand(a_codes, False), operand(b_codes, True)
            names = variants_for(backend, op, a, b)
            for name in (
                {re.sub(r"_\d+x\d+", "", name): name for name in reversed(names)}.values()
                if backend.is_simulated
                else names
            ):
                assert_exact(call(op, a, b, variant=name, **F32), a, b)


@few_and_many
@pytest.mark.parametrize("kind", ["e4m3", "e5m2", "e2m1"])
def test_extreme_scales_stay_exact(backend, kind, tokens):
    """The first blocks have scales that cancel, from 2^-127 to 2^127."""
    edges = torch.tensor([0, 1, 17, 18, 238, 239, 254, 255], dtype=torch.uint8)
    for scale in edges:
        other = 254 - scale if scale < 255 else 127
        a = mx_of(
            backend,
            scaled.encoded(torch.randint(-4, 5, (tokens, 64)).double(), kind),
            torch.tensor([[scale, 127]] * tokens, dtype=torch.uint8),
        )
        b = mx_of(
            backend,
            scaled.encoded(torch.randint(-4, 5, (5, 64)).double(), kind),
            torch.tensor([[other, 127]] * 5, dtype=torch.uint8),
        )
        assert_exact(call(mxfp8_gemm, a, b, **F32), a, b)


@few_and_many
@pytest.mark.parametrize("largest", [0, 4])
def test_large_weights_and_zeros_under_their_scales(backend, largest, tokens):
    """Around the last scale that sm_90a applies in one product."""
    a = mx(backend, (tokens, 32))
    for scale in (134, 135) if backend.is_simulated else (134, 135, 136, 200, 255):
        codes = scaled.encoded(torch.randint(-largest, largest + 1, (2, 32)).double(), "e4m3")
        b = mx_of(backend, codes, torch.full((2, 1), scale, dtype=torch.uint8))
        assert_exact(call(mxfp8_gemm, a, b, **F32), a, b)


@few_and_many
def test_the_edges_of_e8m0(backend, tokens):
    ones = torch.ones(tokens, 32).to(torch.float8_e4m3fn)
    a, b, nan = (
        mx_of(backend, ones, torch.full((tokens, 1), byte, dtype=torch.uint8)) for byte in (0, 254, 255)
    )
    assert (call(mxfp8_gemm, a, b) == 32).all()
    assert call(mxfp8_gemm, a, nan).isnan().all()
    assert call(mxfp8_gemm, nan, b).isnan().all()


@few_and_many
def test_one_extreme_block_or_nan_touches_only_its_own_outputs(backend, tokens):
    a_codes, b_codes = (
        scaled.encoded(torch.randint(-4, 5, (rows, 96)).double(), "e4m3") for rows in (tokens, 40)
    )
    a_scale, b_scale = (torch.full((rows, 3), 127, dtype=torch.uint8) for rows in (tokens, 40))
    a_codes.view(torch.uint8)[1, 5], b_scale[37, 2] = 0x7F, 255
    b_codes.view(torch.uint8)[3, :64], b_scale[3] = 0, torch.tensor([0, 0, 14])
    a, b = mx_of(backend, a_codes, a_scale), mx_of(backend, b_codes, b_scale)
    assert_exact(call(mxfp8_gemm, a, b, **F32), a, b)


@pytest.mark.parametrize("kind", ["e4m3", "e5m2", "e2m1"])
def test_the_dequantising_pass_takes_a_long_row_in_several_trips(backend, kind):
    """Only the blocks with a NaN go its slow way."""
    a, b = mx(backend, (2, 8192 + 96), kind), mx(backend, (1, 8192 + 96))
    scale = a.scale.cpu()
    scale[1, 200] = 255
    a = mx_of(backend, a.codes.cpu(), scale)
    tiles = [name for name in variants_for(backend, mxfp8_gemm, a, b) if re.match(r"widened8_[^1]", name)]
    assert_exact(call(mxfp8_gemm, a, b, variant=tiles[0] if tiles else None, split_k=1, **F32), a, b)


@few_and_many
@pytest.mark.parametrize("out_dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("splits", [2, 4, 6, 8])
def test_split_k(backend, splits, out_dtype, tokens):
    bias = backend.place(integers(8, dtype=out_dtype))
    k = 128 * splits - 32
    for op, a, b in (
        (mxfp8_gemm, mx(backend, (tokens, k)), mx(backend, (8, k))),
        (
            blockscale_gemm,
            fp8(backend, (tokens, k)),
            fp8(backend, (8, k), block=(128, 128) if splits % 4 else (1, None)),
        ),
    ):
        may_not_split = not backend.is_gpu or "STANDIN_MAX_GRID" in os.environ
        assert may_not_split or f"_split{splits}" in explain(
            op, a.codes, b.codes, a.scale, b.scale, split_k=splits
        )
        assert_exact(call(op, a, b, bias, split_k=splits, out_dtype=out_dtype), a, b, bias)


@few_and_many
def test_partial_sums_are_not_rounded(backend, tokens):
    weight = torch.zeros(1, 1024)
    weight[0, 0], weight[0, 1], weight[0, -1] = 256, 1, -256
    a, b = (
        mx_of(backend, values.to(torch.float8_e4m3fn), torch.full((len(values), 32), 127, dtype=torch.uint8))
        for values in (torch.ones(tokens, 1024), weight)
    )
    assert (call(mxfp8_gemm, a, b, split_k=8) == 1).all()


@few_and_many
@pytest.mark.parametrize("k", [0, 32])
def test_no_path_loses_the_bias(backend, k, tokens):
    bias = backend.place(torch.arange(1, 17, dtype=torch.bfloat16))
    for op, a, b in (
        (mxfp8_gemm, mx(backend, (tokens, k)), mx(backend, (16, k))),
        (
            wvsplitk_gemm,
            fp8(backend, (tokens, k), block=(None, None)),
            fp8(backend, (16, k), block=(1, None)),
        ),
    ):
        b.codes.view(torch.uint8).zero_()
        for name in variants_for(backend, op, a, b):
            assert torch.equal(call(op, a, b, bias, variant=name), bias.expand(tokens, 16))


@pytest.mark.parametrize("shape", [(0, 5), (5, 0), (0, 0)])
def test_empty_results(backend, shape):
    a, b = (mx(backend, (rows, 64)) for rows in shape)
    assert call(mxfp8_gemm, a, b).shape == call(mxfp8_gemm, a, b, shuffled=True).shape == shape


def test_a_padded_weight_is_not_copied(backend):
    a, b = fp8(backend, (2, 512), block=(None, None)), fp8(backend, (64, 512), block=(1, None))
    b.codes = put(backend, b.codes.cpu(), (768, 1))
    operands = {"x": a.codes, "weight": b.codes, "x_scale": a.scale, "weight_scale": b.scale}
    assert not backend.is_gpu or re.search("stream_blocks|fp8_16x", explain(wvsplitk_gemm, **operands))
    assert workspace_size(wvsplitk_gemm, **operands) == 0
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        result = wvsplitk_gemm(**operands)
    assert sum(event.name == "aten::empty" for event in profile.events()) == 1
    assert_exact(result, a, b)


@pytest.mark.parametrize("seed", range(16))
def test_any_shapes_and_strides(backend, seed):
    rng = random.Random(seed)
    for _ in range(1 if backend.is_simulated else 12):
        is_mx, rows = rng.random() < 0.5, rng.choice([1, 7, 24, 131])
        leading = rng.choice([(1,), (5,), (19,), (2, 3), (2, 9), (2, 1, 2)])
        k = rng.choice([32, 96, 288] if is_mx else [1, 24, 144, 259])
        a_kind = rng.choice([*(NARROW if is_mx else FP8), "e4m3", "e4m3", "bf16", "fp16"])
        if is_mx:
            a, b = mx(backend, (*leading, k), a_kind), mx(backend, (rows, k), rng.choice([*NARROW, "e4m3"]))
        else:
            a = fp8(backend, (*leading, k), a_kind, rng.choice([(1, 128), (1, None)]))
            b = fp8(backend, (rows, k), rng.choice([*FP8, "e4m3"]), rng.choice([(128, 128), (1, None)]))
        for operand, name in ((a, "codes"), (b, "codes"), (a, "scale"), (b, "scale")):
            if (tensor := getattr(operand, name)) is not None and rng.random() < 0.4:
                strides = random_strides(rng, tensor.shape, aligned=rng.random() < 0.3)
                setattr(operand, name, put(backend, tensor.cpu(), strides, rng.choice([0, 1, 16])))
        bias = backend.place(integers(*rng.choice([(rows,), (leading[-1], rows), (1,)]), dtype=torch.float16))
        out = backend.blank(
            (*leading, rows), torch.float32, random_strides(rng, (*leading, rows), aligned=rng.random() < 0.5)
        )
        options = {"shuffled": rng.random() < 0.3, "split_k": rng.choice([None, None, 3]), "out": out}
        assert_exact(call(mxfp8_gemm if is_mx else blockscale_gemm, a, b, bias, **options, **F32), a, b, bias)
        assert_nothing_else_written(out)


@pytest.mark.parametrize("offset", [1, 2, 3])
def test_scales_at_any_byte_of_a_word(backend, offset):
    a, b = mx(backend, (17, 160)), mx(backend, (3, 160))
    b.scale = put(backend, b.scale.cpu(), (8, 1), offset)
    assert_exact(call(mxfp8_gemm, a, b, **F32), a, b)
    a, b = fp8(backend, (17, 272)), fp8(backend, (3, 272), block=(128, 128), scale_type=torch.bfloat16)
    b.scale = put(backend, b.scale.cpu(), None, offset)
    assert_exact(call(blockscale_gemm, a, b, **F32), a, b)


@few_and_many
def test_broadcast_rows(backend, tokens):
    a, b = mx(backend, (1, 64)), mx(backend, (1, 64))
    a, b = (
        Operand(*(part.expand(rows, -1) for part in (each.codes, each.scale, each.values)))
        for each, rows in ((a, tokens), (b, 20))
    )
    assert_exact(call(mxfp8_gemm, a, b), a, b)


@few_and_many
@pytest.mark.parametrize("far", ["a.codes", "a.scale", "b.codes", "b.scale"])
def test_offsets_past_32_bits(backend, far, tokens):
    operands = {"a": mx(backend, (tokens, 32)), "b": mx(backend, (3, 32))}
    operand, name = operands[far[0]], far[2:]
    near = getattr(operand, name)
    stride = -(-(2**32) // (len(near) - 1) // 16) * 16
    storage = backend.storage((len(near) - 1) * stride + near.shape[1], torch.uint8)
    setattr(
        operand,
        name,
        storage.as_strided(near.shape, (stride, 1)).copy_(near.view(torch.uint8)).view(near.dtype),
    )
    assert_exact(call(mxfp8_gemm, *operands.values()), *operands.values())


@few_and_many
def test_a_dirty_workspace_changes_nothing(backend, tokens):
    a, b = mx(backend, (tokens, 256), "fp16", exact=False), mx(backend, (9, 256), exact=False)
    size = workspace_size(mxfp8_gemm, a.codes, b.codes, None, b.scale, split_k=2)
    results = [
        call(mxfp8_gemm, a, b, split_k=2, workspace=backend.storage(size, torch.uint8).fill_(byte), **F32)
        for byte in (0, 255)
    ]
    assert torch.equal(*results)


@few_and_many
@pytest.mark.parametrize("kind", ["e4m3", "e5m2", "e2m1", "blocks", "rows", "bf16", "fp16"])
def test_a_preshuffled_weight_gives_the_same_result(backend, kind, tokens):
    if kind in ("blocks", "rows"):
        op, a, b = (
            blockscale_gemm,
            fp8(backend, (tokens, 144)),
            fp8(backend, (135, 144), block=(128, 128) if kind == "blocks" else (1, None)),
        )
    elif kind in ("bf16", "fp16"):
        op, a, b = wvsplitk_gemm, mx(backend, (tokens, 75), kind), mx(backend, (21, 75), kind)
    else:
        op, a, b = mxfp8_gemm, mx(backend, (tokens, 160)), mx(backend, (21, 160), kind)
    assert preshuffle(b.codes, b.scale).shape == b.codes.shape
    assert_exact(call(op, a, b, shuffled=True, **F32), a, b)


@pytest.mark.parametrize("a_kind", ["e4m3", "e4m3fnuz", "bf16"])
@pytest.mark.parametrize("scale_shape", [(2, 1), (256, 1), ()])
def test_a_preshuffled_weight_keeps_the_value_of_every_code(backend, a_kind, scale_shape):
    """gfx942 stores it as FNUZ, in which OCP's -0 is the NaN and OCP's NaNs are numbers."""
    codes, a = every_code("e4m3"), fp8(backend, (2, 32), a_kind)
    finite = codes.view(torch.uint8).masked_fill(codes.float().isnan(), 0x80).view(codes.dtype)
    for each in (finite, codes):
        b = Operand(put(backend, each), put(backend, torch.full(scale_shape, 0.5)), each.double() / 2)
        names = variants_for(backend, blockscale_gemm, a, b, shuffled=True)
        for name in {re.sub(r"_\d+x\d+", "", name): name for name in reversed(names)}.values():
            assert_exact(call(blockscale_gemm, a, b, shuffled=True, variant=name, **F32), a, b)


def test_a_preshuffled_weights_nan_and_minus_zero_reach_the_gradient_as_they_are(backend):
    codes = torch.tensor([[0x7F, 0x80, 0x38, 0xFF] * 4], dtype=torch.uint8).view(FP8["e4m3"])
    x = backend.normal(1, 16).requires_grad_()
    weight = preshuffle(put(backend, codes), put(backend, torch.ones(1)))
    wvsplitk_gemm(x, weight).sum().backward()
    torch.testing.assert_close(x.grad.cpu().float(), codes.float(), equal_nan=True)


@few_and_many
def test_the_kernel_for_any_strides_needs_no_split_to_be_named(backend, tokens):
    a, b = mx(backend, (tokens, 4096)), mx(backend, (3, 4096))
    b.codes = put(backend, b.codes.cpu(), (1, 3))
    assert_exact(call(mxfp8_gemm, a, b, **F32), a, b)


@pytest.mark.parametrize("kind", [*NARROW, "bf16", "fp16"])
def test_the_cpu_streams_a_long_weight_in_chunks(backend, kind):
    """Past a thread's 48 rows, with a short last chunk."""
    if backend.is_gpu:
        pytest.skip("GPUs have their own steps")
    if kind in ("bf16", "fp16"):
        op, a, b = wvsplitk_gemm, mx(backend, (6, 1077), kind), mx(backend, (101, 1077), kind)
    elif "fnuz" in kind:
        op, a, b = blockscale_gemm, fp8(backend, (6, 1072), kind), fp8(backend, (101, 1072), kind, (1, None))
    else:
        op, a, b = mxfp8_gemm, mx(backend, (6, 1184)), mx(backend, (101, 1184), kind)
        b.scale[50], b.scale[50, -1] = 18, 17  # only its last block is too small for the quick path
        b = mx_of(backend, b.codes, b.scale)
    for shuffled in (False, True):
        assert_exact(call(op, a, b, shuffled=shuffled, **F32), a, b)


def test_packed_types_may_be_named_or_be_bytes(backend):
    a, b = mx(backend, (2, 64), "e2m1"), mx(backend, (3, 64), "e2m1")
    result = mxfp8_gemm(
        a.codes.view(torch.float4_e2m1fn_x2), b.codes, a.scale, b.scale.view(torch.float8_e8m0fnu)
    )
    assert_exact(result, a, b)


def test_the_cpu_takes_float32_activations(backend):
    a, b = mx(backend, (5, 64), "fp32", exact=False), mx(backend, (7, 64), exact=False)
    if backend.is_gpu:
        with pytest.raises(
            TypeError, match="a is float32, but must be quantised, or bfloat16 or float16 on a GPU"
        ):
            call(mxfp8_gemm, a, b)
    else:
        assert_close(backend, call(mxfp8_gemm, a, b, **F32), mxfp8_gemm, a, b)


@pytest.mark.parametrize("shape", [(16, 4096, 7168), (129, 2880, 2880), (1500, 1000, 4096)])
def test_model_sized_products(backend, shape):
    if backend.device == "cpu":
        shape = [side // (32 if backend.is_gpu else 4) for side in shape[:2]] + [
            shape[2] // (256 if backend.is_gpu else 128) * 32
        ]
    tokens, rows, k = max(shape[0], 1), *shape[1:]
    for op, a, b in (
        (mxfp8_gemm, mx(backend, (tokens, k), exact=False), mx(backend, (rows, k), exact=False)),
        (
            blockscale_gemm,
            fp8(backend, (tokens, k), exact=False),
            fp8(backend, (rows, k), block=(128, 128), exact=False),
        ),
    ):
        assert_close(backend, call(op, a, b), op, a, b)
