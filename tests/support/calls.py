"""A small call of every operation, and of every kind of pass."""

import amdkern
import torch
from amdkern import Quantized, preshuffle

FP8 = torch.float8_e4m3fn


def calls_on(device):
    """By name: the function, its arguments and its keywords."""

    def zeros(*shape, dtype=torch.bfloat16):
        return torch.zeros(shape, dtype=dtype, device=device)

    def mx(*shape):
        return zeros(*shape, dtype=FP8), zeros(*shape[:-1], shape[-1] // 32, dtype=torch.uint8) + 127

    def routes(tokens):
        return zeros(tokens, 2, dtype=torch.float32), zeros(tokens, 2, dtype=torch.int32)

    def last(tensor):
        return tensor.contiguous(memory_format=torch.channels_last)

    x, weight = zeros(40, 256), zeros(24, 256)
    (a, a_scale), (b, b_scale) = mx(40, 256), mx(32, 256)
    ones = zeros(1, 2, dtype=torch.float32) + 1
    experts = zeros(2, 64, 64), zeros(2, 64, 32)
    mx_experts = Quantized(*mx(2, 64, 64), "mxfp8"), Quantized(*mx(2, 64, 32), "mxfp8")
    int4 = Quantized(
        zeros(24, 128, dtype=torch.uint8), zeros(24, 2), "int4", zero=zeros(24, 2, dtype=torch.uint8)
    )
    int8 = Quantized(zeros(24, 256, dtype=torch.int8), zeros(24), "int8")
    return {
        "decode": (amdkern.wvsplitk_gemm, (x[:2], weight), {}),
        "decode, off alignment": (amdkern.wvsplitk_gemm, (x[:2, 1:129], weight[:, :128]), {}),
        "decode, in runs": (amdkern.wvsplitk_gemm, (x.view(4, 10, 256)[:2, :3], weight), {}),
        "no tokens": (amdkern.wvsplitk_gemm, (x[:0], weight), {}),
        "dense": (amdkern.wvsplitk_gemm, (x, weight, zeros(24)), {"out": zeros(24, 40).T}),
        "linear": (amdkern.linear, (x[:1], weight), {}),
        "linear, by torch": (amdkern.linear, (x, weight), {}),
        "quantised weight": (amdkern.wvsplitk_gemm, (x[:2], Quantized(b, b_scale, "mxfp8")), {}),
        "preshuffled weight": (amdkern.mxfp8_gemm, (x[:2], preshuffle(b, b_scale), None, None), {}),
        "mxfp8, split": (amdkern.mxfp8_gemm, (a, b, a_scale, b_scale), {"split_k": 2}),
        "blockscale": (amdkern.blockscale_gemm, (a, b, ones.expand(40, 2), ones), {}),
        "conv1d": (amdkern.conv1d, (zeros(1, 8, 16), zeros(8, 1, 3)), {"groups": 8, "padding": 1}),
        "conv2d": (amdkern.conv2d, (last(zeros(1, 16, 5, 5)), last(zeros(32, 16, 3, 3))), {}),
        "conv2d, packed": (amdkern.conv2d, (zeros(3, 10, 5, 5), zeros(32, 10, 3, 3)), {}),
        "conv3d": (amdkern.conv3d, (zeros(1, 2, 3, 3, 3), zeros(4, 2, 2, 2, 2)), {}),
        "conv_transpose1d": (amdkern.conv_transpose1d, (zeros(1, 8, 9), zeros(8, 8, 4), zeros(8), 2, 1), {}),
        "conv_transpose2d": (amdkern.conv_transpose2d, (zeros(1, 3, 4, 4), zeros(3, 5, 1, 3), None, 2), {}),
        "conv_transpose3d": (amdkern.conv_transpose3d, (zeros(2, 2, 2, 2), zeros(2, 2, 2, 2, 2)), {}),
        "conv_backward_data": (
            amdkern.conv_backward_data,
            ((1, 8, 6), zeros(4, 8, 3), zeros(1, 4, 2), 2),
            {},
        ),
        "conv_backward_weight": (
            amdkern.conv_backward_weight,
            (zeros(2, 8, 6), (4, 8, 3), zeros(2, 4, 4)),
            {},
        ),
        "conv2d, in fp32": (amdkern.conv2d, (zeros(1, 4, 5, 5).float(), zeros(8, 4, 3, 3).float()), {}),
        "gemm": (amdkern.gemm, (x, weight.T, zeros(24)), {"alpha": 2, "activation": "relu"}),
        "gemm, in fp64 and split": (amdkern.gemm, (x.double(), weight.double().T), {"split_k": 2}),
        "contract, staged": (amdkern.contract, ("akb,ck->cab", x.view(40, 32, 8), weight[:, :32]), {}),
        "gated": (amdkern.wvsplitk_gemm, (x, int4), {"activation": amdkern.Activation("silu")}),
        "moe, one token": (amdkern.moe_gemm, (zeros(1, 64), *experts, *routes(1)), {}),
        "moe, sorted and quantised": (
            amdkern.moe_gemm,
            (zeros(20, 64), *mx_experts, *routes(20)),
            {"quantize_activations": True},
        ),
        "grouped": (amdkern.grouped_gemm, (zeros(8, 64), experts[0], zeros(2, dtype=torch.int32) + 4), {}),
        "route": (amdkern.route, (x, 4), {"bias": x[0]}),
        "quantize_mx": (amdkern.quantize_mx, (x,), {}),
        "dequantize_mx": (amdkern.dequantize_mx, (a, a_scale), {}),
        "quantize_block": (amdkern.quantize_block, (x, (128, 128)), {}),
        "quantize_tokens": (amdkern.quantize_tokens, (x,), {"out_dtype": torch.int8}),
        "int4": (amdkern.wvsplitk_gemm, (x[:2], int4), {}),
        "int8 by int8": (
            amdkern.wvsplitk_gemm,
            (zeros(40, 256, dtype=torch.int8), int8),
            {"x_scale": ones[:, 0]},
        ),
        "quantize": (amdkern.quantize, (x, "int4"), {}),
        "quantize, by matrix": (amdkern.quantize, (zeros(130, 32), "nvfp4"), {}),
        "dequantize": (amdkern.dequantize, (int4,), {}),
        "permute": (amdkern.permute, (x, (1, 0)), {}),
        "im2col": (amdkern.im2col, (zeros(2, 3, 5, 5), 3), {}),
        "col2im": (amdkern.col2im, (zeros(2, 27, 9), 5, 3), {}),
        "preshuffle": (preshuffle, mx(2, 16, 64), {}),
    }


NAMES = list(calls_on("meta"))
