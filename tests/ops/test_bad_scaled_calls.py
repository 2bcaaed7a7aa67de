"""What the scaled GEMMs and preshuffle refuse, and how they say so."""

import copy
import dataclasses
import pickle
import re

import pytest
import torch
from amdkern import blockscale_gemm, mxfp8_gemm, preshuffle, wvsplitk_gemm
from support.scaled import fp8, mx


def refuses(backend, op, operands, kind, message):
    out = backend.blank((4, 130), torch.bfloat16)
    with pytest.raises(kind, match=re.escape(message)):
        op(**{"out": out, **operands})
    assert out.isnan().all()


def arguments(a, b):
    return {"a": a.codes, "b": b.codes, "a_scale": a.scale, "b_scale": b.scale}


@pytest.mark.parametrize(
    ("name", "change", "kind", "message"),
    [
        ("a_scale", lambda t: t.T, ValueError, "a_scale has shape [8, 4], but must be [4, 8]"),
        ("b_scale", lambda t: t.flatten(), ValueError, "b_scale has shape [1040], but must be [130, 8]"),
        (
            "b_scale",
            lambda t: t.float(),
            TypeError,
            "b_scale is float32, but must be uint8 or float8_e8m0fnu, of shape [130, 8]",
        ),
        (
            "a_scale",
            lambda t: None,
            TypeError,
            "a_scale is None, but must be uint8 or float8_e8m0fnu, of shape [4, 8]",
        ),
        (
            "b_scale",
            lambda t: None,
            TypeError,
            "b_scale is None, but must be uint8 or float8_e8m0fnu, of shape [130, 8]",
        ),
        (
            "a",
            lambda t: t.bfloat16(),
            TypeError,
            "a_scale was given, but must be None: bfloat16 operands take no scale",
        ),
        ("b", lambda t: t.bfloat16(), TypeError, "b is bfloat16, but must be a float8 type, or uint8"),
        ("a", lambda t: t.view(torch.int16), TypeError, "a is int16, but must be quantised"),
        ("b", lambda t: t.view(torch.uint8), ValueError, "b_scale has shape [130, 8], but must be [130, 16]"),
        (
            "a",
            lambda t: t[:, :250],
            ValueError,
            "a has shape [4, 250], but its last axis must hold whole blocks of 32 bytes",
        ),
        ("a", lambda t: t[0, 0], ValueError, "a has shape [], but must be [..., K]"),
        ("b", lambda t: t[None], ValueError, "b has shape [1, 130, 256], but must be [N, K]"),
        ("bias", lambda t: t.new_ones(129), ValueError, "bias has shape [129], but must be [130]"),
        (
            "bias",
            lambda t: t.double(),
            TypeError,
            "bias is float64, but must be bfloat16, float16 or float32",
        ),
        ("out_dtype", lambda t: torch.float8_e4m3fn, TypeError, "out_dtype is float8_e4m3fn"),
        ("split_k", lambda t: 0, ValueError, "split_k is 0, but must be None, or an int from 1 to 8"),
        ("split_k", lambda t: 9, ValueError, "split_k is 9"),
        ("split_k", lambda t: 2.0, TypeError, "split_k is 2.0"),
        ("variant", lambda t: "fp8_64x128", ValueError, "variant is 'fp8_64x128', but"),
    ],
)
def test_bad_mx_calls(backend, name, change, kind, message):
    operands = {**arguments(mx(backend, (4, 256)), mx(backend, (130, 256))), "bias": backend.normal(130)}
    refuses(backend, mxfp8_gemm, {**operands, name: change(operands.get(name))}, kind, message)


WANTED_B = "[2, 3] for blocks of 128 x 128, [130] for each row, or [1]"
WANTED_A = "float32 of shape [4, 3] for blocks of 128, [4, 1] for each token, or [1]"


