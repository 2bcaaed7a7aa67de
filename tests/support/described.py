"""Operands for plans, which read no data."""

import torch

from support.foreign import Foreign


def described(*shape, layout=torch.contiguous_format, dtype=torch.bfloat16):
    """Strides and a shape, with memory for only a few elements: a plan reads none."""
    strides = torch.empty(shape, device="meta", memory_format=layout).stride()
    return Foreign(torch.empty(16, dtype=dtype), shape=shape, strides=strides)


def described_mx(dtype, *shape):
    """Codes and scales. uint8 stands for fp4, and bf16 has no scales."""
    *rows, k = shape
    scale = None if dtype == torch.bfloat16 else described(*rows, k // 32, dtype=torch.uint8)
    return described(*rows, k // 2 if dtype == torch.uint8 else k, dtype=dtype), scale
