"""Quantised torch weights as checkpoints store them: which kind they are, and their values by torch alone."""

import torch

from amdkern._quantize import quantize_block, quantize_mx

MX_BLOCK, SCALE_BLOCK = 32, 128
FORMATS = ("mxfp8", "mxfp8_e5m2", "mxfp4", "fp8_block")

_FP4_VALUES = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)


def is_fp4(weight: torch.Tensor) -> bool:
    return weight.dtype is torch.uint8 or "float4" in str(weight.dtype)


def is_e8m0(scale: torch.Tensor) -> bool:
    return scale.dtype is torch.uint8 or "e8m0" in str(scale.dtype)


def is_mx(weight: torch.Tensor, scale: torch.Tensor) -> bool:
    return is_fp4(weight) or (
        is_e8m0(scale) and scale.shape == (*weight.shape[:-1], weight.shape[-1] / MX_BLOCK)
    )


def quantize(weight: torch.Tensor, format: str, rounding: str) -> tuple[torch.Tensor, torch.Tensor]:
    if format not in FORMATS:
        raise ValueError(f"format is {format!r}, but must be one of {', '.join(FORMATS)}")
    if format == "fp8_block":
        return quantize_block(weight, (SCALE_BLOCK, SCALE_BLOCK))
    return quantize_mx(weight, format, rounding=rounding)


def _codes(weight: torch.Tensor) -> torch.Tensor:
    if not is_fp4(weight):
        return weight.float()
    packed = weight.view(torch.uint8).int()
    values = torch.tensor(
        [*_FP4_VALUES, *(-value for value in _FP4_VALUES)], dtype=torch.float32, device=weight.device
    )
    return values[torch.stack((packed & 15, packed >> 4), -1).flatten(-2)]


def _factors(scale: torch.Tensor) -> torch.Tensor:
    if not is_e8m0(scale):
        return scale.float()
    exponents = scale.view(torch.uint8).float()
    return torch.where(exponents == 255, torch.nan, torch.exp2(exponents - 127))


def dequantize(weight: torch.Tensor, scale: torch.Tensor, block_rows: int = SCALE_BLOCK) -> torch.Tensor:
    """A matrix in float32. This is slow, and is for the calls that torch must see."""
    codes, factors = _codes(weight), _factors(scale)
    rows, k = codes.shape
    if is_mx(weight, scale):
        return codes * factors.repeat_interleave(MX_BLOCK, 1)
    if factors.numel() == 1 or factors.shape in ((rows,), (rows, 1)):
        return codes * factors.reshape(-1, 1)
    return codes * factors.repeat_interleave(block_rows, 0)[:rows].repeat_interleave(SCALE_BLOCK, 1)[:, :k]
