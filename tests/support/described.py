"""Operands for plans, which read no data."""

import torch

from support.foreign import Foreign


def described(*shape, layout=torch.contiguous_format, dtype=torch.bfloat16):
    """Strides and a shape, with memory for only a few elements: a plan reads none."""
    strides = torch.empty(shape, device="meta", memory_format=layout).stride()
    return Foreign(torch.empty(16, dtype=dtype), shape=shape, strides=strides)
