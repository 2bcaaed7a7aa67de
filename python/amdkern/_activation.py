"""The function between an MLP's two GEMMs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

_PLAIN_KINDS = ("silu", "gelu", "gelu_tanh", "relu2")
_KINDS = (*_PLAIN_KINDS, "swiglustep", "situ")  # kernels/common/element.h numbers them from 1
_LARGEST_FLOAT32 = 3.4e38
_LEAST_CAP = 1.2e-38  # the least normal float32, which has a reciprocal


@dataclass(frozen=True)
class Activation:
    """With g = min(gate, limit) and u = clamp(up, -limit, limit): `kind`(g) * (u + beta), or `kind`(g) alone.

    Args:
        kind: "silu", which is g * sigmoid(alpha * g); "gelu", "gelu_tanh" or "relu2"; or one of these two.
            "swiglustep" limits silu's result in place of the gate: min(silu(gate), limit) * (u + beta).
            "situ" caps both softly: alpha * tanh(g / alpha) * sigmoid(g) * beta * tanh(u / beta), where a
            beta of 0 leaves u as it is.
        gated: Whether w1 has an up row for each gate row.
        interleaved: Whether gates are w1's even rows and ups its odd ones, and not its two halves.
    """

    kind: str
    gated: bool = True
    interleaved: bool = False
    alpha: float = 1.0
    beta: float = 0.0
    limit: float | None = None

    def __post_init__(self) -> None:
        if self.kind not in _KINDS:
            raise ValueError(f"kind is {self.kind!r}, but must be one of {', '.join(_KINDS)}")
        for name in ("gated", "interleaved"):
            if not isinstance(getattr(self, name), bool):
                raise TypeError(f"{name} is {getattr(self, name)!r}, but must be True or False")
        for name in ("alpha", "beta", *([] if self.limit in (None, math.inf) else ["limit"])):
            value = getattr(self, name)
            if not isinstance(value, Real):
                raise TypeError(f"{name} is {value!r}, but must be a number")
            if not abs(float(value)) < _LARGEST_FLOAT32 or (name == "limit" and value <= 0):
                raise ValueError(
                    f"{name} is {value!r}, but must be finite{' and positive' * (name == 'limit')}"
                )
        if self.kind == "situ" and not (
            self.alpha >= _LEAST_CAP and (self.beta >= _LEAST_CAP or not self.beta)
        ):
            raise ValueError(
                f"alpha and beta are {self.alpha!r} and {self.beta!r}, but situ's caps must be positive"
            )
        if self.alpha != 1 and self.kind not in ("silu", "situ"):
            raise ValueError(f"alpha is {self.alpha!r}, but only silu and situ have one")
        if self.kind == "swiglustep" and self.limit is None:
            raise ValueError("limit is None, but swiglustep needs one")
        if not self.gated and self.kind not in _PLAIN_KINDS:
            raise ValueError(f"gated is False, but {self.kind} is always gated")
        if not self.gated and (self.beta or self.interleaved):
            raise ValueError("beta and interleaved are about up rows, but the activation is not gated")

    @cached_property
    def _fields(self) -> tuple[int, bool, bool, float, float, float]:
        limit = math.inf if self.limit is None else self.limit
        return _KINDS.index(self.kind) + 1, self.gated, self.interleaved, self.alpha, self.beta, limit

    @classmethod
    def _from_fields(cls, number: int, *others: Any) -> "Activation":
        return cls(_KINDS[number - 1], *others)


_NAMED = {
    **{kind: Activation(kind) for kind in _PLAIN_KINDS},
    **{f"{kind}_no_mul": Activation(kind, gated=False) for kind in _PLAIN_KINDS},
    "swigluoai": Activation("silu", interleaved=True, alpha=1.702, beta=1.0, limit=7.0),
    "swiglustep": Activation("swiglustep", limit=7.0),
    "situ": Activation("situ", alpha=4.0, beta=25.0),
}


def as_activation(activation: str | Activation) -> Activation:
    if isinstance(activation, Activation):
        return activation
    if isinstance(activation, str) and activation in _NAMED:
        return _NAMED[activation]
    error = ValueError if isinstance(activation, str) else TypeError
    raise error(f"activation is {activation!r}, but must be an Activation or one of {', '.join(_NAMED)}")


# A linear layer takes conv2d's names too. relu follows the other kinds in kernels/common/element.h.
_NEVER_GATED = {
    **{kind: Activation(kind, gated=False)._fields for kind in _PLAIN_KINDS},
    "relu": (len(_KINDS) + 1, False, False, 1.0, 0.0, math.inf),
}


def linear_fields(activation: str | Activation | None) -> tuple[Any, ...] | None:
    """For the extension, from a linear layer's activation."""
    if activation is None or isinstance(activation, Activation):
        return None if activation is None else activation._fields
    if isinstance(activation, str) and activation in _NEVER_GATED:
        return _NEVER_GATED[activation]
    error = ValueError if isinstance(activation, str) else TypeError
    raise error(
        f"activation is {activation!r}, but must be None, an Activation or one of {', '.join(_NEVER_GATED)}"
    )


def from_linear_fields(fields: Sequence[Any] | None) -> str | Activation | None:
    if fields is None:
        return None
    return "relu" if fields[0] > len(_KINDS) else Activation._from_fields(*fields)