@pytest.mark.parametrize(
    ("name", "change", "kind", "message"),
    [
        ("b_scale", lambda t: t.T, ValueError, f"b_scale has shape [3, 2], but must be {WANTED_B}"),
        (
            "b_scale",
            lambda t: t.new_ones(130, 3),
            ValueError,
            f"b_scale has shape [130, 3], but must be {WANTED_B}",
        ),
        (
            "b_scale",
            lambda t: t.new_ones(2, 130),
            ValueError,
            f"b_scale has shape [2, 130], but must be {WANTED_B}",
        ),
        (
            "b_scale",
            lambda t: t.double(),
            TypeError,
            f"is float64, but must be float32, bfloat16, float16 or E8M0, of shape {WANTED_B}",
        ),
        ("b_scale", lambda t: None, TypeError, "b_scale is None, but must be float32"),
        ("a_scale", lambda t: t.T, ValueError, f"a_scale has shape [3, 4], but must be {WANTED_A}"),
        ("a_scale", lambda t: t.half(), TypeError, f"a_scale is float16, but must be {WANTED_A}"),
        ("a_scale", lambda t: None, TypeError, f"a_scale is None, but must be {WANTED_A}"),
        ("a", lambda t: t.view(torch.uint8), TypeError, "a is uint8, but must be a float8 type"),
        ("b", lambda t: t.view(torch.uint8), TypeError, "b is uint8, but must be a float8 type"),
        ("b", lambda t: t[:, :-1], ValueError, "b has 299 elements in a row, but must have 300 like a"),
    ],
)
def test_bad_block_scale_calls(backend, name, change, kind, message):
    operands = arguments(fp8(backend, (4, 300)), fp8(backend, (130, 300), block=(128, 128)))
    refuses(backend, blockscale_gemm, {**operands, name: change(operands[name])}, kind, message)


def test_wvsplitk_names_its_own_arguments(backend):
    x, weight = backend.normal(4, 64), fp8(backend, (130, 64), block=(1, None))
    operands = {"x": x, "weight": weight.codes}
    refuses(backend, wvsplitk_gemm, operands, TypeError, "weight is float8_e4m3fn, but weight_scale is None")
    refuses(
        backend,
        wvsplitk_gemm,
        {**operands, "weight_scale": weight.scale[:3]},
        ValueError,
        "[130] for each row",
    )
    refuses(backend, wvsplitk_gemm, {**operands, "x_scale": weight.scale[0]}, TypeError, "x_scale was given")


def test_out_may_not_overlap_a_scale(backend):
    operands = arguments(fp8(backend, (4, 64)), fp8(backend, (4, 64), block=(1, None)))
    out = backend.blank((4, 4), torch.float32)
    with pytest.raises(ValueError, match="b_scale"):
        blockscale_gemm(**{**operands, "b_scale": out[0]}, out=out, out_dtype=torch.float32)


def test_a_k_past_the_limit_is_refused_at_once(backend):
    a, b = (fp8(backend, (1, 1), block=(None, None)) for _ in "ab")
    with pytest.raises(ValueError, match=r"K is 1073741824, but may be 2\^29 at most"):
        blockscale_gemm(a.codes.expand(1, 2**30), b.codes.expand(1, 2**30), a.scale, b.scale)


def test_shuffled_and_plain_weights_cannot_be_confused(backend):
    a, b = mx(backend, (4, 256)), mx(backend, (130, 256))
    shuffled, blocks = preshuffle(b.codes, b.scale), fp8(backend, (130, 256), block=(128, 128))
    operands = {**arguments(a, b), "b": shuffled, "b_scale": None}
    refuses(
        backend, mxfp8_gemm, {**operands, "b_scale": b.scale}, TypeError, "a preshuffled weight holds its own"
    )
    refuses(backend, mxfp8_gemm, {**operands, "a": shuffled}, TypeError, "a is an object of type Preshuffled")
    refuses(
        backend,
        mxfp8_gemm,
        {**operands, "b": preshuffle(blocks.codes, blocks.scale)},
        ValueError,
        "preshuffled with MX scales",
    )
    refuses(
        backend,
        blockscale_gemm,
        {**operands, "a": backend.normal(4, 256), "a_scale": None},
        ValueError,
        "b_scale has shape",
    )
    refuses(
        backend,
        mxfp8_gemm,
        {
            **operands,
            "b": dataclasses.replace(
                shuffled, _unpacked=shuffled._unpacked._replace(layout=((300, 256), None, None, None))
            ),
        },
        ValueError,
        "not as preshuffle() left it",
    )
    with pytest.raises(TypeError, match="weight is an object of type Preshuffled"):
        preshuffle(shuffled)
    with pytest.raises(TypeError, match="cannot be stored"):
        pickle.dumps(shuffled)
    assert copy.deepcopy([shuffled])[0].shape == (130, 256)


def test_preshuffle_checks_scales_as_the_gemms_do(backend):
    b = mx(backend, (130, 256), "e2m1")
    with pytest.raises(ValueError, match=re.escape("scale has shape [130, 4], but must be [130, 8]")):
        preshuffle(b.codes, b.scale[:, :4])
    with pytest.raises(TypeError, match="scale is None"):
        preshuffle(mx(backend, (130, 256)).codes)
    with pytest.raises(TypeError, match="scale was given, but must be None"):
        preshuffle(backend.normal(4, 8), b.scale)
