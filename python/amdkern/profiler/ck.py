"""Cases from the command lines of ckProfiler, Composable Kernel's profiler."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from amdkern.profiler.case import Case
from amdkern.profiler.convolutions import Axes, Conv2d, brief
from amdkern.profiler.gemms import Wvsplitk
from amdkern.profiler.layouts import Col2im, Im2col, Permute
from amdkern.profiler.products import Contract, Gemm
from amdkern.profiler.transposed import BackwardData, BackwardWeight

PROGRAM = "ckProfiler"
MAX_SPLITS = 32
Choice = TypeVar("Choice")

_LAYOUTS = "nn", "nt", "tn", "tt"
_GIVES_INT32 = "int8 gives int32, and not int8"
_GROUPS_FIRST = "the groups lie beside the channels, as torch has them, and not outermost"


class _Arguments:
    """Raises a ValueError where the command cannot run, and notes what it runs without."""

    def __init__(self, words: Sequence[str]) -> None:
        self.notes: list[str] = []
        self._words = list(reversed(words))

    def left(self) -> int:
        return len(self._words)

    def _next(self, name: str, pattern: str, wanted: str) -> str:
        if not self._words:
            raise ValueError(f"the command ends before its {name}")
        if not re.fullmatch(pattern, word := self._words.pop(), re.ASCII):
            raise ValueError(f"its {name} is {word[:40]!r}, but must be {wanted}")
        return word

    def real(self, name: str) -> float:
        value = float(self._next(name, r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?", "a number"))
        return value if math.isfinite(value) else self.refuse(f"its {name} is not finite")

    def whole(self, name: str, least: int = 1) -> int:
        value = int(self._next(name, r"[-+]?\d{1,12}", "a whole number, in digits alone"))
        return value if value >= least else self.refuse(f"its {name} is {value}, but must be {least} or more")

    def wholes(self, name: str, count: int, least: int = 1) -> Axes:
        return tuple(self.whole(name, least) for _ in range(count))

    def strides(self, name: str) -> Axes:
        """Of a, b and the result. The tool takes a negative one for a dense tensor's."""
        given = tuple(max(each, 0) for each in self.wholes(name, 3, -1))
        return given if any(given) else ()

    def choice(self, name: str, *choices: Choice) -> Choice:
        index = self.whole(name, 0)
        return (
            choices[index]
            if index < len(choices)
            else self.refuse(f"its {name} is {index}, but amdkern knows 0 to {len(choices) - 1}")
        )

    def refuse(self, reason: str) -> Any:
        raise ValueError(reason)

    def note_if(self, holds: object, note: str) -> None:
        self.notes += [note] * bool(holds)

    def skip_controls(self) -> None:
        """The profiler's own flags say how cases are filled, checked and timed."""
        _, _, prints, _ = (
            self.whole(name, 0) for name in ("verification", "initialization", "print flag", "timing")
        )
        self.note_if(prints, "tensors are not printed")

    def splits(self) -> int:
        count = max(self.whole("split of K", -1), 0)
        self.note_if(count > MAX_SPLITS, f"K is split {MAX_SPLITS} ways, and not {count}")
        return min(count, MAX_SPLITS)


def _typed(given: _Arguments, *choices: tuple[dict[str, str], str]) -> dict[str, Any]:
    fields, note = given.choice("data type", *choices)
    given.note_if(note, note)
    return dict(fields)


def _plain(*dtypes: str) -> list[tuple[dict[str, str], str]]:
    return [({"dtype": each}, _GIVES_INT32 if each == "int8" else "") for each in dtypes]


def _matrices(given: _Arguments, types: dict[str, Any]) -> dict[str, Any]:
    layout = given.choice("layout", *_LAYOUTS)
    given.skip_controls()
    sizes = {name: given.whole(name.upper()) for name in "mnk"}
    return types | sizes | {"layout": layout, "strides": given.strides("stride")}


def _gemm(given: _Arguments) -> Case:
    return Gemm(**_matrices(given, _typed(given, *_plain("fp32", "fp16", "bf16", "int8"))))


