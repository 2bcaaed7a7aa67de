"""Weights that are more than a tensor: one whose scales are described, and one in the kernels' order."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any, NoReturn

from amdkern import _C
from amdkern._api.operations import ask, operation

# As csrc/binding/weights.h takes it: a preshuffled matrix's shape, and a Quantized's format, block and parts.
Layout = tuple[tuple[int, int] | None, str | None, Sequence[int] | None, tuple[int, ...] | None]

_FORMATS = _C.weight_formats()


def _check_sizes(name: str, sizes: Any, wanted: str, count: int | None = None) -> None:
    problem = f"{name} is {sizes!r}, but must be None, or {wanted}"
    if not isinstance(sizes, (tuple, list)) or not all(isinstance(size, Integral) for size in sizes):
        raise TypeError(problem)
    if not sizes or len(sizes) != (count or len(sizes)) or min(sizes) < 1 or sum(map(int, sizes)) >= 2**62:
        raise ValueError(problem)


@dataclass(frozen=True, eq=False)
class Quantized:
    """A weight's codes and scales, and what they mean. It copies nothing, and a call checks its tensors.

    Args:
        data: [N, K] of 8-bit codes, or [N, K / 2] of packed 4-bit ones. A leading axis counts experts.
        scale: One for the matrix, for each row or for each block, as the format allows.
        format: A name such as "fp8" or "mxfp4". docs/api.md lists them.
        block: The (rows, columns) under one scale. It may be left out where the shapes allow only one.
        parts: The row counts of matrices that were quantised apart and then stacked. Blocks restart at each.
    """

    data: Any
    scale: Any
    format: str
    _: KW_ONLY
    block: Sequence[int] | None = None
    parts: Sequence[int] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.format, str) or self.format not in _FORMATS:
            raise ValueError(f"format is {self.format!r}, but must be one of {', '.join(_FORMATS)}")
        if self.block is not None:
            _check_sizes("block", self.block, "two positive ints", 2)
        if self.parts is not None:
            _check_sizes("parts", self.parts, "a sequence of positive ints")


@dataclass(frozen=True, eq=False, repr=False)
class Preshuffled:
    """What preshuffle() returns. It is no tensor, so nothing can take it for a plain weight."""

    _data: Any
    _scale: Any
    _layout: Layout

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the weight that it was made from."""
        return (*self._data.shape[:-4], *(self._layout[0] or ()))

    def __repr__(self) -> str:
        return f"Preshuffled(shape={self.shape}, dtype={self._data.dtype})"

    def __deepcopy__(self, memo: object) -> "Preshuffled":
        return self  # nothing changes it

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Preshuffled cannot be stored, as its layout may change: store the plain weight")


WRAPPERS = (Quantized, Preshuffled)


def unpack(weight: Any, scale: Any, scale_name: str) -> tuple[Any, Any, Layout | None]:
    """A weight's data, scale and layout."""
    if not isinstance(weight, WRAPPERS):
        return weight, scale, None
    if scale is not None:
        kind = type(weight).__name__.lower()
        raise TypeError(f"{scale_name} was given, but must be None: a {kind} weight holds its own")
    if isinstance(weight, Preshuffled):
        return weight._data, weight._scale, weight._layout
    parts = None if weight.parts is None else tuple(weight.parts)
    return weight.data, weight.scale, (None, weight.format, weight.block, parts)


@operation
def preshuffle(weight: Any, scale: Any = None, *, stream: int | None = None) -> Preshuffled:
    """Copy a weight, [N, K] or [E, N, K], into the order that lets kernels load it straight to registers.

    `scale` is what the GEMM would take with that weight. Pass the result as the weight, with its scale None.
    A meta weight gives a meta result, for explain and launches.
    """
    if stream is None and getattr(weight.data if isinstance(weight, Quantized) else weight, "is_meta", False):
        described: Preshuffled = ask(preshuffle, (weight, scale), {}, "cpu").result
        return described
    data, scale, layout = (
        unpack(weight, scale, "scale") if isinstance(weight, Quantized) else (weight, scale, None)
    )
    data, scale, shape = _C.preshuffle(data, scale, layout, stream)
    return Preshuffled(data, scale, (shape, *(layout or (None, None, None, None))[1:]))
