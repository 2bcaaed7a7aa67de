"""Weights in Quantized's formats, with a scale and a zero point for each group, and their values."""

import re
from dataclasses import dataclass

import torch
from amdkern import Quantized, quantize

from buildlib import tables
from support.scaled import FP4_VALUES, FP8, e8m0_values, mx, needs_quantized, put

E4M3 = torch.float8_e4m3fn


def packed(nibbles):
    return (nibbles[..., ::2] | nibbles[..., 1::2] << 4).to(torch.uint8)


def aligned(backend, codes):
    """Rows start at whole pieces, and have bytes of all ones between them."""
    strides = [1, (codes.shape[-1] * codes.itemsize // 16 + 1) * 16 // codes.itemsize]
    strides += [strides[1] * codes.shape[-2]] * (codes.dim() - 2)
    return put(backend, codes, strides[::-1])


def spread(factors, block, parts, k):
    """A side of None spans the part."""
    rows, first = [], 0
    for part in parts:
        height = block[0] or part
        rows += [first + row // height for row in range(part)]
        first += -(-part // height)
    return factors[..., rows, :][..., torch.arange(k) // (block[1] or max(k, 1))]


def weight_of(
    backend,
    format,
    *shape,
    block=None,
    parts=None,
    scale_type=torch.float32,
    has_zero=True,
    exact=True,
    fp8="e4m3",
    most=None,
    says_block=False,
):
    """With `exact`, scales are powers of two, and sums of small integers are exact in any order."""
    *experts, rows, k = shape
    block = (1, 16) if format == "nvfp4" else block or (1, 32)
    down = sum(-(-part // (block[0] or part)) for part in parts or (rows,))
    scale_shape = (*experts, down, -(-k // block[1]) if block[1] else 1)
    factors = 2.0 ** torch.randint(-2, 2, scale_shape) * (1 if exact else 1 + torch.rand(scale_shape))
    scale, extras = factors.to(E4M3 if format == "nvfp4" else scale_type), {}
    if scale_type is torch.uint8:
        scale = torch.randint(125, 129, scale_shape, dtype=torch.uint8)
    codes = torch.randint(16, shape)
    if format == "int4":
        zero = torch.randint(16, scale_shape, dtype=torch.uint8) if has_zero else None
        data, values = (
            packed(codes),
            codes - (8 if zero is None else spread(zero, block, parts or (rows,), k)),
        )
        extras["zero"] = None if zero is None else put(backend, zero)
    elif format == "nvfp4":
        whole = 2.0 ** torch.randint(-2, 2, (*experts, len(parts or (rows,)), 1)) * (1 if exact else 1.3)
        data, values = packed(codes), FP4_VALUES[codes] * spread(whole, (None, None), parts or (rows,), k)
        extras["global_scale"] = put(backend, whole[..., 0])
    else:
        most = most or (128 if format == "int8" else 4)
        data = torch.randint(-most, most, shape).to(torch.int8 if format == "int8" else FP8[fp8])
        values = data.double()
    factors = e8m0_values(scale) if scale_type is torch.uint8 else scale.double()
    told = (block[0] or rows, block[1] or k) if says_block else None
    weight = Quantized(aligned(backend, data), put(backend, scale), format, block=told, parts=parts, **extras)
    return weight, values * spread(factors, block, parts or (rows,), k)


WEIGHTS = "bf16", "fp8", "int8", "int4", "nvfp4", "mxfp8", "mxfp4"


def any_weight(backend, format, *shape, exact=True):
    """One of WEIGHTS, as its checkpoints usually are, and its values."""
    if format == "bf16":
        values = (torch.randint(-4, 5, shape) if exact else torch.randn(shape)).bfloat16()
        return aligned(backend, values), values.double()
    if format.startswith("mx"):
        operand = mx(backend, shape, "e4m3" if format == "mxfp8" else "e2m1", exact)
        return Quantized(operand.codes, operand.scale, format), operand.values
    block = {"fp8": (128, 128), "int8": (1, None)}.get(format, (1, 128 if shape[-1] % 128 == 0 else 32))
    return weight_of(backend, format, *shape, block=block, exact=exact, says_block=format != "nvfp4")


def meta_weight(format, *shape):
    """For questions about plans."""
    if format == "bf16":
        return torch.empty(shape, dtype=torch.bfloat16, device="meta")
    small = quantize(torch.zeros(128, 128), format)
    fields = {
        name: torch.empty(
            [size * whole // 128 for size, whole in zip(each.shape, shape, strict=False)],
            dtype=each.dtype,
            device="meta",
        )
        for name in ("data", "scale", "zero")
        if (each := getattr(small, name)) is not None
    }
    fields["scale"] = fields["scale"][:, 0] if format == "int8" else fields["scale"]
    whole = None if small.global_scale is None else small.global_scale.to("meta")
    return Quantized(**fields, format=format, global_scale=whole)


@dataclass(frozen=True)
class Kernel:
    variant: str
    format: str
    groups: tuple  # the lengths that it takes, where None is a row
    x_types: tuple
    tokens: int = 16
    rows: int = 64
    step: int = 32

    def __str__(self):
        return "-".join(
            [self.variant, self.format, str(self.tokens), *(str(each)[6:] for each in self.x_types)]
        )

    @property
    def k_unit(self):
        return {"nvfp4": 32, "int4": 2}.get(self.format, 16 if torch.int8 in self.x_types else 1)

    def weight(self, backend, index, *shape, **options):
        """Each index has another length of group and type of scale."""
        group, heights = self.groups[index % len(self.groups)], (1, 32, 64) if self.format == "fp8" else (1,)
        types = (torch.bfloat16, torch.float32, torch.float16, torch.uint8)[: 3 + (self.format == "fp8")]
        if self.format != "nvfp4":
            options |= {
                "block": (heights[index % len(heights)], group),
                "scale_type": types[index // 2 % len(types)],
            }
        if self.format == "fp8" and options["block"] == (1, 32):  # which would be MX
            options["scale_type"] = torch.float32
        return weight_of(backend, self.format, *shape, has_zero=index % 4 != 3, says_block=True, **options)


def _kernel_of(kernel):
    constants = kernel.constants
    format = {"INT8": "int8", "INT4": "int4", "NV_E2M1": "nvfp4", "E4M3": "fp8"}[constants["B_FORMAT"]]
    least = int(constants["GROUP_K"])
    groups = [group for group in (32, 64, 128) if 0 < least <= group] + [None] * (
        format == "int4" or not least
    )
    types = {"BF16": (torch.bfloat16,), "FP16": (torch.float16,)}.get(
        constants.get("TYPE"), (torch.bfloat16, torch.float16)
    )
    bits = 4 if "4" in format else 8
    is_native = constants["PRODUCT"] == "NATIVE_INT8"
    step = int(constants["WAVES_K"]) * int(constants["STEP_BYTES"]) * 8 // bits
    return Kernel(
        re.sub("^scaled_|_(bf|fp)16$", "", kernel.name),
        format,
        tuple(groups),
        (torch.int8,) if is_native else types,
        int(constants["TILE_M"]),
        int(constants["TILE_N"]),
        step if kernel.source.stem == "stream" else 128 if is_native else 64,
    )


def kernels_of(backend):
    """Every one that takes only a Quantized, and for each kind of operands the one that takes any."""
    halves, groups = (torch.bfloat16, torch.float16), (32, 64, 128)
    kinds = [
        ("int4", (*groups, None), halves),
        ("int8", (*groups, None), halves),
        ("int8", (None,), (torch.int8,)),
        ("fp8", groups, halves),
        ("nvfp4", (16,), halves),
    ]
    if not backend.is_gpu:
        return [
            Kernel(name, *kind, tokens, 12, 256)
            for name in backend.variants("variant")
            for kind in kinds
            for tokens in (1, 20)
        ]
    own = [
        _kernel_of(kernel)
        for kernel in tables.kernels(tables.target_named(backend.name))
        if needs_quantized(kernel)
    ]
    return [*own, *(Kernel("gather", *kind) for kind in kinds)]


def tokens_of(backend, dtype, *shape):
    """Small integers, their scale if they are quantised, and their values."""
    codes = torch.randint(-4, 5, shape).to(dtype)
    if dtype.itemsize > 1:
        return aligned(backend, codes), None, codes.double()
    scale = 2.0 ** torch.randint(-2, 2, (*shape[:-1], 1))
    return aligned(backend, codes), put(backend, scale), codes.double() * scale


def assert_equal(result, wanted):
    torch.testing.assert_close(result.cpu(), wanted.to(result.dtype), rtol=0, atol=0, equal_nan=True)
