"""The calls that variants.json and tuning.json are about. Both the old code and today's run this file."""

import itertools
from collections.abc import Iterator
from typing import Any

import amdkern
import torch

Call = tuple[str, tuple[Any, ...], dict[str, Any]]  # an operation's name, its arguments and its keywords

CODES = {
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
    "e4m3": torch.float8_e4m3fn,
    "e4m3fnuz": torch.float8_e4m3fnuz,
    "e5m2": torch.float8_e5m2,
    "fp4": torch.uint8,
}
K = 512


def zeros(*shape: int, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    return torch.zeros(shape, dtype=dtype)


def operand(codes: str, scaling: str, *rows: int, block_rows: int = 1) -> tuple[torch.Tensor, Any]:
    data = zeros(*rows, K // 2 if codes == "fp4" else K, dtype=CODES[codes])
    if data.itemsize == 2:
        return data, None
    if scaling == "mx":
        return data, zeros(*rows, K // 32, dtype=torch.uint8)
    if scaling == "block":
        return data, torch.ones(*rows[:-1], rows[-1] // block_rows, K // 128)
    return data, torch.ones(*rows, 1)


def weight(codes: str, scaling: str, is_shuffled: bool, *rows: int) -> tuple[Any, Any]:
    data, scale = operand(codes, scaling, *rows, block_rows=128)
    return (amdkern.preshuffle(data, scale), None) if is_shuffled else (data, scale)


def gemms() -> Iterator[tuple[str, Call]]:
    for codes, tokens in itertools.product(("bf16", "fp16"), (4, 64)):
        x, w = (zeros(rows, K, dtype=CODES[codes]) for rows in (tokens, 256))
        yield f"gemm {codes} {tokens} tokens", ("wvsplitk_gemm", (x, w), {})


def scaled_gemms() -> Iterator[tuple[str, Call]]:
    narrow = "e4m3", "e5m2", "fp4"
    pairs = [("mx", a, b) for a in ("bf16", *narrow) for b in narrow] + [("mx", "fp16", "e4m3")]
    for scaling in ("block", "row"):
        pairs += [
            (scaling, "bf16", "e4m3"),
            *((scaling, each, each) for each in ("e4m3", "e4m3fnuz", "e5m2")),
        ]
    for (scaling, a_codes, b_codes), is_shuffled in itertools.product(pairs, (False, True)):
        (a, a_scale), (b, b_scale) = operand(a_codes, scaling, 64), weight(b_codes, scaling, is_shuffled, 256)
        op = "mxfp8_gemm" if scaling == "mx" else "blockscale_gemm"
        yield (
            f"{scaling} {a_codes} by {b_codes}{' shuffled' * is_shuffled}",
            (op, (a, b, a_scale, b_scale), {}),
        )
    (a, a_scale), (b, b_scale) = operand("e4m3", "mx", 4), operand("e4m3", "mx", 256)
    yield "mx decode, split", ("mxfp8_gemm", (a, b, a_scale, b_scale), {"split_k": 2})
    for codes in ("bf16", "fp16"):
        x, w = (zeros(rows, K, dtype=CODES[codes]) for rows in (4, 256))
        yield f"gemm {codes} shuffled", ("wvsplitk_gemm", (x, amdkern.preshuffle(w)), {})


def experts() -> Iterator[tuple[str, Call]]:
    routes = torch.ones(32, 2), zeros(32, 2, dtype=torch.int32)
    offsets = zeros(2, dtype=torch.int32)
    kinds = (
        ("bf16", "no"),
        ("e4m3", "mx"),
        ("fp4", "mx"),
        ("e4m3", "block"),
        ("e4m3fnuz", "block"),
        ("e4m3", "row"),
    )
    for (codes, scaling), is_shuffled in itertools.product(kinds, (False, True)):
        (w1, w1_scale), (w2, w2_scale) = (weight(codes, scaling, is_shuffled, 2, n) for n in (2 * K, K))
        name, x = f"{scaling} scales {codes}{' shuffled' * is_shuffled}", zeros(32, K)
        yield f"grouped {name}", ("grouped_gemm", (x, w2, offsets), {"weight_scale": w2_scale})
        for quantizes in (False, True) if scaling in ("mx", "block") else (False,):
            options = {"w1_scale": w1_scale, "w2_scale": w2_scale, "quantize_activations": quantizes}
            yield f"moe {name}{' quantised' * quantizes}", ("moe_gemm", (x, w1, w2, *routes), options)
    ungated = zeros(32, K), zeros(2, K, K), zeros(2, K, K), *routes
    yield "moe ungated", ("moe_gemm", ungated, {"activation": "relu2_no_mul"})


def convolutions() -> Iterator[tuple[str, Call]]:
    layers = {"3x3": (64, 64, 3, 1), "odd": (24, 64, 3, 1), "1x1": (64, 64, 1, 1), "first": (3, 64, 3, 1)}
    layers["depthwise"] = 16, 16, 3, 16
    for (name, (channels, filters, taps, groups)), is_last in itertools.product(
        layers.items(), (False, True)
    ):
        layout = torch.channels_last if is_last else torch.contiguous_format
        shapes = (2, channels, 16, 16), (filters, channels // groups, taps, taps)
        operands = tuple(zeros(*shape).contiguous(memory_format=layout) for shape in shapes)
        options = {"padding": taps // 2, "groups": groups}
        yield f"conv2d {name}{' channels-last' * is_last}", ("conv2d", operands, options)
    yield (
        "conv1d",
        ("conv1d", (zeros(2, 64, 40).half(), zeros(32, 64, 3).half()), {"stride": 2, "dilation": 3}),
    )
    yield "conv3d", ("conv3d", (zeros(1, 64, 4, 6, 8), zeros(32, 64, 1, 3, 2)), {"padding": "same"})
    fp8 = zeros(1, 64, 8, 8), zeros(32, 64, 3, 3, dtype=CODES["e4m3"])
    yield "conv2d fp8", ("conv2d", fp8, {"weight_scale": torch.ones(32)})


PROBLEMS = dict(itertools.chain(gemms(), scaled_gemms(), experts(), convolutions()))

# Between them, their keys have every field that a key can have.
TUNED = (
    "gemm bf16 4 tokens",
    "gemm fp16 64 tokens",
    "mx bf16 by fp4 shuffled",
    "mx e5m2 by e4m3",
    "mx decode, split",
    "block e4m3fnuz by e4m3fnuz",
    "row e4m3 by e4m3",
    "grouped mx scales e4m3",
    "moe no scales bf16",
    "moe mx scales fp4 quantised",
    "moe block scales e4m3 shuffled quantised",
    "moe ungated",
    "conv1d",
    "conv2d 3x3 channels-last",
    "conv2d depthwise",
    "conv2d fp8",
    "conv3d",
)
