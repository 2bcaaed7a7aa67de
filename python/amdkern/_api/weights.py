"""Weights that are more than a tensor, and the functions that make them and take them apart."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any, NamedTuple, NoReturn

from amdkern import _C
from amdkern._api.libraries import default_dtype_name, dtype_name
from amdkern._api.operations import ask, operation

# As csrc/binding/weights.h takes it: a preshuffled matrix's shape, and a Quantized's format, block and parts.
Layout = tuple[tuple[int, int] | None, str | None, Sequence[int] | None, tuple[int, ...] | None]

_FORMATS = _C.weight_formats()

# What quantize() takes by default. int8's is a row.
USUAL_BLOCKS = {"int4": (1, 128), "fp8": (128, 128), "nvfp4": (1, 16), "mxfp8": (1, 32), "mxfp4": (1, 32)}


def _check_sizes(name: str, sizes: Any, wanted: str, count: int | None = None) -> None:
    problem = f"{name} is {sizes!r}, but must be None, or {wanted}"
    if not isinstance(sizes, (tuple, list)) or not all(isinstance(size, Integral) for size in sizes):
        raise TypeError(problem)
    if not sizes or len(sizes) != (count or len(sizes)) or min(sizes) < 1 or sum(map(int, sizes)) >= 2**62:
        raise ValueError(problem)


def _check_format(format: Any, block: Any) -> None:
    if not isinstance(format, str) or format not in _FORMATS:
        raise ValueError(f"format is {format!r}, but must be one of {', '.join(_FORMATS)}")
    if block is not None:
        _check_sizes("block", block, "two positive ints", 2)


class Unpacked(NamedTuple):
    """Any weight, as the extension takes it."""

    data: Any
    scale: Any
    zero: Any = None
    global_scale: Any = None
    layout: Layout | None = None


@dataclass(frozen=True, eq=False)
class Quantized:
    """A weight's codes and scales, and what they mean. It copies nothing, and a call checks its tensors.

    Args:
        data: [N, K] of 8-bit codes; or 4-bit ones, low first, in [N, K / 2] bytes or [N, K / 8] int32.
            A leading axis counts experts.
        scale: One for the matrix, for each row or for each block, as the format allows.
        format: "int4", "int8", "fp8", "mxfp8", "mxfp4" or "nvfp4".
        block: The (rows, columns) under one scale. It may be left out where the shapes allow only one.
        zero: For int4, uint8 of the scale's shape: what is taken off each code. By default 8.
        global_scale: For nvfp4, a float that multiplies the matrix, each of its parts or each row.
        parts: The row counts of matrices that were quantised apart and then stacked. Blocks restart at each,
            and each may have a scale of its own.
    """

    data: Any
    scale: Any
    format: str
    _: KW_ONLY
    block: Sequence[int] | None = None
    zero: Any = None
    global_scale: Any = None
    parts: Sequence[int] | None = None

    def __post_init__(self) -> None:
        _check_format(self.format, self.block)
        if self.parts is not None:
            _check_sizes("parts", self.parts, "a sequence of positive ints")


@dataclass(frozen=True, eq=False, repr=False)
class Preshuffled:
    """What preshuffle() returns. It is no tensor, so nothing can take it for a plain weight."""

    _unpacked: Unpacked
    _matrix: tuple[int, int]

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the weight that it was made from."""
        return (*self._unpacked.data.shape[:-4], *self._matrix)

    def __repr__(self) -> str:
        return f"Preshuffled(shape={self.shape}, dtype={self._unpacked.data.dtype})"

    def __deepcopy__(self, memo: object) -> "Preshuffled":
        return self  # nothing changes it

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Preshuffled cannot be stored, as its layout may change: store the plain weight")


WRAPPERS = (Quantized, Preshuffled)


def unpack(weight: Any, scale: Any, scale_name: str) -> tuple[Any, Any, Any, Any, Layout | None]:
    """The fields of an Unpacked."""
    if not isinstance(weight, WRAPPERS):
        return weight, scale, None, None, None
    if scale is not None:
        kind = type(weight).__name__.lower()
        raise TypeError(f"{scale_name} was given, but must be None: a {kind} weight holds its own")
    if isinstance(weight, Preshuffled):
        return weight._unpacked
    parts = None if weight.parts is None else tuple(weight.parts)
    return (
        weight.data,
        weight.scale,
        weight.zero,
        weight.global_scale,
        (None, weight.format, weight.block, parts),
    )


@operation
def preshuffle(weight: Any, scale: Any = None, *, stream: int | None = None) -> Preshuffled:
    """Copy a weight, [N, K] or [E, N, K], into the order that lets kernels load it straight to registers.

    `scale` is what the GEMM would take with that weight. Pass the result as the weight, with its scale None.
    A meta weight gives a meta result, for explain and launches.
    """
    if stream is None and getattr(weight.data if isinstance(weight, Quantized) else weight, "is_meta", False):
        described: Preshuffled = ask(preshuffle, (weight, scale), {}, "cpu").result
        return described
    given = (
        Unpacked(*unpack(weight, scale, "scale"))
        if isinstance(weight, Quantized)
        else Unpacked(weight, scale)
    )
    data, scale, shape = _C.preshuffle(*given, stream)
    layout = (shape, *(given.layout or (None, None, None, None))[1:])
    return Preshuffled(Unpacked(data, scale, given.zero, given.global_scale, layout), shape)


@operation
def quantize(
    weight: Any, format: str, *, block: Sequence[int] | None = None, stream: int | None = None
) -> Quantized:
    """Round a weight to the nearest codes of one of Quantized's formats.

    Args:
        weight: [N, K] or [E, N, K] in bfloat16, float16 or float32, with any strides.
        block: As for Quantized. By default (1, 128) for int4, a row for int8, and (128, 128) for fp8.
        stream: An integer handle. By default, the current stream of the weight's library.

    Returns:
        New tensors of the weight's library. int4 has zero points and scales of the weight's type, and nvfp4 a
        global scale for each matrix.
    """
    _check_format(format, block)
    block = USUAL_BLOCKS.get(format) if block is None else tuple(block)
    if format.startswith("mx"):
        if block != USUAL_BLOCKS[format]:
            raise ValueError(f"block is {block}, but {format} must have (1, 32)")
        results = _C.quantize_mx(weight, format, "rceil", stream)
    else:
        results = _C.quantize(weight, format, block, stream)
    data, scale, third = (*(results or (None, None)), None)[:3]  # explain() makes no results
    zero, global_scale = (third, None) if format == "int4" else (None, third)
    return Quantized(data, scale, format, block=block, zero=zero, global_scale=global_scale)


@operation
def dequantize(weight: Quantized | Preshuffled, *, out_dtype: Any = None, stream: int | None = None) -> Any:
    """Return the weight's values as [N, K] or [E, N, K], computed in float32.

    `out_dtype` is bfloat16 by default, or float32 in a library that lacks it.
    """
    if not isinstance(weight, WRAPPERS):
        raise TypeError(f"weight is a {type(weight).__name__}, but must be a Quantized or a Preshuffled")
    unpacked = unpack(weight, None, "scale")
    name = default_dtype_name(unpacked[0]) if out_dtype is None else dtype_name(out_dtype)
    return _C.dequantize(*unpacked, name, stream)
