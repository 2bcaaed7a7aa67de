"""The shapes that the benchmarks time, and that `amdkern profile suite` times on any card."""

from collections.abc import Callable
from functools import partial

from amdkern.profiler.case import Case
from amdkern.profiler.convolutions import Conv2d
from amdkern.profiler.experts import Moe
from amdkern.profiler.gemms import Blockscale, Mxfp8, Wvsplitk
from amdkern.profiler.layouts import Col2im, Im2col, Permute
from amdkern.profiler.products import Contract, Gemm
from amdkern.profiler.quantizers import DequantizeMx, QuantizeBlock, QuantizeMx, QuantizeTokens
from amdkern.profiler.survey import draw_survey
from amdkern.profiler.transposed import BackwardData, BackwardWeight

# K and N. The first are Qwen3-4B's and Llama-3-8B's layers.
_DECODE = ((2560, 3840), (2560, 2560), (2560, 19456), (9728, 2560), (2560, 151936), (4096, 128256))
_SMALL = ((7168, 256), (896, 4864))
_DENSE = ((4096, 4096), (2560, 19456), (9728, 2560))

# Those of 50 million elements or more, of Llama-3-8B and -70B.
_LARGE = ((4096, 14336), (14336, 4096), (8192, 8192), (8192, 28672))

# M, N and K.
_SCALED = ((16, 8192, 8192), (128, 8192, 8192), (4096, 4096, 4096), (8192, 8192, 8192))

# N, C, H = W, K, the filter's side and the stride.
_SQUARES = tuple((1, 128, side, 128, 3, 1) for side in (16, 32, 64, 128, 256, 512, 1024))
_LAYERS = (
    (32, 3, 224, 64, 7, 2),
    (32, 64, 56, 64, 3, 1),
    (32, 256, 56, 64, 1, 1),
    (32, 256, 14, 256, 3, 1),
    (1, 512, 128, 512, 3, 1),
    (2, 1280, 32, 1280, 3, 1),
)
_POINTWISE = ((32, 64, 56, 256, 1, 1), (8, 64, 112, 256, 1, 1), (32, 128, 28, 512, 1, 1))
_DEPTHWISE = ((32, 144, 56, 144, 3, 1), (32, 96, 112, 96, 3, 2), (32, 384, 14, 384, 3, 1))

# N, C, H = W, K, the stride and the groups, of 3x3 filters.
_TRAINED = (
    (32, 64, 56, 64, 1, 1),
    (32, 256, 14, 256, 1, 1),
    (32, 128, 56, 128, 2, 1),
    (1, 512, 128, 512, 1, 1),
    (4, 6144, 28, 6144, 1, 32),
)

# The batch, M, N and K.
_BATCHED = ((128, 16, 512, 128), (64, 1024, 1024, 64), (16, 4096, 4096, 4096))

# Experts, top-k, H and I: Qwen3-30B, one rank of eight of DeepSeek-V3, and Mixtral.
_EXPERTS = ((128, 8, 2048, 768), (256, 8, 7168, 256), (8, 2, 4096, 14336))


def _linears(shapes: tuple[tuple[int, int], ...], *tokens: int) -> list[Case]:
    return [Wvsplitk(m=m, n=n, k=k) for k, n in shapes for m in tokens]


def _quantized_linears(*tokens: int) -> list[Case]:
    kinds: list[Callable[..., Case]] = [
        Blockscale,
        *(partial(Mxfp8, b_format=format) for format in ("mxfp8", "mxfp4")),
    ]
    return [kind(m=m, n=n, k=k, a_format="none") for kind in kinds for k, n in _LARGE for m in tokens]


def _described_linears(*tokens: int) -> list[Case]:
    kinds = (("int4", 128), ("int4", 32), ("int8", 0), ("nvfp4", 0))
    return [
        Wvsplitk(m=m, n=n, k=k, format=format, group=group)
        for format, group in kinds
        for k, n in _LARGE
        for m in tokens
    ]


