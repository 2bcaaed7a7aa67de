"""Weights in the order that the kernels read them."""

from dataclasses import dataclass
from typing import Any, NoReturn

from amdkern import _C


@dataclass(frozen=True, eq=False, repr=False)
class Preshuffled:
    """What preshuffle() returns. It is no tensor, so nothing can take it for a plain weight."""

    _data: Any
    _scale: Any
    _matrix_shape: tuple[int, int]

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the weight that it was made from."""
        return (*self._data.shape[:-4], *self._matrix_shape)

    def __repr__(self) -> str:
        return f"Preshuffled(shape={self.shape}, dtype={self._data.dtype})"

    def __deepcopy__(self, memo: object) -> "Preshuffled":
        return self  # nothing changes it

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Preshuffled cannot be stored, as its layout may change: store the plain weight")


def preshuffle(weight: Any, scale: Any = None, *, stream: int | None = None) -> Preshuffled:
    """Copy a weight, [N, K] or [E, N, K], into the order that lets kernels load it straight to registers.

    `scale` is what the GEMM would take with that weight. Pass the result as the weight, with its scale None.
    """
    return Preshuffled(*_C.preshuffle(weight, scale, stream))


def unpack(weight: Any, scale: Any, scale_name: str) -> tuple[Any, Any, tuple[int, int] | None]:
    """A weight's data and scale, and its shape if it is preshuffled."""
    if not isinstance(weight, Preshuffled):
        return weight, scale, None
    if scale is not None:
        raise TypeError(f"{scale_name} was given, but must be None: a preshuffled weight holds its own")
    return weight._data, weight._scale, weight._matrix_shape
