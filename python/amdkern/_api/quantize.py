"""Conversions to and from the scaled 8- and 4-bit formats."""

from collections.abc import Sequence
from typing import Any

from amdkern import _C
from amdkern._api.libraries import default_dtype_name, dtype_name
from amdkern._api.operations import operation


@operation
def quantize_mx(
    x: Any, format: str = "mxfp8", *, rounding: str = "rceil", stream: int | None = None
) -> tuple[Any, Any]:
    """Quantise to an OCP microscaling format, in which 32 elements share a power of two.

    Args:
        x: [..., K] in bfloat16, float16 or float32, with any strides. K is a multiple of 32.
        format: "mxfp8" (e4m3), "mxfp8_e5m2" or "mxfp4".
        rounding: How a scale is chosen: "rceil", under which nothing saturates; "floor" or "even"; or
            "rceil_nan", which for activations also turns an infinity's block into NaN.
        stream: An integer handle. By default, the current stream of x's library.

    Returns:
        The data: fp8 [..., K], or for mxfp4 uint8 [..., K / 2] with the low nibble first. Then the scales:
        uint8 [..., K / 32], each worth 2 ** (byte - 127). A block that holds a NaN gets 255.
    """
    quantized: tuple[Any, Any] = _C.quantize_mx(x, format, rounding, stream)
    return quantized


@operation
def dequantize_mx(data: Any, scale: Any, *, out_dtype: Any = None, stream: int | None = None) -> Any:
    """Return data times its scales as [..., K], rounded once to `out_dtype`.

    That is bfloat16 by default, or float32 in a library that lacks it. The type of `data` decides its format:
    any e4m3 or e5m2, or packed fp4 as uint8, int8 or float4_e2m1fn_x2.
    `scale` is [..., K / 32], in uint8 or float8_e8m0fnu.
    """
    name = default_dtype_name(data) if out_dtype is None else dtype_name(out_dtype)
    return _C.dequantize_mx(data, scale, name, stream)


@operation
def quantize_block(
    x: Any, block: Sequence[int] = (1, 128), *, out_dtype: Any = None, stream: int | None = None
) -> tuple[Any, Any]:
    """Quantise x, [..., rows, K], to float8_e4m3fn with a float32 scale for each block.

    `block` is (1, 128) for activations and (128, 128) for weights, and may have any height. Blocks at the
    edges are partial. Returns the data and the scales, [..., ceil(rows / block[0]), ceil(K / 128)], whose
    product is near x. It is the same with `out_dtype` float8_e4m3fnuz, which gfx942 multiplies fastest.
    """
    name = None if out_dtype is None else dtype_name(out_dtype)
    quantized: tuple[Any, Any] = _C.quantize_block(x, block, name, stream)
    return quantized


@operation
def quantize_tokens(
    x: Any, scale: Any = None, *, out_dtype: Any = None, stream: int | None = None
) -> tuple[Any, Any]:
    """Quantise x, [..., K], with a float32 scale for each token.

    Args:
        scale: A checkpoint's static scale: one float, on x's device. Values past its range saturate. By
            default a token's largest magnitude sets its scale.
        out_dtype: float8_e4m3fn, which is the default; float8_e4m3fnuz, for the same values; or int8.

    Returns:
        The data and the scales, [..., 1], whose product is near x. A token with a NaN gets a NaN scale.
    """
    name = None if out_dtype is None else dtype_name(out_dtype)
    quantized: tuple[Any, Any] = _C.quantize_tokens(x, scale, name, stream)
    return quantized
