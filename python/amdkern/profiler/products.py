"""The cases of gemm and contract."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from amdkern._torch import references
from amdkern.profiler.case import ALL_DTYPES, DTYPES, Call, Case, Data, Operands, bytes_of, option, required
from amdkern.profiler.convolutions import Axes

FP8_TYPES = {
    "e4m3": torch.float8_e4m3fn,
    "e5m2": torch.float8_e5m2,
    "e4m3fnuz": torch.float8_e4m3fnuz,
    "e5m2fnuz": torch.float8_e5m2fnuz,
}


@dataclass(frozen=True, kw_only=True)
class Product(Case):
    dtype: str = option("bf16", "the type of operands that are not fp8", *ALL_DTYPES)
    out_dtype: str = option("", "the result's type", *DTYPES)
    alpha: float = option(1.0, "multiplies the product")
    beta: float = option(0.0, "multiplies a residual, unless it is 0")

    def _result_type(self) -> torch.dtype:
        return (
            torch.int32
            if self.dtype == "int8" and not self.out_dtype
            else ALL_DTYPES[self.out_dtype or self.dtype]
        )

    def _strided(self, data: Data, shape: Axes, strides: Axes, fan_in: int = 1) -> Tensor:
        """With no strides it is contiguous."""
        if not strides:
            return data.values(self.dtype, *shape, fan_in=fan_in)
        if len(strides) != len(shape):
            raise ValueError(f"a tensor of {len(shape)} axes has {len(strides)} strides")
        span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        return data.values(self.dtype, span, fan_in=fan_in).as_strided(shape, strides)

    def _term(self, data: Data, shape: Axes, strides: Axes = ()) -> Tensor:
        """In the result's type."""
        values = self._strided(data, shape, strides)
        return values.new_empty_strided(shape, values.stride(), dtype=self._result_type()).copy_(values)

    def arguments(self, operands: Operands) -> Operands:
        return {**operands, "alpha": self.alpha, "beta": self.beta, "out_dtype": self._result_type()}

    def bytes_read(self, operands: Operands) -> int:
        return bytes_of([value for name, value in operands.items() if name != "out"])

    def reference(self, operands: Operands) -> Tensor:
        terms = map(operands.get, ("equation", "a", "b", "bias", "residual", "multiplier"))
        return references.product(*terms, self.alpha, self.beta, operands.get("activation"))  # type: ignore[arg-type]

    def _finished(self, multiply: Call, operands: Operands) -> Call:
        def call() -> Tensor:
            sums = multiply() if self.alpha == 1 else multiply() * self.alpha
            for name, factor in (("bias", 1), ("residual", self.beta)):
                if operands.get(name) is not None:
                    sums = sums.add_(operands[name], alpha=1 if factor == 1 else factor)
            sums = references.FUNCTIONS[operands.get("activation")](sums)
            return sums if operands.get("multiplier") is None else sums.mul_(operands["multiplier"])

        return call

    def is_exact_on_integers(self) -> bool:
        return self.alpha.is_integer() and self.beta.is_integer()