def _convolutions(
    layers: tuple[tuple[int, ...], ...], depthwise: bool = False, bias: bool = True
) -> list[Case]:
    return [
        Conv2d.square(layer, groups=layer[1] if depthwise else 1, layout=layout, bias=bias)
        for layer in layers
        for layout in ("nchw", "nhwc")
    ]


def _gradients(kind: Callable[..., Case]) -> list[Case]:
    return [
        kind(
            batch=batch,
            channels=channels,
            filters=filters,
            size=(side, side),
            stride=(stride,),
            padding=(1,),
            groups=groups,
            layout=layout,
        )
        for batch, channels, side, filters, stride, groups in _TRAINED
        for layout in ("nchw", "nhwc")
    ]


def _expert_layers(format: str, *tokens: int) -> list[Case]:
    return [
        Moe(
            tokens=count,
            experts=experts,
            top_k=top_k,
            hidden=hidden,
            intermediate=intermediate,
            format=format,
        )
        for experts, top_k, hidden, intermediate in _EXPERTS
        for count in tokens
    ]


SUITES: dict[str, list[Case]] = {
    "decode": _linears(_DECODE, 1, 4, 16),
    "small_decode": _linears(_SMALL, 1, 4, 16),
    "batches": _linears(_DECODE, 24, 32, 48, 64),
    "quantized_decode": _quantized_linears(1, 4, 16),
    "quantized_batches": _quantized_linears(24, 32, 48, 64),
    "formats_decode": _described_linears(1, 4, 8, 16),
    "formats_prefill": [
        *_described_linears(4096),
        *(Wvsplitk(m=4096, n=n, k=k, format="int8", quantize_activations=True) for k, n in _LARGE),
    ],
    "dense": _linears(_DENSE, 32, 256, 4096),
    "products": [
        *(Gemm(m=4096, n=4096, k=4096, layout=layout) for layout in ("nn", "nt", "tn", "tt")),
        *(Gemm(batch=batch, m=m, n=n, k=k, layout="nt") for batch, m, n, k in _BATCHED),
        Contract(equation="akbl,lckd->abcd", sizes=(64,)),
        *(Gemm(m=4096, n=4096, k=4096, layout="nt", dtype=dtype) for dtype in ("int8", "fp32", "fp64")),
    ],
    "backward_data": _gradients(BackwardData),
    "backward_weight": _gradients(BackwardWeight),
    "rearrange": [
        *(kind(batch=32, channels=128, size=(56, 56), padding=(1,)) for kind in (Im2col, Col2im)),
        Permute(shape=(512, 512, 512)),
    ],
    "conv_squares": _convolutions(_SQUARES),
    "conv_no_bias": _convolutions(_SQUARES, bias=False),
    "conv_layers": _convolutions(_LAYERS),
    "pointwise": [Conv2d.square(layer) for layer in _POINTWISE],
    "depthwise": _convolutions(_DEPTHWISE, depthwise=True),
    "mx": [Mxfp8(m=m, n=n, k=k, b_format=format) for m, n, k in _SCALED for format in ("mxfp8", "mxfp4")],
    "blockscale": [Blockscale(m=m, n=n, k=k) for m, n, k in _SCALED],
    "moe": _expert_layers("", 1, 32, 512, 4096),
    "moe_quantized": _expert_layers("fp8_block", 32, 4096) + _expert_layers("mxfp4", 32, 4096),
    "survey": draw_survey(),
    "cpu": _linears(_DECODE[:4], 1, 4, 16) + _convolutions(_SQUARES[2:4]),
    "cpu_formats": [
        Wvsplitk(m=1, n=n, k=k, format=format) for format in ("int4", "int8", "nvfp4") for k, n in _DECODE[:4]
    ],
    "quantize": [
        *(
            kind(m=8192, k=8192, format=format)
            for kind in (QuantizeMx, DequantizeMx)
            for format in ("mxfp8", "mxfp4")
        ),
        *(QuantizeBlock(m=8192, k=8192, block_rows=rows) for rows in (1, 128)),
        *(QuantizeTokens(m=8192, k=8192, format=format) for format in ("fp8", "int8")),
    ],
}