def _universal_gemm(given: _Arguments) -> Case:
    as_int4 = "int4 is quantised in groups of 128, and stored along K with no gaps"
    types = _typed(
        given,
        *_plain("fp32", "fp16", "bf16", "int8"),
        ({"dtype": "fp16", "a_type": "e4m3"}, ""),
        ({"dtype": "fp16", "b_type": "e4m3"}, ""),
        ({"dtype": "fp16"}, "fp16 is multiplied as it is, and not as fp8"),
        ({"dtype": "bf16", "a_type": "e4m3", "b_type": "e4m3"}, ""),
        *(({"dtype": each, "format": "int4"}, as_int4) for each in ("fp16", "bf16")),
    )
    fields: dict[str, Any] = _matrices(given, types) | {"split_k": given.splits()}
    given.wholes("count of runs or megabytes", min(given.left(), 3), 0)
    if "format" in fields:
        return Wvsplitk(
            **{name: value for name, value in fields.items() if name not in ("layout", "strides", "split_k")}
        )
    return Gemm(**fields)


def _batched_gemm(given: _Arguments) -> Case:
    fields = _matrices(given, _typed(given, *_plain("fp16", "int8")))
    return Gemm(**fields, batch_strides=given.strides("batch stride"), batch=given.whole("batch count"))


def _contraction(given: _Arguments) -> Case:
    dtype, computed = (
        given.choice(name, "fp32", "fp64", "fp16", "bf16") for name in ("data type", "compute type")
    )
    given.note_if(computed != dtype, f"{dtype} is multiplied as it is, and not as {computed}")
    if (rank := given.whole("number of dimensions")) > 8:
        given.refuse(f"its number of dimensions is {rank}, but may be 8 at most")
    layout = given.choice("layout", *_LAYOUTS)
    given.skip_controls()
    factors: dict[str, Any] = {"alpha": given.real("alpha"), "beta": given.real("beta")}
    sizes = given.wholes("length", 3 * rank)
    m, n, k = ("abcdefghijklmnopqrstuvwx"[first : first + rank] for first in range(0, 3 * rank, rank))
    # Strides that are given follow [m, k] and [n, k], whatever the layout.
    names = ("a_strides", "b_strides", "residual_strides", "out_strides") if given.left() else ()
    strides: dict[str, Any] = {name: given.wholes("stride", 2 * rank, 0) for name in names}
    a, b = (
        k + m if layout[0] == "t" and not names else m + k,
        k + n if layout[1] == "n" and not names else n + k,
    )
    return Contract(dtype=dtype, equation=f"{a},{b}->{m}{n}", sizes=sizes, **factors, **strides)


def _windows(given: _Arguments, rank: int) -> dict[str, Any]:
    axes = {name: given.wholes(name, rank) for name in ("filter", "size", "stride", "dilation")}
    near, far = given.wholes("left padding", rank, 0), given.wholes("right padding", rank, 0)
    size = axes.pop("size")  # whose values tell the rank
    return brief(**axes, padding=near) | {"size": size} | ({} if near == far else brief(far_padding=far))


def _forward(given: _Arguments) -> Case:
    types = _typed(given, *_plain("fp32", "fp16", "bf16", "int8"))
    layouts = [given.choice(f"{name} layout", "nchw", "nhwc") for name in ("input", "weight", "output")]
    given.note_if(len(set(layouts)) > 1, "the weight and the output take the input's layout")
    given.skip_controls()
    batch, filters, channels = (given.whole(name) for name in "NKC")
    return Conv2d(
        **types, layout=layouts[0], batch=batch, filters=filters, channels=channels, **_windows(given, 2)
    )


def _grouped(given: _Arguments) -> dict[str, Any]:
    rank = given.choice("number of dimensions", 0, 1, 2, 3) or given.refuse(
        "its number of dimensions must be 1 to 3"
    )
    groups, batch, filters, channels = (given.whole(name) for name in "GNKC")
    sizes = {"groups": groups, "batch": batch, "filters": groups * filters, "channels": groups * channels}
    return sizes | _windows(given, rank)