@dataclass(frozen=True, kw_only=True)
class Gemm(Product):
    op = "gemm"

    m: int = required("rows of the result", "-m")
    n: int = required("its columns", "-n")
    k: int = required("the length of each sum", "-k")
    batch: int = option(1, "products")
    layout: str = option(
        "nn", "whether a and b are stored as they are, or transposed", "nn", "nt", "tn", "tt"
    )
    strides: Axes = option(
        (), "from row to row as a, b and the result are stored, as 512x512x256; 0 is dense", least=0
    )
    batch_strides: Axes = option((), "likewise from product to product", least=0)
    a_type: str = option("", "an fp8 type for a", *FP8_TYPES)
    b_type: str = option("", "and for b", *FP8_TYPES)
    bias: bool = option(False, "add a bias")
    activation: str = option("", "fuse an activation", "relu", "silu", "gelu", "gelu_tanh")
    multiplier: bool = option(False, "multiply the result by a tensor of its shape")
    split_k: int = option(0, "into how many parts K is split; 0 leaves it to the plan", least=0)

    def _storage(self, index: int, rows: int, columns: int) -> tuple[Axes, Axes]:
        """The shape and the strides of a, b or the result."""
        if any(len(each) not in (0, 3) for each in (self.strides, self.batch_strides)):
            raise ValueError("--strides and --batch-strides must have three values")
        is_transposed = self.layout[index : index + 1] == "t"
        lines, length = (columns, rows) if is_transposed else (rows, columns)
        pitch = (self.strides and self.strides[index]) or length
        gap = (self.batch_strides and self.batch_strides[index]) or lines * pitch
        strides = gap, *((1, pitch) if is_transposed else (pitch, 1))
        return (self.batch, rows, columns)[self.batch == 1 :], strides[self.batch == 1 :]

    def _operand(self, data: Data, index: int, rows: int, columns: int) -> Tensor:
        fp8 = FP8_TYPES.get((self.a_type, self.b_type)[index])
        values = self._strided(data, *self._storage(index, rows, columns), self.k if index and not fp8 else 1)
        return (
            values.new_empty_strided(values.shape, values.stride(), dtype=fp8).copy_(values)
            if fp8
            else values
        )

    def operands(self, data: Data) -> Operands:
        result = self._storage(2, self.m, self.n)
        return {
            "a": self._operand(data, 0, self.m, self.k),
            "b": self._operand(data, 1, self.k, self.n),
            "bias": self._term(data, (self.n,)) if self.bias else None,
            "residual": self._term(data, *result) if self.beta else None,
            "multiplier": self._term(data, *result) if self.multiplier else None,
            "activation": self.activation or None,
            "split_k": self.split_k or None,
            "out": self._term(data, *result) if any((*self.strides[2:], *self.batch_strides[2:])) else None,
        }

    def flops(self, result: Any) -> int:
        return 2 * self.batch * self.m * self.n * self.k

    def peer(self, operands: Operands) -> Call:
        """torch has fp8 only with scales, and so gets 16-bit operands."""
        a, b = (operands[name].to(ALL_DTYPES[self.dtype]) for name in "ab")
        return self._finished(
            partial(torch._int_mm if self.dtype == "int8" else torch.matmul, a, b), operands
        )

    def is_exact_on_integers(self) -> bool:
        return super().is_exact_on_integers() and self.activation in ("", "relu")


@dataclass(frozen=True, kw_only=True)
class Contract(Product):
    op = "contract"

    equation: str = required("as torch.einsum takes it, with an arrow and no ellipsis")
    sizes: Axes = required("of the equation's letters in alphabetical order, as 64x32x16, or one for all")
    a_strides: Axes = option((), "those of a; by default it is contiguous", least=0)
    b_strides: Axes = option((), "those of b", least=0)
    residual_strides: Axes = option((), "those of the residual", least=0)
    out_strides: Axes = option((), "those of the result", least=0)

    def _sizes(self) -> dict[str, int]:
        letters = sorted(set(filter(str.isalpha, self.equation)))
        if len(self.sizes) not in (1, len(letters)):
            raise ValueError(f"--sizes must have one value, or {len(letters)}")
        return dict(zip(letters, self.sizes * (len(letters) // len(self.sizes)), strict=True))

    def operands(self, data: Data) -> Operands:
        lists, sizes = self.equation.replace("->", ",").split(","), self._sizes()
        if len(lists) != 3 or "->" not in self.equation or not all(map(str.isalpha, "".join(lists))):
            raise ValueError(f"--equation is {self.equation!r}, but must be like ik,kj->ij")
        a, b, result = (tuple(sizes[letter] for letter in each) for each in lists)
        return {
            "equation": self.equation,
            "a": self._strided(data, a, self.a_strides),
            "b": self._strided(data, b, self.b_strides, math.prod(sizes.values()) // math.prod(result)),
            "residual": self._term(data, result, self.residual_strides) if self.beta else None,
            "out": self._term(data, result, self.out_strides) if self.out_strides else None,
        }

    def flops(self, result: Any) -> int:
        return 2 * math.prod(self._sizes().values())

    def peer(self, operands: Operands) -> Call:
        return self._finished(partial(torch.einsum, self.equation, operands["a"], operands["b"]), operands)
