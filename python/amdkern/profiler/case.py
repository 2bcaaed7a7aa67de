"""What the profiler needs to know of a problem, and the data that it runs on."""

import shlex
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import MISSING, dataclass, field, fields
from typing import Any, ClassVar

import torch
from torch import Tensor

Operands = dict[str, Any]  # an operation's arguments, by name
Call = Callable[[], Any]

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}
ALL_DTYPES = DTYPES | {"fp64": torch.float64, "int8": torch.int8}  # for the operations that have them
FP8_MAX = 448.0


def option(default: Any, help: str, *choices: str, short: str = "", least: int = 1) -> Any:
    """A field of a case, which is also a flag of the command line."""
    return field(default=default, metadata={"help": help, "choices": choices, "short": short, "least": least})


def required(help: str, short: str = "") -> Any:
    return option(MISSING, help, short=short)


def flag_text(value: object) -> str:
    return "x".join(map(str, value)) if isinstance(value, tuple) else str(value)


@dataclass(frozen=True)
class Tolerance:
    relative: float  # of each value
    slack: float  # of the root mean square of all


class Data:
    """Seeded. Sums of its integers are exact in float32, in any order."""

    def __init__(self, device: torch.device, integers: bool) -> None:
        self.device, self.integers = device, integers
        self.generator = torch.Generator(device).manual_seed(0)

    def values(self, dtype: str, *shape: int, fan_in: int = 1) -> Tensor:
        tensor = torch.empty(shape, dtype=ALL_DTYPES[dtype], device=self.device)
        if dtype == "int8":
            return tensor.random_(-128, 128, generator=self.generator)
        if self.integers:
            return tensor.random_(-3, 4, generator=self.generator)
        return tensor.normal_(std=fan_in**-0.5, generator=self.generator)


def to_fp8(tensor: Tensor, per_row: bool) -> tuple[Tensor, Tensor]:
    """With a scale for the tensor, or for each index of its first axis."""
    largest = tensor.abs().flatten(1).amax(1) if per_row else tensor.abs().amax().reshape(1)
    scale = largest.float().clamp(min=2**-20) / FP8_MAX
    codes = (tensor / scale.view(-1, *[1] * (tensor.dim() - 1))).clamp(-FP8_MAX, FP8_MAX)
    return codes.to(torch.float8_e4m3fn), scale


def bytes_of(value: Any) -> int:
    if isinstance(value, Tensor):
        return value.numel() * value.element_size()
    return sum(map(bytes_of, value)) if isinstance(value, tuple | list) else 0


def copy_of(value: Any) -> Any:
    """Of the whole storage, as the strides may have gaps or overlap."""
    if not isinstance(value, Tensor):
        return value
    storage = value.untyped_storage().clone()  # type: ignore[no-untyped-call]
    return value.new_empty(0).set_(storage, int(value.storage_offset()), value.shape, value.stride())


@dataclass(frozen=True, kw_only=True)
class Case(ABC):
    op: ClassVar[str]
    has_variants: ClassVar[bool] = True
    turns_differ: ClassVar[bool] = False  # whether each turn has a result of its own

    dtype: str = option("bf16", "the type of operands that are not quantised", *DTYPES)

    def __str__(self) -> str:
        """The arguments of `amdkern profile` that give this case."""
        words = [self.op]
        for each in sorted(fields(self), key=lambda each: each.default is not MISSING):
            value, flag = (
                getattr(self, each.name),
                each.metadata["short"] or f"--{each.name.replace('_', '-')}",
            )
            if value != each.default:
                words += [flag] if value is True else [flag, shlex.quote(flag_text(value))]
        return " ".join(words)

    @abstractmethod
    def operands(self, data: Data) -> Operands: ...

    @abstractmethod
    def flops(self, result: Any) -> int: ...

    @abstractmethod
    def reference(self, operands: Operands) -> Tensor:
        """By torch's operators, in float32, or in float64 where that would not hold the sums."""

    @abstractmethod
    def peer(self, operands: Operands) -> Call:
        """How torch does the job."""

    def arguments(self, operands: Operands) -> Operands:
        """What amdkern gets, after any work that an engine does when it loads a model."""
        return operands

    def next_turn(self, operands: Operands, data: Data) -> Operands:
        """The same problem at other addresses."""
        return {name: copy_of(value) for name, value in operands.items()}

    def bytes_read(self, operands: Operands) -> int:
        return bytes_of(list(operands.values()))

    def values_of(self, result: Any) -> Tensor:
        values: Tensor = result
        return values

    def tolerance(self, dtype: torch.dtype) -> Tolerance:
        """One rounding, and the order of float32 sums."""
        if not dtype.is_floating_point:
            return Tolerance(0, 0)
        return Tolerance(torch.finfo(dtype).eps / 2, 2**-40 if dtype is torch.float64 else 2**-10)

    def is_exact_on_integers(self) -> bool:
        return False

    def variant_suffix(self) -> str:
        """For operations that take their split of K in a variant's name."""
        return ""