def _with_even_padding(given: _Arguments, fields: dict[str, Any]) -> dict[str, Any]:
    if "far_padding" not in fields:
        return fields
    given.notes.append("what one side is padded more than the other is added to the image")
    near, far = (
        each * (len(fields["size"]) // len(each)) for each in (fields["padding"], fields.pop("far_padding"))
    )
    size = tuple(size + abs(a - b) for size, a, b in zip(fields["size"], near, far, strict=True))
    return fields | {"size": size} | brief(padding=tuple(map(min, near, far)))


def _backward_data(given: _Arguments) -> Case:
    types = _typed(given, *_plain("fp32", "fp16", "bf16"))
    has_groups_first = given.choice("layout", True, False)
    given.skip_controls()
    fields = _with_even_padding(given, _grouped(given))
    given.note_if(has_groups_first and fields["groups"] > 1, _GROUPS_FIRST)
    return BackwardData(**types, layout="nhwc", **fields)


def _backward_weight(given: _Arguments) -> Case:
    in_fp32 = {"dtype": "bf16", "out_dtype": "fp32"}, ""
    as_fp8 = {"dtype": "fp16"}, "fp16 is multiplied as it is, and not as fp8"
    types = _typed(given, *_plain("fp32", "fp16"), in_fp32, as_fp8, *_plain("int8"))
    layout, has_groups_first = given.choice("layout", ("nchw", True), ("nhwc", True), ("nhwc", False))
    given.skip_controls()
    fields = _grouped(given)
    given.note_if(has_groups_first and fields["groups"] > 1, _GROUPS_FIRST)
    return BackwardWeight(**types, layout=layout, **fields, split_k=given.splits())


def _rearrangement(given: _Arguments) -> Case:
    dtype = given.choice("data type", "fp32", "fp16", "bf16", "int8")
    has_groups_first = given.choice("layout", True, False)
    given.skip_controls()
    kind = given.choice("operation", Im2col, Col2im)
    if kind is Col2im and dtype == "int8":
        given.refuse("col2im adds floats, and not int8")
    fields = _with_even_padding(given, _grouped(given))
    given.note_if(has_groups_first and fields["groups"] > 1, _GROUPS_FIRST)
    given.notes.append("the columns are [N, C * taps, windows], as torch has them")
    del fields["groups"], fields["filters"]
    return kind(dtype=dtype, layout="nhwc", **fields)


def _permutation(given: _Arguments) -> Case:
    dtype = given.choice("data type", "fp32", "fp16")
    given.skip_controls()
    rank = max(-(-given.left() // 3), 1)
    lengths, read, written = (
        given.wholes(name, rank) for name in ("length", "input stride", "output stride")
    )
    stored, wanted = (
        sorted(range(rank), key=lambda axis: (-each[axis], -lengths[axis])) for each in (read, written)
    )
    spans = [
        1 + sum((size - 1) * stride for size, stride in zip(lengths, each, strict=True))
        for each in (read, written)
    ]
    given.note_if(
        set(spans) != {math.prod(lengths)},
        "the strides give the order of the axes, and both tensors are dense",
    )
    return Permute(
        dtype=dtype,
        shape=tuple(lengths[axis] for axis in stored),
        dims=tuple(map(stored.index, wanted)),
        scale=True,
    )


_FORMS: dict[str, Callable[[_Arguments], Case]] = {
    "gemm": _gemm,
    "gemm_universal": _universal_gemm,
    "batched_gemm_multi_d": _batched_gemm,
    "contraction_bilinear": _contraction,
    "conv2d_fwd": _forward,
    "conv_fwd": _forward,
    "conv": _forward,
    "grouped_conv_bwd_data": _backward_data,
    "grouped_conv_bwd_weight": _backward_weight,
    "conv_tensor_rearrange": _rearrangement,
    "permute_scale": _permutation,
}


def interpret(words: Sequence[str]) -> tuple[Case, list[str]]:
    """From what follows the program's name: the case, and what it runs without. Raises a ValueError."""
    if not words or words[0] not in _FORMS:
        raise ValueError(
            f"{PROGRAM}'s operation is {''.join(words[:1])[:40]!r}, but must be one of {', '.join(_FORMS)}"
        )
    given = _Arguments(words[1:])
    case = _FORMS[words[0]](given)
    if given.left():
        raise ValueError(f"{words[0]} has {given.left()} more arguments than it takes")
    return case, given.notes
