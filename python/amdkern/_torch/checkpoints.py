"""Quantised torch tensors as checkpoints store them: which kind they are, and their values by torch alone."""

import torch
import torch.nn.functional as F

from amdkern._api.quantize import quantize_block, quantize_mx

MX_BLOCK, SCALE_BLOCK = 32, 128
FORMATS = ("mxfp8", "mxfp8_e5m2", "mxfp4", "fp8_block")

_FP4_VALUES = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)


def is_fp4(weight: torch.Tensor) -> bool:
    return weight.dtype in (torch.uint8, torch.int8) or "float4" in str(weight.dtype)


def row_length(weight: torch.Tensor) -> int:
    return weight.shape[-1] * (2 if is_fp4(weight) else 1)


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


def nibbles(packed: torch.Tensor) -> torch.Tensor:
    """As uint8, the low one of each byte first."""
    packed = packed.view(torch.uint8)
    return torch.stack((packed & 15, packed >> 4), -1).flatten(-2)


def code_values(weight: torch.Tensor) -> torch.Tensor:
    if not is_fp4(weight):
        return weight.float()
    values = torch.tensor(
        [*_FP4_VALUES, *(-value for value in _FP4_VALUES)], dtype=torch.float32, device=weight.device
    )
    return values[nibbles(weight).int()]


def scale_values(scale: torch.Tensor) -> torch.Tensor:
    if not is_e8m0(scale):
        return scale.float()
    exponents = scale.view(torch.uint8).float()
    return torch.where(exponents == 255, torch.nan, torch.exp2(exponents - 127))


def block_count(length: int, block: int = SCALE_BLOCK) -> int:
    return (length + block - 1) // block


def dequantize(weight: torch.Tensor, scale: torch.Tensor, block_rows: int = SCALE_BLOCK) -> torch.Tensor:
    """A matrix in float32. This is slow, and is for the calls that torch must see."""
    codes, factors = code_values(weight), scale_values(scale)
    rows, k = codes.shape
    if is_mx(weight, scale):
        return codes * factors.repeat_interleave(MX_BLOCK, 1)
    if factors.shape == (block_count(rows, block_rows), block_count(k)):
        down = factors.repeat_interleave(block_rows, 0)[:rows]
        return codes * down.repeat_interleave(SCALE_BLOCK, 1)[:, :k]
    if factors.numel() == 1 or factors.shape in ((rows,), (rows, 1), (1, rows)):
        return codes * factors.reshape(-1, 1)
    raise ValueError(f"a scale of shape {list(scale.shape)} does not fit data of shape {list(weight.shape)}")


def _mx_scale(peak: torch.Tensor, largest: float) -> torch.Tensor:
    """By the rounding "rceil_nan"."""
    (mantissa, exponent), (top_mantissa, top_exponent) = peak.frexp(), peak.new_full((), largest).frexp()
    scale = torch.exp2((exponent - top_exponent + (mantissa > top_mantissa)).clamp(min=-127).float())
    return torch.where(peak < 1.75 * 2.0**127, scale, torch.nan)


def _nearest_fp4(values: torch.Tensor) -> torch.Tensor:
    step = torch.where(values.abs() < 2, 0.5, torch.where(values.abs() < 4, 1.0, 2.0))
    return (values / step).round() * step


def _round_tokens(x: torch.Tensor, is_int8: bool, static_scale: torch.Tensor | None) -> torch.Tensor:
    peak = x.abs().amax(-1, keepdim=True)
    scale = (peak / peak.new_full((), 127 if is_int8 else 448)).clamp(min=2.0**-126)
    if static_scale is not None:
        scale = torch.where(peak.isnan(), peak, static_scale.float().reshape(()))
    if is_int8:
        return (x / scale).round().clamp(-128, 127) * scale
    return (x / scale).clamp(-448, 448).to(torch.float8_e4m3fn).float() * scale


def round_activations(x: torch.Tensor, format: str, static_scale: torch.Tensor | None = None) -> torch.Tensor:
    """In float32, the values that quantize_activations gives x. Gradients pass straight through."""
    if format == "int8" or static_scale is not None:
        x = x.float()
        return _round_tokens(x.detach(), format == "int8", static_scale) + (x - x.detach())
    x, k, block = x.float(), x.shape[-1], SCALE_BLOCK if format == "fp8_block" else MX_BLOCK
    blocks = F.pad(x.detach(), (0, -k % block)).reshape(*x.shape[:-1], block_count(k, block), block)
    peak = blocks.abs().amax(-1, keepdim=True)
    if format == "fp8_block":  # a GPU would multiply by a plain number's inverse
        scale = (peak / peak.new_full((), 448)).clamp(min=2.0**-126)
    else:
        scale = _mx_scale(peak, 6 if format == "mxfp4" else 448)
    if format == "mxfp4":
        codes = _nearest_fp4(blocks / scale)
    else:
        codes = (blocks / scale).clamp(-448, 448).to(torch.float8_e4m3fn).float()
    rounded: torch.Tensor = (codes * scale).flatten(-2)[..., :k]
    return rounded + (x - x.detach())
